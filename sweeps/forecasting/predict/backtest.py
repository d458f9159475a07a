"""Forecasts from many cut-offs of a table, beside what then happened."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from sweeps.errors import InputError
from sweeps.forecasting.data import split
from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.predict.final import FinalModel, Model
from sweeps.forecasting.predict.forecast import SPLIT, Extras, Forecasts, time_column, warned
from sweeps.forecasting.predict.history import as_trained, check_ranges, present
from sweeps.forecasting.results import Parity, breakdown, result_of
from sweeps.forecasting.spec.schema import Split
from sweeps.forecasting.sweep_models import SweepModels
from sweeps.forecasting.tables.files import MAX_ROWS
from sweeps.forecasting.tables.frequency import as_numbers
from sweeps.forecasting.tables.series_ids import respelt
from sweeps.forecasting.tables.table import Table, read_table
from sweeps.models.forecasts import Issued, Quantiles
from sweeps.trainers.forecasting.dataset import Batch, Windows
from sweeps.trainers.forecasting.scoring import Predictor, evaluate


@dataclass(frozen=True)
class Span:
    """What is known of the rows to forecast."""

    split: Split | None  # if the table is the sweep's own
    seen_until: dict[str, float] | None  # as in `StoredData`
    start: str | None = None  # the first time to forecast
    stride: int | None = None


@dataclass(frozen=True)
class Refit:
    """The final forecast as it was trained again, for the rows that came after all those that it saw."""

    model: FinalModel
    seen_until: dict[str, float]


def backtest_sweep(
    models: SweepModels,
    source: Path | pd.DataFrame,
    start: str | None,
    stride: int | None,
    trial: str | int | None,
    model: str | None,
) -> pd.DataFrame:
    scored, stored = models.chosen(trial, model, refitted=False), models.stored
    table, refit = read_table(source, stored.reading), None
    if isinstance(source, Path) and stored.is_own_table(source):
        span = Span(stored.split, None, start, stride)
    else:
        span = Span(None, stored.seen_until, start, stride)
        if isinstance(scored, FinalModel) and models.final and models.final.refit:
            refit = Refit(models.final_forecast(refitted=True), stored.ends or {})
    parity = result_of(models.state.trials[scored.trial], Parity) if scored.trial else None
    return warned(backtest(scored, table, span, refit, alone=bool(parity and parity.alarming)))


def backtest(model: Model, table: Table, span: Span, refit: Refit | None = None, alone: bool = False) -> pd.DataFrame:
    """`alone` forecasts one window at a time, for a model that lets the windows of a batch sway each other."""
    encoding = model.description.encoding  # the sweep's, so that every trial gets the same windows
    table = as_trained(table, encoding)
    windows, warnings = _windows(table, encoding, span)
    shape, (series, origins) = encoding.shape, windows.locate_all()
    rows = origins[:, None] + np.arange(shape.horizon)
    for column, filled in zip(encoding.targets, present(table, encoding.targets), strict=True):
        if not filled[rows].any():
            raise InputError(f'{table.name} has no value of "{column.name}" to compare these forecasts with.')

    if span.split is None:  # the sweep's own test rows were scored as they are
        check_ranges(table, encoding, windows)
    forecasts = Forecasts(model, table, windows, Extras())
    if refit and table.reading.time and (later := origins >= _first_after(table, refit.seen_until)[series]).any():
        forecasts.predict = _either(later, refit.model.predictor(forecasts.baselines, SPLIT), forecasts.predict)
    scored = evaluate(forecasts.add, forecasts.dataset, SPLIT, "mse", 1 if alone else model.batch_size)
    frame = forecasts.frame(warnings)
    cutoffs = (origins - (encoding.horizon > 0)).repeat(shape.horizon * shape.targets)
    frame.insert(frame.columns.get_loc("time"), "cutoff", time_column(table, cutoffs))
    frame["actual"] = np.stack([table.columns[column.name][rows] for column in encoding.targets], axis=-1).ravel()
    own_units = {
        column.name: errors for column, errors in zip(encoding.targets, breakdown(scored).own_units, strict=True)
    }
    frame.attrs |= {"cutoffs": len(windows), "scores": scored.scores, "own_units": own_units}
    return frame


def _either(chosen: np.ndarray, predict: Predictor, otherwise: Predictor) -> Predictor:
    """By a mask of the windows. Both give quantiles."""

    def either(batch: Batch, number: int) -> Issued:
        mask = torch.from_numpy(chosen[number : number + len(batch), None, None])
        if mask.all() or not mask.any():
            return (predict if mask.all() else otherwise)(batch, number)
        one, other = predict(batch, number), otherwise(batch, number)
        assert isinstance(one.distribution, Quantiles) and isinstance(other.distribution, Quantiles)
        pairs = zip(one.distribution.values, other.distribution.values, strict=True)
        quantiles = Quantiles([torch.where(mask, *pair) for pair in pairs], one.distribution.levels)
        return Issued(quantiles, torch.where(mask, one.point, other.point), one.floor)

    return either


def _windows(table: Table, encoding: Encoding, span: Span) -> tuple[Windows, list[str]]:
    shape, stops, unseen = encoding.shape, table.stops, _first_unseen(table, span, encoding)
    stride = shape.horizon if span.stride is None else min(span.stride, len(table.times))
    if span.start is not None:
        first = table.starts + split.rows_before(table, split.moment(table, span.start, "--from"))
    elif span.split:
        first, stops = split.cut(table, span.split, encoding.horizon).T[2:]
    elif unseen is None and table.reading.time:
        raise InputError(
            "This sweep did not record where its test rows begin, and its table has changed or gone. "
            "Give the first time to forecast with --from."
        )
    else:
        first = table.starts if unseen is None else unseen
    partial = split.is_short(table, shape.lookback, encoding.horizon) | encoding.every_scale
    least = np.where(partial, encoding.least_history, shape.lookback)
    asked, first = first < stops, np.maximum(first, table.starts + least - (encoding.horizon == 0))
    windows = Windows(first, np.maximum(0, (stops - first - shape.horizon) // stride + 1), stride)

    if not len(windows):
        where = "those that the model was trained and chosen on" if span.start is None else span.start
        raise InputError(
            f"{table.name} has too few rows {'after' if span.start is None else 'from'} {where}. A forecast takes "
            f"{encoding.least_history} rows of history and {shape.horizon} to compare with. Give a longer table with "
            "--data, or an earlier time with --from."
        )
    if (rows := len(windows) * shape.horizon * shape.targets) > MAX_ROWS:
        raise InputError(f"That is {rows:,} forecasts, past the limit of {MAX_ROWS:,}. Raise --stride or --from.")
    warnings = []
    if (short := asked & (windows.count == 0)).any():
        warnings.append(f"Left out {table.named(short)}, with too few rows for a forecast and its horizon.")
    if unseen is None and span.start is None:
        warnings.append(f"{table.name} has no times, so rows that the model trained on cannot be told. See --from.")
    elif unseen is not None and ((first < unseen) & (windows.count > 0)).any():
        warnings.append("The model was trained or chosen on some of these rows, so the scores flatter it.")
    return windows, warnings


def _first_unseen(table: Table, span: Span, encoding: Encoding) -> np.ndarray | None:
    """Each series' first row after those of training and validation, if that can be told."""
    if span.split:
        return split.cut(table, span.split, encoding.horizon)[:, 2]
    if span.seen_until is None or not table.reading.time:
        return None
    return _first_after(table, span.seen_until)


def _first_after(table: Table, times: dict[str, float]) -> np.ndarray:
    ids = respelt(table.ids, times, len(table.reading.id_columns))
    until = np.repeat([times.get(name, -np.inf) for name in ids], table.lengths)
    return table.starts + np.add.reduceat(as_numbers(table.times) <= until, table.starts, dtype=int)
