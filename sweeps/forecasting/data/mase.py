"""The unit of the scaled errors, MASE and MSSE (Hyndman and Koehler 2006)."""

import numpy as np

from sweeps.forecasting.tables.table import Table


def naive_errors(
    table: Table, names: list[str], season: int, stops: np.ndarray, ends: np.ndarray, power: int = 1
) -> np.ndarray:
    """The mean absolute change over a season, to that power, in each series' rows before its stop. `[series, names]`.

    It is over one step where those rows hold no two a season apart. Where they hold no two at all, as in a series that
    is held out, it is over the rows before its end. NaN stands for no change.
    """
    found, last = np.full((len(stops), len(names)), np.nan), table.stops
    for name, errors in zip(names, found.T, strict=True):
        for lag, until in ((season, stops), (1, stops), (season, ends), (1, ends)):
            if (open_ := np.isnan(errors)).any():
                means = _mean_change(table.columns[name], lag, power, table.starts, np.minimum(until, last))
                errors[open_] = means[open_]
    return np.where(found > 0, found, np.nan)


@np.errstate(invalid="ignore")
def _mean_change(values: np.ndarray, lag: int, power: int, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    changes = np.full(len(values) + 1, np.nan)
    changes[lag:-1] = np.abs(values[lag:] - values[:-lag]) ** power
    known, edges = ~np.isnan(changes), np.stack([np.minimum(starts + lag, stops), stops], axis=1).ravel()
    total, count = (np.add.reduceat(part, edges, dtype=float)[::2] for part in (np.where(known, changes, 0), known))
    return np.where(starts + lag < stops, total / count, np.nan)
