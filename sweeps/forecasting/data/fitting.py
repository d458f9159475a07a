"""Fits a table's encoding, on its training rows alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.data.encoding import BLANKS, MAX_CATEGORIES, Column, Encoding, own_scales
from sweeps.forecasting.spec.schema import Data
from sweeps.forecasting.tables.frequency import DAY, WEEK, YEAR, as_numbers
from sweeps.forecasting.tables.table import Table

OFTEN_BLANK = 0.1  # of the training rows


def fit_encoding(table: Table, data: Data, training: np.ndarray, least_history: int, median: bool) -> Encoding:
    """`data` has its defaults filled in; `training` masks the training rows."""
    assert data.horizon is not None
    series = np.repeat(np.arange(len(table.ids)), table.lengths)[training] if len(table.ids) > 1 else None
    scaled = series if data.scale != "pooled" and data.split.by == "time" else None
    every = scaled is not None and data.scale == "every"
    fitted = {
        name: _fit_column(table, name, training, scaled, every and name in data.targets)
        for name in {*data.targets, *data.inputs, *data.known_ahead}
    }
    for name in data.targets:
        never_negative = not (table.columns[name][training] < 0).any()
        fitted[name] = replace(
            fitted[name], non_negative=never_negative if data.non_negative is None else data.non_negative
        )
    for name in (fitted.keys() - set(data.targets)) & set(table.numeric):
        values = fitted[name].standardised(table)[training]
        fitted[name] = replace(fitted[name], seen=(float(np.nanmin(values)), float(np.nanmax(values))))
    inputs = [name for name in data.targets if name in data.inputs] + [n for n in data.inputs if n not in data.targets]
    return Encoding(
        [fitted[name] for name in data.targets],
        [fitted[name] for name in inputs if name not in data.known_ahead],
        [fitted[name] for name in data.known_ahead],
        _cycles(table, training) if data.calendar else [],
        table.frequency,
        data.longest_lookback,
        data.horizon,
        least_history,
        table.utc,
        data.season or 1,
        median,
        every,
        data.non_negative is True,
    )


def _fit_column(table: Table, name: str, training: np.ndarray, series: np.ndarray | None, every: bool) -> Column:
    values = pd.Series(table.columns[name][training])
    if name not in table.numeric:
        blank = values.isin(BLANKS)
        common = values[~blank].value_counts().head(MAX_CATEGORIES).index
        if common.empty:
            raise InputError(f'{table.name}: column "{name}" has no value in the training rows.')
        return Column(name, categories=sorted(common), often_blank=bool(blank.mean() >= OFTEN_BLANK))
    mean, deviation = float(values.mean()), float(values.std(ddof=0))
    if not np.isfinite(mean + deviation):
        raise InputError(f'{table.name}: column "{name}" has no value in the training rows, or values past 1e150.')
    by_series = None if series is None else own_scales(table, name, training, series, every)
    return Column(
        name, (mean, deviation if values.max() > values.min() else 1.0), by_series, flagged=bool(values.isna().any())
    )


def _cycles(table: Table, training: np.ndarray) -> list[float]:
    """The cycles that the steps resolve and that the training rows hold twice, each with its first overtone."""
    if not table.frequency.dated:
        return []
    step, span = table.frequency.step, np.ptp(as_numbers(table.times[training])) + table.frequency.step
    cycles = [cycle for cycle in (DAY, WEEK, YEAR) if span >= 1.99 * cycle]
    return [cycle / overtone for cycle in cycles for overtone in (1, 2) if cycle / overtone > 1.9 * step]
