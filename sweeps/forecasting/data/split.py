"""Which rows train, validate and test, and the windows whose targets lie in each part."""

import numpy as np
import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.spec.schema import Data, Split
from sweeps.forecasting.tables.frequency import as_numbers
from sweeps.forecasting.tables.table import Table
from sweeps.models.noise import derive_seed
from sweeps.trainers.forecasting.dataset import Windows

PARTS = ("train", "val", "test")
_DEFAULT_SHARES = (0.7, 0.15, 0.15)
MIN_TRAINING_ROWS = 3  # that a series keeps, whatever a horizon of validation would take
TEST_EVERY = 4  # series, where none is long enough for both validation and a test


def cut(table: Table, split: Split, horizon: int = 0) -> np.ndarray:
    """`[series, 4]`: part k of a series is its rows from column k up to column k + 1."""
    starts, lengths = table.starts[:, None], table.lengths[:, None]
    if split.val_from and split.test_from:
        val = moment(table, split.val_from, "data.split.val_from")
        test = moment(table, split.test_from, "data.split.test_from")
        if not val < test:
            raise InputError("data.split: val_from must come before test_from.")
        before = [rows_before(table, time)[:, None] for time in (val, test)]
        return starts + np.hstack([0 * starts, *before, lengths])
    if split.by == "time":
        edges = _edges(split, table.lengths, "rows")
        return starts + (_in_horizons(edges, max(1, horizon), split.horizons) if split.horizons else edges)
    if len(table.ids) < len(PARTS):
        raise InputError(f"data.split: holding out series takes at least 3, but there are {len(table.ids)}. See --id.")
    # By a hash of the id: series that sort together are often alike.
    places = np.argsort(np.argsort([derive_seed(name) for name in table.ids]))
    return starts + lengths * (places[:, None] < _edges(split, np.array([len(places)]), "series"))


def _edges(split: Split, lengths: np.ndarray, unit: str) -> np.ndarray:
    """`[series, 4]`, from 0. A part that is not given takes what the others leave."""
    given = np.array([size or 0.0 for size in (split.train, split.val, split.test)])
    defaults = np.where(given == 0, _DEFAULT_SHARES, 0.0)
    if given.max() < 1:
        sizes = lengths[:, None] * given
    elif given.sum() + bool(defaults.any()) > lengths.max():
        raise InputError(f"data.split asks for {given.sum():,.0f} {unit}, but there are {lengths.max():,}.")
    else:
        sizes = np.broadcast_to(given, (len(lengths), 3))
    left = np.maximum(0, lengths - sizes.sum(1))[:, None]
    ends = np.cumsum(sizes + left * defaults / (defaults.sum() or 1), axis=1).round().astype(int)
    return np.hstack([np.zeros_like(ends[:, :1]), np.minimum(ends, lengths[:, None])])


def _in_horizons(edges: np.ndarray, horizon: int, most: int) -> np.ndarray:
    """Validation comes first in a series that cannot spare both parts."""
    ends = edges[:, 3]
    val, test = np.diff(edges[:, 1:]).clip(horizon, most * horizon).T
    spare = ends - MIN_TRAINING_ROWS
    val, test = np.where(val + test <= spare, (val, test), horizon)
    val, test = np.where(val <= spare, val, 0), np.where(val + test <= spare, test, 0)
    if not test.any():
        tested = np.flatnonzero(val)[1::TEST_EVERY]
        val[tested], test[tested] = 0, val[tested]
    return np.stack([0 * ends, ends - val - test, ends - test, ends], axis=1)


def rows_before(table: Table, time: np.datetime64 | float) -> np.ndarray:
    """In each series."""
    return np.add.reduceat(table.times < time, table.starts, dtype=int)


def seen_until(table: Table, split: Split, horizon: int) -> dict[str, float]:
    """The last time of each series that has training or validation rows. A date is in seconds."""
    return last_times(table, cut(table, split, horizon)[:, 2])


def last_times(table: Table, ends: np.ndarray) -> dict[str, float]:
    """Of each series that has rows before its entry in `ends`."""
    last = as_numbers(table.times[ends - 1]).tolist()
    return {name: time for name, time, seen in zip(table.ids, last, ends > table.starts, strict=True) if seen}


def moment(table: Table, written: str, key: str) -> np.datetime64 | float:
    """A time that the user has typed as the setting `key`."""
    try:
        if not table.frequency.dated:
            return float(written)
        time = pd.to_datetime(written, format="ISO8601")
        if table.reading.timezone and time.tz is None:
            time = time.tz_localize(table.reading.timezone)
        return time.to_datetime64()
    except ValueError:
        like = "2024-01-31" if table.frequency.dated else "a number"
        raise InputError(f'{key}: "{written}" is not a time of this table. Write it like {like}.') from None


def least_history(table: Table, data: Data) -> np.ndarray:
    """For each series. A window needs a whole look-back, except in a panel that is masked, and in its short series."""
    lookback = data.longest_lookback
    partial = is_short(table, lookback, data.horizon or 0) | (data.scale == "every")
    return np.where(partial & (len(table.ids) > 1), 1, lookback)


def is_short(table: Table, lookback: int, horizon: int) -> np.ndarray:
    return table.lengths < 4 * (lookback + horizon)


def windows_between(table: Table, data: Data, first: np.ndarray, stops: np.ndarray, training: bool) -> Windows:
    """In a panel's short series, a window to train on may have only the start of its horizon."""
    horizon = max(1, data.horizon or 0)
    first = np.maximum(first, table.starts + least_history(table, data) - (data.horizon == 0))
    cut_off = is_short(table, data.longest_lookback, horizon) & bool(training and data.split.horizons and horizon > 1)
    counts = np.maximum(0, stops - first - np.where(cut_off, 0, horizon - 1))
    return Windows(first, counts, stops=stops.copy() if cut_off.any() else None)


def windows(table: Table, edges: np.ndarray, data: Data) -> dict[str, Windows]:
    found = {}
    for index, part in enumerate(PARTS):
        found[part] = windows_between(table, data, edges[:, index], edges[:, index + 1], part == "train")
        if not len(found[part]):
            rows = (edges[:, index + 1] - edges[:, index]).max()
            raise InputError(
                f"{table.name} has too few rows: its {part} part has {rows:,}, and a window takes a look-back of "
                f"{data.longest_lookback} and a horizon of {data.horizon}. Lower --lookback or --horizon, or change "
                "data.split."
            )
    return found


def rows_in(starts: np.ndarray, stops: np.ndarray, rows: int) -> np.ndarray:
    """A mask over all rows."""
    change = np.zeros(rows + 1, np.int8)
    change[starts[starts < stops]] += 1
    change[stops[starts < stops]] -= 1
    return change.cumsum(dtype=np.int8)[:-1] > 0
