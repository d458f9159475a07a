"""Finds the table among a sheet's cells: below its titles, under its header, above its footer."""

import re

import numpy as np
import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.tables.files import Cells
from sweeps.forecasting.tables.numbers import MISSING

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
# Digits and punctuation, with the few words that numbers, dates and times hold.
_VALUE = re.compile(
    rf"(?i)(?=.*\d)(?:[\W\d]|(?<=\d)(?:[etzqw]|st|nd|rd|th)|[-\s][qw](?=\d)|^q(?=\d)|{_MONTH}|{_WEEKDAY}|[ap]m|utc|gmt)+"
)
SUMMARY = re.compile(r"(?i)(grand |sub)?totals?:?|sum|average|mean")
_DAY = r"\d+[-/.]\d+[-/.]\d+"
_LOOK = 300  # rows examined at each end


def _kind(cell: str) -> str:
    return "none" if re.fullmatch(MISSING, cell) else "value" if len(cell) < 60 and _VALUE.fullmatch(cell) else "word"


def find_table(cells: Cells, header_row: int | None) -> pd.DataFrame:
    """The data rows under their column names. Whatever is left out is noted in `cells`."""
    frame = cells.frame.fillna("").apply(lambda column: column.str.strip())
    frame = frame.loc[(frame != "").any(axis=1), (frame != "").any()]
    if frame.empty:
        raise InputError("is empty.")
    if frame.shape[1] == 1:  # where a blank line is a missing value
        frame = frame.reindex(range(frame.index[0], frame.index[-1] + 1), fill_value="")
    is_comment = frame.iloc[:, 0].str.startswith("#") & ~frame.iloc[:, 0].str.fullmatch(rf"{MISSING}|#\w+")
    body = frame[~is_comment] if is_comment.any() else frame
    head = body.head(_LOOK).map(_kind)
    typical = head[(head == "value").any(axis=1)]
    typed = [column for column in body if (typical[column] == "value").sum() > (typical[column] == "word").sum()]
    if not typed:
        raise InputError("has no rows that hold numbers. If it has, and their fields run together, set data.delimiter.")

    # The first column, which is usually the time, breaks a tie.
    values, words = (head[typed] == "value").sum(axis=1), (head[typed] == "word").sum(axis=1)
    is_data = values + (head[typed[0]] == "value") > words
    if header_row:
        is_data &= is_data.index > header_row
    steady = is_data & (is_data | (values + words == 0)).shift(-1, fill_value=True)
    if not steady.any():
        raise InputError("has no rows of data under its header.")
    # A title can hold a date or a number, but not twice in a row.
    first = steady.idxmax()
    width = int((body.loc[first:].head(_LOOK) != "").sum(axis=1).max())
    if header_row and header_row not in frame.index:
        raise InputError(f"data.header_row: row {header_row} is empty.")
    header = _header(frame.loc[: first - 1], width) if header_row is None else frame.loc[header_row:header_row]
    names = _one_row(header) if len(header) else pd.Series({c: f"column{c + 1}" for c in frame})
    data = _without_extras(body.loc[first:], names, typed[0])
    if len(left_out := frame.index.difference(data.index).difference(header.index)):
        cells.notes.append(f"Left out as titles, comments, headers or footers: {_rows(left_out)}.")
    if _has_row_names(data, names, cells.delimiter):
        data, names = data.iloc[:, 1:], names.shift().iloc[1:]
    return _named(data, names)


def _header(above: pd.DataFrame, width: int) -> pd.DataFrame:
    """The last run of rows over the data that are about as wide as it."""
    filled = (above != "").sum(axis=1)
    wide = above[filled >= min(width, max(2, 0.6 * width))]
    if wide.empty:
        raise InputError("has no header row. Set data.header_row to its number, or to 0 for column1, column2, ...")
    rows = wide.index[~wide.iloc[:, 0].str.startswith("#")]
    if rows.empty:
        return wide.tail(1)  # numpy writes its header as a comment
    rows = rows[rows - np.arange(len(rows)) == rows[-1] - len(rows) + 1]
    names_the_index = len(rows) > 1 and filled.get(rows[-1] + 1) == 1 and above.loc[rows[-1] + 1].iloc[0]
    return above.loc[rows[0] : rows[-1] + bool(names_the_index)]


def _one_row(header: pd.DataFrame) -> pd.Series:
    """Of several, as pandas writes them, those that tell the columns apart. The lowest names the first column."""
    if len(header) == 1:
        return header.iloc[0]
    others = header.iloc[:, 1:]
    telling = others[others.nunique(axis=1) > 1]
    has_index_row = (others.iloc[-1] == "").all()
    if not (has_index_row or len(telling)) or (len(telling) > 1 and (telling.nunique(axis=1) == others.shape[1]).any()):
        raise InputError(
            f"rows {header.index[-2]} and {header.index[-1]} both look like headers. Set data.header_row to the one "
            "that names the columns."
        )
    names = header.loc[telling.index if len(telling) else header.index[:1]].agg(" ".join).str.strip()
    return names.mask((names.index == names.index[0]) & has_index_row, header.iloc[-1, 0])


def _has_row_names(data: pd.DataFrame, names: pd.Series, delimiter: str | None) -> bool:
    """R numbers the rows, and gives the header no cell for that. Decimal commas would leave a header short too."""
    if (names.iloc[:-1] == "").any() or names.iloc[-1] or (data.iloc[:, -1] == "").any():
        return False
    digits = data.iloc[:, 1:].apply(lambda column: column.str.fullmatch(r"-?\d+").all()).to_numpy()
    counts = (data.iloc[:, 0] == np.arange(1, len(data) + 1).astype(str)).all()
    return counts and not (delimiter == "," and (digits[1:] & digits[:-1]).any())


def _without_extras(data: pd.DataFrame, header: pd.Series, column: int) -> pd.DataFrame:
    """Drop repeats of the header, as joined files have, and a footer of notes or totals."""
    if (repeats := data[column] == header[column]).any():
        data = data[~(repeats & (data[repeats] == header).all(axis=1))]
    end = len(data)
    while end > max(1, len(data) - _LOOK):
        row = data.iloc[end - 1]
        kinds = list(row.map(_kind))
        dated = (row.str.match(_DAY) & data.iloc[0].str.match(_DAY)).any()
        wordy = (_kind(row[column]) == "word" and not dated) or "value" not in kinds
        if not (wordy or (_kind(row[column]) == "none" and any(map(SUMMARY.fullmatch, row)))):
            break
        end -= 1
    return data.iloc[:end]


def _named(data: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    names = {}
    for place, column in enumerate(data):
        name = " ".join(header[column].split()) if place else " ".join(header[column].lstrip("#").split())
        filled = data[column] != ""
        if name or (filled.any() and place == 0):
            names[column] = name or "index"
        elif filled.any():
            if column > header[header != ""].index.max():
                raise InputError(
                    f"row {filled.idxmax()} has more fields than the header. Quote values that hold the delimiter, "
                    "or name the column."
                )
            names[column] = f"column{column + 1}"
    return data[list(names)].set_axis(list(names.values()), axis=1)


def _rows(numbers: pd.Index) -> str:
    runs = [run for _, run in numbers.to_series().groupby((numbers.to_series().diff() != 1).cumsum())]
    spans = [f"{run.iloc[0]}-{run.iloc[-1]}" if len(run) > 1 else str(run.iloc[0]) for run in runs[:6]]
    return f"{'rows' if len(numbers) > 1 else 'row'} {', '.join(spans)}{', ...' if len(runs) > 6 else ''}"
