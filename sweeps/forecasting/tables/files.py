"""From a file to its cells."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from sweeps.errors import InputError, nearest, quoted
from sweeps.forecasting.tables.delimiters import blanks_to_tabs, find_delimiter
from sweeps.forecasting.tables.reading import Reading
from sweeps.spec.text import decode

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2 * 2**30, 20_000_000, 2_000, 200_000_000
MAX_WIDE_COLUMNS = 20_000
_ZIP = b"PK\x03\x04"
_WORKBOOK = (_ZIP, b"\xd0\xcf\x11\xe0")
_NO_TABLE = r"(?i)/$|(^|/)(\.|__macosx|readme|licen[cs]e|metadata)|\.(md|pdf|html?|docx?|png|jpg)$"
_SAMPLE_LINES = 2_000
_OTHER_FORMATS = {
    "in the .tsf or ARFF format": r"(?i)([#%].*\n|\s)*@(relation|attribute)\b",
    "HTML or XML": r"(?i)\s*<(\?xml|!doctype|html|table)",
}


@dataclass
class Cells:
    frame: pd.DataFrame  # indexed by row number in the file, from 1
    named: bool  # False while the header is still among the rows
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # these two as in `Numbers`, of a wide table's values
    has_dashes: bool = False


def check_size(rows: int, columns: int, may_be_wide: bool = False) -> None:
    if rows > MAX_ROWS or columns > (MAX_WIDE_COLUMNS if may_be_wide else MAX_COLUMNS) or rows * columns > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {columns:,} columns is past the limit of {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Resample it, or keep only the columns you need."
        )


def read_cells(path: Path, reading: Reading) -> Cells:
    content = _read_bytes(path)
    if content.startswith(b"PAR1"):
        return _read_parquet(content)
    if content.startswith(_WORKBOOK):
        return _read_workbook(content, reading.sheet)
    check_size(content.count(b"\n") - 1, 1)
    text, notes = _text(content, reading.encoding)
    for name, pattern in _OTHER_FORMATS.items():
        if re.match(pattern, text[:100_000]):
            raise InputError(f"is {name}, which is not read. Save it as CSV, with a row for each series and time.")
    cells = _read_json(text) if re.match(r'\s*(\{\s*"|\[\s*[\[{])', text) else _read_text(text, reading.delimiter)
    cells.notes += notes
    return cells


def _text(content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff"), []
        except UnicodeError as error:
            raise InputError(f"is not {encoding} (data.encoding): {error}.") from None
    text, found = decode(content)
    if text[:1000].count("\0") > 3:
        raise InputError("is not text, Parquet, a workbook or a zip file. If it is text, set data.encoding.")
    return text, [] if found.startswith("utf") else [
        f"Read it as {found}. If its letters are wrong, set data.encoding."
    ]


def from_frame(frame: pd.DataFrame) -> Cells:
    check_size(len(frame), frame.shape[1], may_be_wide=True)
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if dated or any(frame.index.names):
        frame = frame.rename_axis(frame.index.name or "time") if dated else frame
        frame = frame.reset_index(drop=any(name in frame.columns for name in frame.index.names))
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    return Cells(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), named=True)


def _read_bytes(path: Path) -> bytes:
    too_large = InputError(f"is larger than the limit of {MAX_BYTES // 2**30} GiB. Parquet is more compact.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        with path.open("rb") as file:
            stream = gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # noqa: SIM115
            content = stream.read(MAX_BYTES + 1)
        content = _unzipped(content) if content.startswith(_ZIP) else content
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:  # the last: it has a password
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_BYTES:
        raise too_large
    return content


def _unzipped(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return content  # a workbook
        tables = [name for name in archive.namelist() if not re.search(_NO_TABLE, name)]
        if len(tables) != 1:
            raise InputError(f"is a zip file of {quoted(tables) if tables else 'no table'}. Unpack the one to read.")
        with archive.open(tables[0]) as member:
            return member.read(MAX_BYTES + 1)


def _read_json(text: str) -> Cells:
    """Records, in a list, a line each or under one key; or a list for each column."""
    try:
        lines = re.match(r"\s*\{.*\}\s*\n\s*\{", text)
        found = [json.loads(line) for line in text.splitlines() if line.strip()] if lines else json.loads(text)
        if isinstance(found, dict):
            lists = {key: value for key, value in found.items() if isinstance(value, list) and value}
            records = [value for value in lists.values() if isinstance(value[0], dict)]
            if lists and not records:
                return from_frame(pd.DataFrame(lists))
            found = records[0] if len(records) == 1 else None
        if not (found and all(isinstance(record, dict) for record in found)):
            raise InputError("is JSON, but neither a list of records nor a list for each column. Save it as CSV.")
        return from_frame(pd.json_normalize(found))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot be read as a table in JSON: {error}.") from None


def _read_parquet(content: bytes) -> Cells:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        check_size(file.metadata.num_rows, file.metadata.num_columns, may_be_wide=True)
        return from_frame(file.read().to_pandas())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"is not a whole Parquet file: {error}") from None


def _read_workbook(content: bytes, sheet: str | None) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f'has no sheet "{sheet}". {nearest(sheet, book.sheet_names)}')
        sheet_names = [sheet] if sheet else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in sheet_names]
    except CalamineError as error:
        raise InputError(f"is not a workbook that can be read: {error}.") from None
    chosen = max(sheets, key=lambda one: one.height * _share_of_values(one.to_python(nrows=200)))
    check_size(chosen.height, chosen.width, may_be_wide=True)
    rows = [[_cell_text(cell) for cell in row] for row in chosen.to_python(skip_empty_area=False)]
    cells = Cells(pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype="str"), named=False)
    if sum(candidate.height > 0 for candidate in sheets) > 1:
        cells.notes.append(f'Read "{chosen.name}", the sheet with the most numbers. Set data.sheet for another.')
    return cells


def _share_of_values(rows: list[list[Any]]) -> float:
    """Numbers and dates in a row. A sheet that describes the data has few, however long it is."""
    return sum(bool(re.fullmatch(r"[-+]?\d[\W\dTe]*", str(cell))) for row in rows for cell in row) / max(1, len(rows))


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _read_text(text: str, delimiter: str | None) -> Cells:
    text = text.rstrip("\x1a")  # the end-of-file mark of DOS
    lines = text[:1_000_000].splitlines()[:_SAMPLE_LINES]
    if not any(map(str.strip, lines)):
        raise InputError("is empty.")
    try:
        if delimiter is None:
            delimiter = find_delimiter(lines)
            if delimiter == " ":
                return Cells(_read_text(blanks_to_tabs(text), "\t").frame, named=False, delimiter=" ")
        fields = map(str.split, lines) if delimiter == " " else csv.reader(lines, delimiter=delimiter)
        width = max(map(len, fields)) + 1  # the spare column shows up a row with too many fields
        check_size(text.count("\n") - 1, width - 1, may_be_wide=True)
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(width),
            index_col=False,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=delimiter != "\t",
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f"cannot be split into columns: {str(error).rpartition(': ')[2].strip()}.") from None
    return Cells(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), named=False, delimiter=delimiter)
