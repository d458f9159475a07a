"""Puts a table's rows on its time grid, so that an absent row becomes a row of missing values."""

from dataclasses import replace

import numpy as np

from sweeps.errors import InputError
from sweeps.forecasting.tables.files import check_size
from sweeps.forecasting.tables.frequency import find_frequency
from sweeps.forecasting.tables.reading import SMALL
from sweeps.forecasting.tables.table import Table
from sweeps.forecasting.tables.times import show_time

HOUR = 3600


def settled(table: Table) -> Table:
    """Without the few rows that are off its grid, and with those that were left out for being zero."""
    strays = table.frequency.strays(table.times, table.same_series) if table.frequency.even else None
    if strays is not None and strays.any():
        note = (
            f"Left out {strays.sum():,} of the rows as off the grid of one {table.frequency}, the first at "
            f"{show_time(table.times[strays.argmax()])}: a weekend, say, or a last row for a period that is not over. "
            "To keep every row, set data.absent to irregular."
        )
        table = replace(table.only(~strays), notes=[*table.notes, note])
    return _with_zeros(table) if table.reading.absent == "zero" else table


def _with_zeros(table: Table) -> Table:
    """Each series runs from its first row to the table's last value, since it may have sold nothing lately."""
    ends, blanks = table.stops - 1, _absent(table)
    filled = np.any([~np.isnan(table.columns[name]) for name in table.numeric], axis=0)
    pairs = np.stack([table.times[ends], np.full(len(ends), table.times[filled].max(initial=table.times.min()))], 1)
    blanks[ends] = table.frequency.gaps(pairs.ravel())[::2].round().clip(min=0)
    return stretched(table, blanks, 0.0)


def check_absent(table: Table, target: str) -> None:
    """Sales leave out the days of no sale, and visits the days of no visit. Nothing in a table tells them apart."""
    values = table.columns[target][~np.isnan(table.columns[target])]
    counts = len(values) and (values > 0).mean() >= 1 - SMALL and values.all() and not (values % 1).any()
    if table.reading.absent or not (counts and table.frequency.dated):
        return
    grid = table.frequency
    if not grid.even:
        if (table.times != table.times.astype("datetime64[m]")).any():
            return
        grid = find_frequency(table.times, table.same_series, table.reading.timezone, "missing")
    absent = np.add.reduceat(_absent(replace(table, frequency=grid)), table.starts)
    share = absent.sum() / (absent.sum() + len(table.times))
    if (table.frequency.even or grid.step >= HOUR) and (
        (share > SMALL and absent.sum() > 2) or (absent > 4 + table.lengths / 2).any()
    ):
        raise InputError(
            f'{table.name}: of a row {grid}, {absent.sum():,} are absent ({share:.0%}), and "{target}" holds whole '
            "numbers but no 0. Set data.absent: to zero if those times had none, as days with no sale; to missing if "
            "their values are unknown; or to irregular if rows come at uneven times, as visits do."
        )


def _absent(table: Table) -> np.ndarray:
    """The steps with no row, after each row of a series."""
    return np.append(np.where(table.same_series, table.frequency.gaps(table.times).round() - 1, 0), 0).astype(int)


def on_grid(table: Table) -> Table:
    return stretched(table, blanks) if table.frequency.even and (blanks := _absent(table)).any() else table


def stretched(table: Table, blanks: np.ndarray, number: float = np.nan) -> Table:
    """The table with `blanks[i]` more rows, a step apart, after row i. They hold that number, and no text."""
    check_size(len(blanks) + int(blanks.sum()), len(table.columns))
    source = np.repeat(np.arange(len(blanks)), blanks + 1)
    places = np.cumsum(blanks + 1) - (blanks + 1)
    beyond = np.arange(len(source)) - places[source]
    return replace(
        table,
        times=np.where(beyond > 0, table.frequency.after(table.times[source], beyond), table.times[source]),
        starts=places[table.starts],
        columns={
            name: np.where(beyond > 0, number if values.dtype.kind == "f" else "", values[source])
            for name, values in table.columns.items()
        },
    )
