"""A table as a trained model must see it, and where each series' history ends."""

from dataclasses import replace

import numpy as np

from sweeps.errors import InputError
from sweeps.forecasting.data.encoding import Column, Encoding
from sweeps.forecasting.data.grid import on_grid, settled, stretched
from sweeps.forecasting.tables.series_ids import respelt
from sweeps.forecasting.tables.table import Table
from sweeps.forecasting.tables.times import show_time
from sweeps.trainers.forecasting.dataset import Windows

STEADY, FAR = 30, 10  # so many even steps, so many times off an irregular table's typical gap, are another kind of time


def as_trained(table: Table, encoding: Encoding) -> Table:
    """On the trained model's grid, with its columns and its series under their trained names."""
    frequency = encoding.frequency
    if frequency.zone and table.frequency.zone:  # the sweep's table may have seen only the summer's offset
        frequency = replace(frequency, zone=table.frequency.zone)
    fits = frequency.dated == table.frequency.dated
    if fits and frequency.even:
        gaps = frequency.gaps(table.times)[table.same_series]
        dense = table.reading.absent or not len(gaps) or gaps.min() < 1.5
        fits = dense and frequency.strays(table.times, table.same_series) is not None
    elif fits and table.frequency.even and len(table.times) - len(table.ids) >= STEADY:
        fits = 1 / FAR <= table.frequency.step / frequency.step <= FAR
    if not fits:
        raise InputError(f"{table.name} has a row {table.frequency}, but the model was trained on one {frequency}.")
    _check_clock(table, encoding)
    columns = {
        c.name: table.columns[table.column(c.name, "an input of the model")] for c in encoding.inputs + encoding.ahead
    }
    # A target that is no input need not be there.
    spelt = {name.casefold(): values for name, values in table.columns.items()}
    blank = np.full(len(table.times), np.nan)
    targets = {c.name: table.columns.get(c.name, spelt.get(c.name.casefold(), blank)) for c in encoding.targets}
    known = {name for column in encoding.columns for name in column.by_series or {}}
    ids = respelt(table.ids, known, len(table.reading.id_columns))
    return on_grid(settled(replace(table, frequency=frequency, columns=targets | columns, ids=ids)))


def _check_clock(table: Table, encoding: Encoding) -> None:
    """A model with calendar inputs has learnt its day by one clock."""
    if encoding.cycles and encoding.utc and not table.utc:
        raise InputError(
            f"{table.name} has times with no UTC offset, but the model was trained on times in UTC, and reads the "
            "time of day. Add each time's offset, such as +01:00 or Z, or localise the DataFrame's times."
        )
    if encoding.cycles and encoding.utc is False and table.shifted:
        raise InputError(
            f"{table.name} has times with UTC offsets, but the model was trained on times without, and reads the "
            "time of day. Write them by the clock of the sweep's table, with no offset."
        )


def present(table: Table, columns: list[Column]) -> np.ndarray:
    """`[columns, rows]`: where there is a value."""
    found = [table.columns[column.name] for column in columns]
    masks = [~np.isnan(values) if values.dtype.kind == "f" else values != "" for values in found]
    return np.array(masks, bool).reshape(len(columns), len(table.times))


def observed(table: Table, encoding: Encoding) -> np.ndarray:
    """The rows that a history can end with."""
    columns = encoding.targets if encoding.shape.autoregressive else encoding.inputs
    return np.logical_or.reduce(present(table, columns or (encoding.targets if encoding.horizon else encoding.ahead)))


def last_windows(table: Table, encoding: Encoding) -> tuple[Table, Windows, list[str]]:
    """The table run on over the horizon, a window at the end of each series' history, and any warnings.

    Rows after a series' last observation are its future: they give times, and the inputs known ahead.
    """
    places = observed(table, encoding) * np.arange(1, len(table.times) + 1)
    rows = np.maximum(0, np.maximum.reduceat(places, table.starts) - table.starts)
    warnings = _check_history(table, encoding, rows)
    usable = rows >= encoding.least_history
    if (ended := usable & _ended(table, encoding, table.starts + rows - 1)).any():
        usable &= ~ended
        warnings.append(f"Left out {table.named(ended)}: the values end more than a horizon before the others' do.")
    if (early := usable & (table.lengths - rows > encoding.horizon)).any():
        which = f" of {table.named(early)}" if table.reading.id else ""
        warnings.append(f"The forecast{which} follows the last value, and so stops before the table's empty rows do.")
    blanks = np.zeros(len(table.times), int)
    blanks[table.stops - 1] = np.maximum(0, rows + encoding.horizon - table.lengths)
    given, table = table.lengths, stretched(table, blanks)
    windows = Windows(table.starts + rows - (encoding.horizon == 0), usable.astype(int))
    _check_known_ahead(table, encoding, windows, table.starts + given)
    return table, windows, warnings


def _ended(table: Table, encoding: Encoding, last: np.ndarray) -> np.ndarray:
    """The series whose whole forecast would lie in the past. `last` is each one's last observed row.

    A panel has a present if most of its series end there, and hardly any later. One that was cut at several times, as
    a competition's or a study's is, has none.
    """
    ends, none = table.times[last], np.zeros(len(last), bool)
    if not (table.frequency.dated and encoding.horizon):
        return none
    now = np.sort(ends)[int(0.98 * len(ends))]
    following, farthest = (table.frequency.after(ends, np.full(len(ends), steps)) for steps in (1, encoding.horizon))
    live, ended = (following >= now).sum(), (farthest < now) & (following < now)
    together = np.unique(ends[ended], return_counts=True)[1].max(initial=0)
    return ended if live > len(ends) / 2 and live >= 2 * together else none


def check_ranges(table: Table, encoding: Encoding, windows: Windows) -> None:
    """A model knows nothing of an input in other units. One spike in a look-back is no sign of that."""
    series, origins = windows.locate_all()
    past = np.maximum(origins[:, None] + np.arange(-min(encoding.lookback, 9), 0), table.starts[series, None])
    targets = {column.name for column in encoding.targets}
    for column in encoding.inputs + encoding.ahead:
        if column.categories is not None or column.name in targets:
            continue
        values, scales = column.standardised(table), column.scale(table.ids)[series]
        low, high = column.seen or (np.nanmin(values[past], initial=-3), np.nanmax(values[past], initial=3))
        middles = np.take_along_axis(past, values[past].argsort(1)[:, past.shape[1] // 2, None], 1)
        rows = np.hstack([middles, origins[:, None] + np.arange(encoding.horizon * (column in encoding.ahead))])
        given, nearest = table.columns[column.name][rows], values[rows].clip(low, high)
        widths = abs(values[rows] - nearest) / max(high - low, 1)
        usual = nearest * scales[:, 1:] + scales[:, :1]
        if (far := (widths > FAR) | ((widths > 0.5) & (given > 0) & (FAR * given < usual))).any():
            window, step = np.argwhere(far)[0]
            least, most = np.array([low, high]) * scales[window, 1] + scales[window, 0]
            which = f' in series "{table.ids[series[window]]}"' if table.reading.id else ""
            raise InputError(
                f'{table.name}: "{column.name}" is {given[window, step]:,.4g} at '
                f"{show_time(table.times[rows[window, step]])}{which}, far outside the {least:,.4g} to {most:,.4g} "
                "that the model was trained on. Give it in the same units, or launch a new sweep on this table."
            )


def _check_history(table: Table, encoding: Encoding, rows: np.ndarray) -> list[str]:
    """A panel may list a series that is nearly all empty rows. That is no reason to forecast none of the others."""
    least = encoding.least_history
    short = rows < least
    if (refused := short if short.all() else table.lengths < least).any():
        which = f'series "{table.ids[refused.argmax()]}"' if table.reading.id else "it"
        raise InputError(
            f"{table.name}: too little history. The model looks back {least} steps, "
            f"but {which} has {rows[refused.argmax()]}."
        )
    if short.any():
        return [f"Left out {table.named(short)}: the values end before the {least} steps that the model looks back."]
    return []


def _check_known_ahead(table: Table, encoding: Encoding, windows: Windows, stops: np.ndarray) -> None:
    """`stops` are where each series' given rows end."""
    series, origins = windows.locate_all()
    rows = origins[:, None] + np.arange(encoding.horizon)
    for column, filled in zip(encoding.ahead, present(table, encoding.ahead), strict=True):
        known = rows < stops[series, None] if column.often_blank else filled[rows]
        if not known.all():
            window, step = np.argwhere(~known)[0]
            which = f' of series "{table.ids[series[window]]}"' if table.reading.id else ""
            raise InputError(
                f'{table.name}: "{column.name}" is known ahead, but has no value at '
                f"{show_time(table.times[rows[window, step]])}{which}. Add a row for each of the next "
                f"{encoding.horizon} steps, with the targets left empty, and pass that table with --data."
            )
