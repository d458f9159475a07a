"""A table as it has been understood: sorted by series and time, with each column typed."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from sweeps.errors import InputError, nearest, quoted
from sweeps.forecasting.tables import series_ids
from sweeps.forecasting.tables.files import Cells, check_size, from_frame, read_cells
from sweeps.forecasting.tables.frequency import Frequency, find_frequency
from sweeps.forecasting.tables.header import find_table
from sweeps.forecasting.tables.numbers import as_text, read_numbers
from sweeps.forecasting.tables.reading import SMALL, Conventions, Decisions, Reading
from sweeps.forecasting.tables.time_columns import check_order, find_time_columns
from sweeps.forecasting.tables.times import Times, read_times, show_time
from sweeps.forecasting.tables.wide import made_long
from sweeps.forecasting.tables.zones import to_utc


@dataclass
class Table:
    name: str
    reading: Reading  # with the time and id columns as the table spells them
    times: np.ndarray  # [rows]: datetime64[us], or numbers
    starts: np.ndarray  # [series]: each one's first row
    ids: list[str]
    columns: dict[str, np.ndarray]  # floats with NaN, or text with ""
    frequency: Frequency
    utc: bool = False
    problems: dict[str, str] = field(default_factory=dict)  # columns that cannot be used as they are
    notes: list[str] = field(default_factory=list)
    booleans: list[str] = field(default_factory=list)  # the numeric columns that were true and false
    shifted: bool = False  # converting the times to UTC has moved some
    shown: Conventions = field(default_factory=Conventions)
    doubts: dict[str, str] = field(default_factory=dict)  # to be settled before these columns are used

    @property
    def same_series(self) -> np.ndarray:
        """Whether each row and the next belong together."""
        return ~np.isin(np.arange(1, len(self.times)), self.starts, kind="table")

    @property
    def stops(self) -> np.ndarray:
        """`[series]`: one past each one's last row."""
        return self.starts + self.lengths

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.times))

    @property
    def numeric(self) -> list[str]:
        return [name for name, values in self.columns.items() if values.dtype.kind == "f"]

    def only(self, kept: np.ndarray) -> "Table":
        """The rows in a mask."""
        lengths = np.add.reduceat(kept, self.starts, dtype=int)
        ids = [name for name, length in zip(self.ids, lengths, strict=True) if length]
        columns = {name: values[kept] for name, values in self.columns.items()}
        starts = (lengths.cumsum() - lengths)[lengths > 0]
        return replace(self, times=self.times[kept], starts=starts, ids=ids, columns=columns)

    def named(self, series: np.ndarray) -> str:
        """Words for the series in a mask."""
        return f"series {quoted([self.ids[index] for index in np.flatnonzero(series)])}"

    def column(self, name: str, key: str) -> str:
        """The table's own spelling of a usable column that the setting `key` names."""
        if name.lower() in (column.lower() for column in [*self.reading.time, *self.reading.id_columns]):
            raise InputError(f'{key}: "{name}" is the time or the series id of {self.name}.')
        try:
            found = _spelling(name, [*self.columns, *self.problems], key)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        if problem := self.problems.get(found) or self.doubts.get(found):
            raise InputError(f"{self.name}: {problem}")
        return found


def _spelling(name: str, columns: Iterable[str], key: str) -> str:
    known = list(columns)
    alike = [column for column in known if column.casefold() == " ".join(name.split()).casefold()]
    if name not in known and len(alike) != 1:
        raise InputError(f'there is no column "{name}" ({key}). {nearest(name, known)}')
    return name if name in known else alike[0]


def read_table(source: str | Path | pd.DataFrame, reading: Reading) -> Table:
    name = "the DataFrame" if isinstance(source, pd.DataFrame) else Path(source).name
    try:
        cells = from_frame(source) if isinstance(source, pd.DataFrame) else read_cells(Path(source), reading)
        return _understand(name, cells, reading)
    except InputError as error:
        raise InputError(f"{name if isinstance(source, pd.DataFrame) else source}: {error}") from None


def _understand(name: str, cells: Cells, reading: Reading) -> Table:
    in_order = isinstance(reading, Decisions) and not reading.time
    if long := None if in_order else made_long(cells, reading):
        frame, reading = long
    else:
        check_size(len(cells.frame) - (not cells.named), cells.frame.shape[1] - (cells.delimiter is not None))
        frame = cells.frame if cells.named else find_table(cells, reading.header_row)
    if frame.empty:
        raise InputError("has no rows.")
    if frame.columns.has_duplicates:
        raise InputError(f'has two columns named "{frame.columns[frame.columns.duplicated()][0]}". Rename one.')
    id_columns = list(dict.fromkeys(_spelling(column, frame, "data.id") for column in reading.id_columns))
    time_columns = [_spelling(column, frame, "data.time") for column in reading.time]
    time_columns = time_columns or ([] if in_order else find_time_columns(frame, id_columns, reading))
    ids_as_written = id_columns if len(id_columns) > 1 else next(iter(id_columns), None)
    reading = reading.model_copy(update={"time": time_columns, "id": ids_as_written})
    times = _times(frame, reading, bool(long))
    keys = _keys(frame, times, reading, cells.notes)

    rest = frame.drop(columns=[*time_columns, *id_columns]).loc[keys.index]
    numbers = read_numbers(rest, reading, cells.delimiter)
    usable = [column for column in rest if column not in numbers.problems]
    values = pd.DataFrame({c: numbers.columns.get(c, rest[c]) for c in usable}, rest.index, copy=False)
    if reading.timezone and not times.utc and keys["time"].dtype.kind == "M":
        empty = values[list(numbers.columns)].isna().all(axis=1)
        keys = keys.assign(time=to_utc(keys, reading.timezone, times.periods, empty))
        keys, times.utc = _with_times(keys, "are empty, at times that the clocks skip", cells.notes), True
        values = values.loc[keys.index]
    moments = keys["time"].to_numpy()
    if not (
        keys["series"].is_monotonic_increasing
        and (moments[1:] > moments[:-1])[np.diff(keys["series"].cat.codes) == 0].all()
    ):
        keys = keys.sort_values(["series", "time"], kind="stable")
        keys, values = _without_duplicates(keys, values.loc[keys.index], reading, cells.notes)

    codes = keys["series"].cat.codes.to_numpy()
    same_series = np.diff(codes) == 0
    starts = np.concatenate([[0], np.flatnonzero(~same_series) + 1])
    moments = keys["time"].to_numpy()
    columns = {
        column: values[column].to_numpy() if column in numbers.columns else _text(values[column]).to_numpy(object)
        for column in usable
    }
    ids = list(keys["series"].iloc[starts])
    frequency = find_frequency(moments, same_series, reading.timezone or times.zone, reading.absent)
    notes = cells.notes + times.notes + numbers.notes
    texts = {column: pd.unique(values) for column, values in columns.items() if values.dtype == object}
    for column, labels in {" + ".join(id_columns): ids, **texts}.items():
        notes += _look_alikes(column, labels)
    table = Table(name, reading, moments, starts, ids, columns, frequency, times.utc, numbers.problems, notes)
    dashes = any(len(numbers.dashes.get(column, ())) for column in numbers.columns) or cells.has_dashes
    shown, doubts = Conventions(times.day_first, numbers.decimal, dashes), numbers.doubts | cells.doubts
    return replace(table, booleans=numbers.booleans, shifted=times.zone is not None, shown=shown, doubts=doubts)


def _text(column: pd.Series) -> pd.Series:
    return as_text(column).str.normalize("NFKC").str.strip()


def _look_alikes(name: str, labels: Iterable[str]) -> list[str]:
    """Labels that differ only in case or a last full stop stay apart, but are probably a slip."""
    seen: dict[str, str] = {}
    for label in labels:
        if (first := seen.setdefault(label.casefold().rstrip("."), label)) != label:
            return [f'"{name}" has both "{first}" and "{label}", which are read as different values.']
    return []


def _times(frame: pd.DataFrame, reading: Reading, was_wide: bool) -> Times:
    if was_wide:
        return Times(frame[reading.time[0]])
    if reading.time:
        return read_times(frame[reading.time], reading)
    check_order(frame.drop(columns=reading.id_columns))
    note = "No time column was found, so the rows are taken in order. Name one with --time."
    return Times(pd.Series(np.arange(len(frame), dtype=float), frame.index), notes=[note])


def _keys(frame: pd.DataFrame, times: Times, reading: Reading, notes: list[str]) -> pd.DataFrame:
    """Each row's series and time."""
    series = pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [""], ordered=True)
    if reading.id:
        parts = [_text(frame[column]).str.replace(r"^(\d+)\.0$", r"\1", regex=True) for column in reading.id_columns]
        if (blank := times.values.notna() & np.all([labels == "" for labels in parts], axis=0)).any():
            raise InputError(
                f"row {blank.idxmax()} has no value in {quoted(reading.id_columns)}, the series id. Fill it in."
            )
        series = series_ids.categorical(parts)
    if times.values.isna().all():
        raise InputError(f"has no times in {', '.join(reading.time)}.")
    timeless = frame[times.values.isna()].astype(object)
    if len(lost := timeless.index[(timeless.notna() & ~timeless.isin([""])).any(axis=1)]) > max(2, SMALL * len(frame)):
        raise InputError(
            f"row {lost[0]} has no time in {quoted(reading.time)}, nor do {len(lost) - 1:,} more. Fill them in, or "
            "delete them. If the time has more columns, such as a year and a month, name each with --time."
        )
    return _with_times(pd.DataFrame({"series": series, "time": times.values}, frame.index), "have no time", notes)


def _with_times(keys: pd.DataFrame, why: str, notes: list[str]) -> pd.DataFrame:
    if not (timeless := keys["time"].isna()).any():
        return keys
    notes.append(f"Left out {timeless.sum():,} rows that {why}, the first at row {timeless.idxmax()}.")
    return keys[~timeless]


def _without_duplicates(
    keys: pd.DataFrame, values: pd.DataFrame, reading: Reading, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    repeated = keys.duplicated()
    if not repeated.any():
        return keys, values
    if reading.duplicates is None:
        place = int(repeated.argmax())
        raise InputError(
            f"rows {keys.index[place - 1]} and {keys.index[place]} have the same time, "
            f"{show_time(keys['time'].iloc[place])}. If the table holds several series, name their column with --id. "
            "If the time has more columns, name each with --time. If the clocks went back, set data.timezone. "
            "Otherwise set data.duplicates to first, last or mean."
        )
    notes.append(f"Kept the {reading.duplicates} of rows that share a time, which leaves {repeated.sum():,} fewer.")
    kept = ~keys.duplicated(keep="last" if reading.duplicates == "last" else "first")
    if reading.duplicates == "mean":
        numeric = list(values.select_dtypes("float"))
        values[numeric] = values[numeric].groupby((~repeated).cumsum()).transform("mean")
    return keys[kept], values[kept]
