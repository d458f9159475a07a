"""What a sweep's folder keeps of its table: the table as it was read, how it was read, and what was fitted on it."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from sweeps.errors import InputError
from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.data.grid import on_grid, settled
from sweeps.forecasting.data.prepare import Prepared
from sweeps.forecasting.data.split import last_times, seen_until
from sweeps.forecasting.spec.schema import ForecastSpec, Split
from sweeps.forecasting.tables.files import from_frame
from sweeps.forecasting.tables.frequency import as_numbers
from sweeps.forecasting.tables.reading import Decisions, Reading
from sweeps.forecasting.tables.table import Table, read_table
from sweeps.record.folder import Folder, get_mode, write_whole
from sweeps.record.inputs import read_stored
from sweeps.views.wording import counted

DATA, TABLE, FRAME = "data.json", "table.parquet", "data.parquet"
_SERIES, _TIME = " series", " time"  # no column's name starts with a space


@dataclass(frozen=True)
class StoredData:
    path: str  # of the user's file, from the sweep's folder
    sha256: str
    reading: Decisions
    split: Split
    encoding: Encoding
    seen_until: dict[str, float] | None = None  # as `split.seen_until` gives it, if that is known
    ends: dict[str, float] | None = None  # the same for all rows, which a refit has seen
    refusal: str | None = None  # why its models can neither forecast nor go on training

    @staticmethod
    def of(folder: Folder) -> "StoredData":
        return STORED.validate_json(read_stored(folder.stored(DATA)), extra="ignore")

    def with_times_of(self, table: Table) -> "StoredData":
        """`table` is on its grid."""
        ends = last_times(table, table.stops)
        return replace(self, seen_until=seen_until(table, self.split, self.encoding.horizon), ends=ends)

    def check_usable(self) -> None:
        if self.refusal:
            raise InputError(self.refusal)

    def is_own_table(self, path: Path) -> bool:
        """Whether the file is, byte for byte, the one that the sweep began with."""
        return path.is_file() and file_digest(path) == self.sha256

    def own_rows(self, table: Table) -> Table:
        """Without those that were added after the sweep began."""
        ends = [(self.ends or {}).get(name, -np.inf) for name in table.ids]
        kept = as_numbers(table.times) <= np.repeat(ends, table.lengths)
        return replace(table.only(kept), frequency=self.encoding.frequency)

    def digest(self, table: Table) -> str | None:
        """Of the values as they were read, however the file spells and orders them."""
        if not len(table.times):
            return None
        table, names = on_grid(table), sorted({column.name for column in self.encoding.columns} & set(table.columns))
        parts = np.array(table.ids, object), table.starts, as_numbers(table.times), *map(table.columns.get, names)
        return hashlib.sha256(b"".join(pd.util.hash_array(np.asarray(part)).tobytes() for part in parts)).hexdigest()


STORED = TypeAdapter(StoredData)


def store(folder: Folder, prepared: Prepared, frame: pd.DataFrame | None, sha256: str | None) -> ForecastSpec:
    """`frame` is a table that has no file of its own, so the folder keeps it. Returns the spec that points there.

    `sha256` is a file's, from before it was read.
    """
    spec = prepared.spec.model_copy(deep=True)
    if frame is not None:
        cells = from_frame(frame).frame.reset_index(drop=True)
        mixed = {name: "str" for name, kind in cells.dtypes.items() if pd.api.types.is_object_dtype(kind)}
        write_whole(folder.path / FRAME, cells.astype(mixed).to_parquet(index=False))
        spec.data.path = FRAME
    assert spec.data.path
    reading = Decisions(**spec.data.model_dump(include=set(Reading.model_fields)), shown=prepared.table.shown)
    sha256 = sha256 or file_digest(folder.path / spec.data.path)
    stored = StoredData(spec.data.path, sha256, reading, spec.data.split, prepared.encoding)
    folder.restrict_to_readers(get_mode(folder.path / spec.data.path))
    write_table(folder.path, stored.with_times_of(prepared.table), prepared.as_read)
    return spec


def write_table(into: Path, stored: StoredData, table: Table | None) -> None:
    """Only the columns that the sweep uses."""
    if table:
        keys = {_SERIES: pd.Categorical(table.ids).repeat(table.lengths), _TIME: table.times}
        used = {column.name: table.columns[column.name] for column in stored.encoding.columns}
        content = pd.DataFrame(keys | used, copy=False).to_parquet(index=False)
        write_whole(into / TABLE, content, get_mode(into / stored.path))
    write_whole(into / DATA, STORED.dump_json(stored, indent=1))


def stored_table(folder: Folder, stored: StoredData) -> Table:
    stored.check_usable()
    if not folder.stored(TABLE).exists():
        raise InputError(
            f"{folder.path} has no copy of its table, and {stored.path} is gone or has changed since the sweep began. "
            "Name the original with --data, or launch a new sweep."
        )
    frame, encoding = pd.read_parquet(folder.stored(TABLE)), stored.encoding
    series, times = frame.pop(_SERIES), frame.pop(_TIME).to_numpy()
    starts = np.flatnonzero(series != series.shift())
    columns = {name: values.to_numpy(float if values.dtype.kind == "f" else object) for name, values in frame.items()}
    name, ids = Path(stored.path).name, list(series[starts])
    return Table(name, stored.reading, times, starts, ids, columns, encoding.frequency, bool(encoding.utc))


def news_of_file(folder: Folder, stored: StoredData, copy: Table, named: Path | None) -> list[str]:
    """A sweep goes on with its `copy`. A file that is `named` as its table must begin with the same rows."""
    path = named or folder.path / stored.path
    if stored.is_own_table(path) or not (named or path.exists()):
        return []
    news = "has changed"
    if named:
        whole = settled(replace(read_table(named, stored.reading), frequency=stored.encoding.frequency))
        if stored.digest(stored.own_rows(whole)) != stored.digest(copy):
            raise InputError(
                f"{named} has changed since the sweep began, in more than added rows. Leave out --data to go on with "
                "the sweep's own copy, or launch a new sweep."
            )
        news = f"has gained {counted(len(whole.times) - len(copy.times), 'row')}"
    return [
        f"The table {news}. The sweep goes on with the rows that it began with, so that its trials can be compared; "
        "predict reads the file."
    ]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
