"""From columns of text to columns of numbers."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sweeps.forecasting.tables.reading import SMALL, Reading

_DASH = r"[$€£¥₹]?\s*[-–—]+\s*[$€£¥₹]?"  # as a spreadsheet's accounting format writes zero
MISSING = rf"(?i)|na|n/a|n\.a\.?|nan|nat|<na>|null|none|nil|missing|\\n|\.+|{_DASH}|\?+|\*+|#[a-z/0]+[!?]?"
_BOOLEANS = {"false": 0.0, "true": 1.0}
_GROUPS = " '’"
_DRESSING = "[$€£¥₹%]"  # currency and per cent signs, which leave the number as it is written


def _pattern(decimal: str) -> str:
    group = f"[{_GROUPS}{'.' if decimal == ',' else ','}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"  # the last is Indian
    mark = re.escape(decimal)
    return rf"[-+]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:inf(?:inity)?)"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


@dataclass
class Numbers:
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # columns that are nearly numbers
    doubts: dict[str, str] = field(default_factory=dict)  # columns with cells that may or may not be missing
    booleans: list[str] = field(default_factory=list)  # the columns of true and false, which are 1 and 0
    notes: list[str] = field(default_factory=list)
    decimal: str | None = None  # if some column shows it
    dashes: dict[str, pd.Index] = field(default_factory=dict)  # the places of those that were read as missing


def label_number(label: str) -> float:
    """What a label becomes in a column with nothing but numbers or booleans. NaN if it is neither."""
    try:
        return float(_BOOLEANS.get(label.lower(), label))
    except ValueError:
        return math.nan


def by_number(labels: Iterable[str]) -> dict[float, str]:
    """The labels that spell a number. Of two for one number, the shorter."""
    numbers = {label_number(label): label for label in sorted(labels, key=lambda text: (-len(text), text))}
    return {number: label for number, label in numbers.items() if math.isfinite(number)}


def _undressed(column: pd.Series, reading: Reading) -> tuple[pd.Series, pd.Index]:
    """The cells that are not missing, with their signs and symbols made plain, and where the missing dashes are."""
    text = column.dropna().astype("str").str.strip()
    missing = text[text.str.fullmatch(MISSING) | text.isin(reading.missing)]
    dashes = missing.index[missing.str.fullmatch(_DASH)]
    text = text.drop(missing.index)
    if "dash" in reading.not_missing:
        text, dashes = pd.concat([text, pd.Series("0", dashes, "str")]), dashes[:0]
    if text.str.contains(r"[^-+.,0-9]|-$").any():
        text = text.str.normalize("NFKC")
        text = text.str.replace(rf"\s*{_DRESSING}\s*|^'|^=\"|\"$", "", regex=True).str.replace("−", "-")
        text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)  # as accountants write losses
    return text, dashes


def _convert(text: pd.Series, decimal: str) -> pd.Series:
    if decimal == "," or text.str.contains(f"[{_GROUPS},]").any():
        text = text.str.replace(f"[{_GROUPS}{'.' if decimal == ',' else ','}]", "", regex=True).str.replace(",", ".")
    return text.astype("float64[pyarrow]").astype("float64")


def read_numbers(frame: pd.DataFrame, reading: Reading, delimiter: str | None) -> Numbers:
    """Every column that holds numbers. One that could have either decimal mark follows the others."""
    result, texts, fits = Numbers(), {}, {}
    rows, frame = frame.index, frame.reset_index(drop=True)  # the cells of a wide table share their rows
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            result.columns[name] = column.to_numpy("float64", na_value=np.nan)
            if pd.api.types.is_bool_dtype(column):
                result.booleans.append(name)
            continue
        text, result.dashes[name] = _undressed(column, reading)
        texts[name] = text
        if len(text) and text.iloc[0].lower() in _BOOLEANS and (flags := text.str.lower().map(_BOOLEANS)).notna().all():
            result.columns[name] = flags.reindex(frame.index).to_numpy("float64")
            result.booleans.append(name)
            continue
        matches = {mark: text.str.fullmatch(_PATTERNS[mark]) for mark in reading.decimal or ".,"}
        best = max(matches.values(), key=lambda match: match.sum())
        if marks := [mark for mark, match in matches.items() if match.all()]:
            fits[name] = marks
        elif best.mean() >= 0.5:
            row = best.idxmin()
            result.problems[name] = (
                f'row {rows[row]}: column "{name}" holds numbers, but also "{column[row]}". If that means a missing '
                "value, name it with --missing (data.missing). Otherwise correct it, or set data.decimal."
            )
    certain = {marks[0] for marks in fits.values() if len(marks) == 1}
    result.decimal = certain.pop() if len(certain) == 1 else None
    for name, marks in fits.items():
        text = texts[name]
        by_row, usual = text.set_axis(rows[text.index]), reading.usual().decimal
        mark = marks[0] if len(marks) == 1 else result.decimal or _settle(by_row, name, usual, delimiter, result)
        if mark:
            result.columns[name] = _convert(text, mark).reindex(frame.index).to_numpy()
    result.columns = {name: _masked(name, result, reading.missing) for name in frame if name in result.columns}
    for name, values in result.columns.items():
        if doubt := _doubt(values, result.dashes.get(name, rows[:0]), reading):
            result.doubts[name] = f'row {rows[doubt[0]]}: column "{name}" has {doubt[1]}'
    return result


def _settle(text: pd.Series, name: str, usual: str | None, delimiter: str | None, result: Numbers) -> str | None:
    """The decimal mark of a column like 1,234 or 1.234."""
    marked = text[text.str.contains("[.,]")]
    if marked.empty:
        return "."
    row, example = marked.index[0], marked.iloc[0]
    if "." in example and delimiter != ";":
        return "."
    if delimiter == ",":  # where the comma is the decimal mark, it is not the delimiter
        result.notes.append(f'Read "{example}" in "{name}" as {example.replace(",", "")}. If not, set data.decimal.')
        return "."
    if usual:
        return usual
    result.problems[name] = (
        f'row {row}: "{example}" in column "{name}" could have a decimal mark or a thousands separator. '
        'Set data.decimal to "." or ",".'
    )
    return None


def _masked(name: str, result: Numbers, missing: list[str]) -> np.ndarray:
    values, sentinels = result.columns[name], _as_numbers(missing)
    if infinite := int(np.isinf(values).sum()):
        result.notes.append(f'Read {infinite} infinite values in "{name}" as missing.')
    return np.where(np.isin(values, sentinels) | np.isinf(values), np.nan, values) if sentinels or infinite else values


def _as_numbers(tokens: list[str]) -> list[float]:
    return list(by_number(token.replace(",", ".") for token in tokens))


def _doubt(values: np.ndarray, dashes: pd.Index, reading: Reading) -> tuple[int, str] | None:
    """The first of some cells that could be values, or stand for none."""
    told = reading.usual().dash_is_missing or any(re.fullmatch(_DASH, token) for token in reading.missing)
    if len(dashes) > max(2, SMALL * len(values)) and not (told or (values == 0).any()):
        advice = "If it is zero, set data.not_missing to dash. If it is a missing value, pass --missing=-."
        return dashes[0], f"a dash, as {len(dashes):,} cells do, and no 0. {advice}"
    for sign in (-1, 1) if len(values) else ():
        end = np.fmax.reduce(sign * values)
        rest = sign * values[sign * values < end]
        if not len(rest) or len(pd.unique(rest[:10_000])) < 5 or sign * end in _as_numbers(reading.not_missing):
            continue
        count, nines = int((sign * values == end).sum()), re.fullmatch(r"9{2,}(\.9+)?", f"{end:.10g}")
        apart = end - rest.max() > np.ptp(rest) or (sign < 0 and rest.max() <= 0)
        if apart and ((nines or (count > 2 and end >= 100)) if sign < 0 else nines and count > 1 and end > 100):
            code = f"{sign * end:.10g}"
            advice = f"If that means missing, pass --missing={code}. If not, set data.not_missing to {code}."
            return int(np.argmax(sign * values == end)), f"{code}, far from all its other values. {advice}"
    return None


def as_text(column: pd.Series) -> pd.Series:
    """A missing value is empty. pandas 2 would spell it out."""
    return column.astype("str").mask(column.isna(), "")
