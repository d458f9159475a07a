"""Formats 1 and 2 kept no table. The user's file is read again, and compared with what the sweep recorded."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sweeps.errors import InputError, quoted
from sweeps.forecasting.data.grid import on_grid
from sweeps.forecasting.results import Excerpt, result_of
from sweeps.forecasting.stored import StoredData, write_table
from sweeps.forecasting.tables.reading import Reading
from sweeps.forecasting.tables.table import Table, read_table
from sweeps.forecasting.tables.times import show_time
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.upgrade.records import Json


def adopt_table(folder: Folder, wanted: Json, named: Path | None) -> bool:
    """Whether the matter is settled: the sweep has its copy, or is known to have misread the file."""
    stored, into = StoredData.of(folder), folder.converted or folder.root
    if not (path := named or folder.root / stored.path).is_file():
        return False
    is_the_file = stored.is_own_table(path)
    if named and not (is_the_file or wanted["rows_digest"]):
        return False
    try:
        table = read_table(path, Reading(**stored.reading.model_dump(exclude={"shown"})))
    except InputError as error:
        return is_the_file and _refuse(into, stored, f"it is now refused ({error})")
    stored = replace(stored, encoding=replace(stored.encoding, utc=table.utc))
    if wanted["rows_digest"]:
        own = stored.own_rows(table)
        misread = None if stored.digest(own) == wanted["rows_digest"] else "its rows are now read otherwise"
    else:
        own = replace(table, frequency=stored.encoding.frequency)
        misread = _misreading(table, stored, folder.state()) if is_the_file else "it has changed"
    if not misread:
        stored = replace(stored, reading=stored.reading.model_copy(update={"shown": table.shown}))
        write_table(into, stored.with_times_of(on_grid(own)), own)
    elif is_the_file:
        _refuse(into, stored, misread)
    elif not wanted["rows_digest"]:
        write_table(into, stored, None)  # added rows do not change its clock, which format 1 did not record
    return is_the_file or not misread


def _misreading(table: Table, stored: StoredData, state: State) -> str | None:
    """Of the very file that a sweep of format 1 read."""
    was, now = stored.encoding.frequency, table.frequency
    labels = {label for values in table.columns.values() if values.dtype == object for label in pd.unique(values)}
    names = {name for one in stored.encoding.columns for name in (*(one.by_series or ()), *(one.categories or ()))}
    absent = {name for name in names - {*table.ids, *labels} if not name.isascii()}
    if table.reading.time != stored.reading.time:
        wide = list(table.columns) == ["value"]
        return "it is wide, with a series in each row" if wide else f"its time is in {' + '.join(table.reading.time)}"
    if absent := absent | {column.name for column in stored.encoding.columns} - set(table.columns):
        return f"it has no {quoted(sorted(absent))}, as when UTF-8 was taken for Windows-1252"
    if (was.kind, was.dated, was.even and was.step) != (now.kind, now.dated, now.even and now.step):
        return f"it has a row {now}, and not {was}"
    target = table.columns[stored.encoding.targets[0].name]
    for excerpt in filter(None, (result_of(trial, Excerpt) for trial in state.trials.values())):
        series = table.ids.index(excerpt.series) if excerpt.series in table.ids else 0
        rows = table.starts[series] + np.arange(table.lengths[series])
        values = dict(zip(map(show_time, table.times[rows]), target[rows], strict=True))
        if not np.allclose(
            [values.get(time, np.nan) for time in excerpt.times], excerpt.values["truth"][0], 1e-4, equal_nan=True
        ):
            return "its values now fall at other times"
    return None


def _refuse(into: Path, stored: StoredData, why: str) -> bool:
    refusal = (
        f"The version that began this sweep misread {Path(stored.path).name}: {why}. Its models learnt from that "
        "reading, so they can neither forecast nor go on training. Launch a new sweep."
    )
    write_table(into, replace(stored, refusal=refusal), None)
    return True
