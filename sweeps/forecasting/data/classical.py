"""Theta and exponential smoothing, fitted to each series by statsforecast, and a level for intermittent series."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import joblib
import numpy as np
import pandas as pd

from sweeps.forecasting.final.intervals import MANY_ZEROS
from sweeps.forecasting.tables.table import Table
from sweeps.trainers.forecasting.dataset import Windows

Method = Literal["theta", "ets", "intermittent"]
METHODS: tuple[Method, ...] = ("theta", "ets", "intermittent")

SPAN = 256  # rows for which one fit serves
MAX_FITS_FOR_EACH_WINDOW = 1000  # up to here, windows that are some rows apart get a fit each, as in `predict`
CONTEXT_SEASONS, MIN_CONTEXT = 10, 200  # what a fit sees of the history
LONG_CONTEXT = 750  # for a series that is seldom anything but zero
SMOOTHINGS = (0.0, 0.01, 0.03, 0.1)
MAX_FULL_SEASON = 4  # up to here, ETS tries every form. With more seasonal states, that takes four times as long.
MAX_ETS_SEASON = 12  # past this, the season is taken out first: the fit of so many states often fails
MIN_FITS_IN_PARALLEL = 400  # fewer are done before other processes have started


def forecast(method: Method, table: Table, names: list[str], windows: Windows, horizon: int, season: int) -> np.ndarray:
    """`[windows, horizon, names]`, in the data's own units. Each sees only the rows before its window."""
    each_anew = windows.stride > 1 and len(windows) * len(names) <= MAX_FITS_FOR_EACH_WINDOW
    together = 1 if each_anew else max(1, SPAN // windows.stride)
    context = max(_context(season), LONG_CONTEXT if method == "intermittent" else 0)
    jobs = list(_jobs(table, names, windows, together, context))
    run = joblib.Parallel(n_jobs=-1 if len(jobs) >= MIN_FITS_IN_PARALLEL else 1)
    parts = run(joblib.delayed(_rolling)(method, values, cutoffs, horizon, season) for values, cutoffs in jobs)
    return np.concatenate([np.stack(by_column, axis=-1) for by_column in itertools.batched(parts, len(names))])


def _context(season: int) -> int:
    return max(CONTEXT_SEASONS * season, MIN_CONTEXT)


def _jobs(
    table: Table, names: list[str], windows: Windows, together: int, context: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A column's rows up to the last of some cut-offs, and how many of those rows come before each."""
    for start, first, count in zip(table.starts, windows.first, windows.count, strict=True):
        origins = first + windows.stride * np.arange(count)
        for place in range(0, count, together):
            group = origins[place : place + together]
            begin = max(start, group[0] - context)
            yield from ((table.columns[name][begin : group[-1]], group - begin) for name in names)


def _rolling(method: Method, values: np.ndarray, cutoffs: np.ndarray, horizon: int, season: int) -> np.ndarray:
    """Fits at the first cut-off. Each later value then corrects the forecast by the model's own smoothing."""
    fitted, later = cutoffs[0], values[cutoffs[0] :]
    history = pd.Series(values[:fitted]).interpolate().dropna().to_numpy()
    path, gains = _fit(method, history, len(later) + horizon, season)
    found, wanted = [], set((cutoffs - fitted).tolist())
    for step, value in enumerate([*later, np.nan]):
        if step in wanted:
            found.append(path[step : step + horizon].copy())
        if not np.isnan(value):
            path[step + 1 :] += gains[: len(path) - step - 1] * (value - path[step])
    return np.array(found)


def _fit(method: Method, history: np.ndarray, steps: int, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The forecast, and the share of an error that is added to the forecast of each step after it.

    A series that is too short or too flat to fit gets its last value.
    """
    if method == "intermittent":
        if len(history) and (history == 0).mean() >= MANY_ZEROS:
            return _level(history, steps)
        history = history[-_context(season) :]
    season = season if len(history) > 2 * season else 1
    if len(history) > 3 and np.ptp(history) > 0:
        size = np.abs(history).mean()
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            path, gains = (_theta if method == "theta" else _ets)(history / size, steps, season)
        if np.isfinite(path).all() and np.isfinite(gains).all():
            return path * size, gains
    return np.full(steps, history[-1] if len(history) else np.nan), np.ones(steps)


def _level(history: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean, or a smoothed one where BIC finds that it moves. Theta and ETS take a few sales for a trend."""
    series, count = pd.Series([history.mean(), *history]), len(history)
    levels = {one: series.ewm(alpha=one or 1e-9, adjust=False).mean().to_numpy() for one in SMOOTHINGS}
    best = min(
        levels, key=lambda one: np.square(history - levels[one][:-1]).sum() * (count ** (1 / count) if one else 1)
    )
    return np.full(steps, levels[best][-1]), np.full(steps, best or 1 / count)


def _theta(history: np.ndarray, steps: int, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The dynamic optimised form of Fiorucci et al. 2016."""
    from statsforecast.models import DynamicOptimizedTheta

    model = _fitted(DynamicOptimizedTheta(season_length=season), history)
    if model is None:
        return np.full(steps, np.nan), np.ones(steps)
    return model.predict(steps)["mean"], np.full(steps, model.model_["par"]["alpha"])


def _ets(history: np.ndarray, steps: int, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The best form by AICc."""
    from statsforecast.models import MSTL, AutoETS

    if season > MAX_ETS_SEASON:
        model = _fitted(MSTL(season), history)
        smoother = model and model.trend_forecaster
    else:
        forms = [AutoETS(season)]
        if season > MAX_FULL_SEASON:
            kind = "M" if history.min() > 0 else "A"
            forms = [AutoETS(), AutoETS(season, f"{kind}N{kind}"), AutoETS(season, f"{kind}A{kind}", damped=True)]
        fits = filter(None, (_fitted(form, history) for form in forms))
        model = smoother = min(fits, key=lambda fit: fit.model_["aicc"], default=None)
    if model is None:
        return np.full(steps, np.nan), np.ones(steps)
    alpha, beta, gamma, phi = np.nan_to_num(smoother.model_["par"][:4])  # NaN where the form has none
    lags = np.arange(1, steps + 1)
    # Hyndman et al. 2008, table 6.2. It is exact for additive forms, and a first-order correction for the others.
    return model.predict(steps)["mean"], alpha + beta * ((phi or 1.0) ** lags).cumsum() + gamma * (lags % season == 0)


def _fitted(model: Any, history: np.ndarray) -> Any:
    try:
        return model.fit(history)
    except Exception:  # it raises plain exceptions for series that it cannot fit
        return None
