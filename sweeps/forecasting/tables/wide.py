"""A table with a row for each series and a column for each time."""

import itertools
import re

import numpy as np
import pandas as pd

from sweeps.errors import InputError, quoted
from sweeps.forecasting.tables.files import Cells, check_size
from sweeps.forecasting.tables.header import SUMMARY
from sweeps.forecasting.tables.numbers import MISSING, as_text, read_numbers
from sweeps.forecasting.tables.reading import Reading
from sweeps.forecasting.tables.time_columns import find_time_columns
from sweeps.forecasting.tables.times import read_times

TIME, VALUE = "time", "value"
MIN_DATES, MIN_STEPS = 4, 8  # columns in a row, before a table is taken to be wide


def made_long(cells: Cells, reading: Reading) -> tuple[pd.DataFrame, Reading] | None:
    """Its ids, `time` and `value`, and how to read those. None if it is not wide."""
    if reading.wide is False or reading.header_row == 0:
        return None
    header, frame = _header(cells, reading.header_row)
    names = {name.casefold(): column for column, name in header.items()}
    if reading.time and all(name.casefold() in names for name in reading.time):
        return None
    sure = bool(reading.wide) or reading.time == [TIME]  # as the spec of a sweep on a wide table has it
    ids = [names[name.casefold()] for name in reading.id_columns if name.casefold() in names]
    run, dated = _time_labels(header.drop(ids), sure)
    if run.empty and reading.wide:
        raise InputError("data.wide: no columns in a row are named by dates or by numbers.")
    if run.empty:
        return None
    frame = frame.loc[(frame[run.index].notna() & (frame[run.index] != "")).any(axis=1)]
    others = header.drop(run.index).loc[lambda names: names != ""]
    if frame.empty or others.duplicated().any():
        return None
    labels, notes = frame[others.index].set_axis(list(others), axis=1), []
    if len(labels) > 1 and any(SUMMARY.fullmatch(str(cell).strip()) for cell in labels.iloc[-1]):
        notes.append(f"Left out row {labels.index[-1]}, which sums up the others.")
        labels, frame = labels[:-1], frame[:-1]
    id_columns = list(header[ids]) or _own_ids(labels)
    distinct = not labels.duplicated(id_columns).any() if id_columns else len(frame) == 1
    if not (sure or (ids and distinct)) and (find_time_columns(labels, [], reading) or not (dated or distinct)):
        return None
    if not (sure or ids or dated):
        if not id_columns:
            return None
        raise InputError(
            f'looks wide, with a series in each row and its steps in "{run.iloc[0]}" to "{run.iloc[-1]}". If so, pass '
            f'--id "{id_columns[0]}". If each row is a step, set data.wide to false.'
        )
    if not distinct:
        rows = labels.index[labels.duplicated(id_columns, keep=False)] if id_columns else labels.index
        raise InputError(
            f"is wide, with a series in each row, but rows {rows[0]} and {rows[1]} have the same id. Pass --id for "
            "each column that it takes to tell them apart."
        )

    times = np.arange(1.0, len(run) + 1) if not dated else _dates(run, reading).to_numpy()
    values = _values(frame[run.index], reading, cells)
    present = ~np.isnan(values)
    rows, steps = np.nonzero(np.maximum.accumulate(present, 1) & np.maximum.accumulate(present[:, ::-1], 1)[:, ::-1])
    check_size(len(rows), len(id_columns) + 2)
    long = labels[id_columns].iloc[rows].assign(**{TIME: times[steps], VALUE: values[rows, steps]})
    left_out = f" Left out {quoted(unused)}." if (unused := [name for name in labels if name not in id_columns]) else ""
    cells.notes.append(
        f'The table is wide: read each row as a series, and "{run.iloc[0]}" to "{run.iloc[-1]}" as its "{VALUE}".'
        + left_out
    )
    cells.notes += notes
    settings = {"time": [TIME], "id": reading.id or id_columns}
    return long.set_axis(pd.RangeIndex(1, len(long) + 1)), reading.model_copy(update=settings)


def _header(cells: Cells, row: int | None) -> tuple[pd.Series, pd.DataFrame]:
    """The first row that is about as wide as any, and those below it."""
    if cells.named:
        frame = cells.frame.set_axis(range(cells.frame.shape[1]), axis=1)
        return pd.Series(cells.frame.columns), frame
    head = cells.frame.head(100).fillna("")
    filled = pd.Series((head.to_numpy(object) != "").sum(axis=1), head.index).mask(head[0].str.startswith("#"), 0)
    row = row if row and row in head.index else int((filled >= 0.6 * filled.max()).idxmax())
    header = head.loc[row].astype("str").str.split().str.join(" ")
    return header.mask((header == "") & (header.index == 0), "index"), cells.frame.loc[row + 1 :]


def _time_labels(header: pd.Series, sure: bool) -> tuple[pd.Series, bool]:
    """The longest run of names that differ only in their digits or months, if they are dates or count up."""

    def form(column: int) -> str:
        return re.sub(r"(?i)\d+|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", "0", header[column])

    runs = [list(run) for key, run in itertools.groupby(header.index, form) if "0" in key]
    run = header[max(runs, key=len, default=[])]
    if len(run) >= (2 if sure else MIN_DATES) and run.is_unique:
        for day_first in (False, True):
            try:
                dates = _dates(run, Reading(day_first=day_first))
            except InputError:
                continue
            if dates.dtype.kind == "M" and (dates.is_monotonic_increasing or dates.is_monotonic_decreasing):
                return run, True
        numbers = pd.to_numeric(run.str.extract(r"^\D*(\d+)$")[0])
        if len(run) >= (2 if sure else MIN_STEPS) and (numbers.diff().iloc[1:] == 1).all():
            return run, False
    return run[:0], False


def _dates(labels: pd.Series, reading: Reading) -> pd.Series:
    """R writes X2020, and some publishers Y2020 or 2020 [YR2020]."""
    labels = labels.str.replace(r"^[XYF](?=\d{4})| \[.*\]$", "", regex=True)
    try:
        return read_times(labels.to_frame("the header"), reading).values
    except InputError as error:
        raise InputError(f"is wide, and in its header {str(error).partition(': ')[2]}") from None


def _values(frame: pd.DataFrame, reading: Reading, cells: Cells) -> np.ndarray:
    """`[series, steps]`."""
    flat = frame.to_numpy().ravel()
    filled = np.flatnonzero(pd.notna(flat) & (flat != ""))
    check_size(len(filled), 1)
    column = pd.DataFrame({VALUE: flat[filled]}, frame.index[filled // frame.shape[1]])
    numbers = read_numbers(column, reading, cells.delimiter)
    if VALUE not in numbers.columns:
        raise InputError(numbers.problems.get(VALUE, "is wide, but its cells are not numbers."))
    values = np.full(frame.size, np.nan)
    values[filled] = numbers.columns[VALUE]
    cells.notes += numbers.notes
    cells.doubts, cells.has_dashes = numbers.doubts, len(numbers.dashes.get(VALUE, ())) > 0
    return values.reshape(frame.shape)


def _own_ids(labels: pd.DataFrame) -> list[str]:
    """The first column of text or ids that tells the rows apart, or else all of them."""
    names = [
        name
        for name in labels
        if re.search(r"(?i)(^|_|\b)id$", name)
        or not as_text(labels[name]).str.fullmatch(rf"{MISSING}|[-+.,\de]+").all()
    ]
    return next(([name] for name in names if labels[name].is_unique), names)
