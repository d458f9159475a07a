"""A series has one id, however many columns it takes to tell it from the others."""

import math
import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote

import pandas as pd

from sweeps.forecasting.tables.numbers import label_number


def categorical(columns: list[pd.Series]) -> pd.Categorical:
    """Each row's id, ordered as a person would: 9 before 10."""
    if len(columns) > 1:
        first, *rest = (column.str.replace("%", "%25").str.replace("/", "%2F") for column in columns)
        labels = first.str.cat(rest, sep="/")
    else:
        labels = columns[0]

    def place(label: str) -> list[tuple[int, str]]:
        return [(len(part) if part.isdigit() else 0, part) for part in parts(label, len(columns))]

    return pd.Categorical(labels, sorted(labels.unique(), key=place), ordered=True)


def parts(label: str, columns: int) -> list[str]:
    return [unquote(part) for part in label.split("/")] if columns > 1 else [label]


def output_columns(id_columns: Sequence[str]) -> list[str]:
    """What a forecast calls them. None may hide one of its own columns."""
    if len(id_columns) < 2:
        return ["id"] * len(id_columns)
    taken = r"cutoff|time|target|split|forecast|actual|values|mae|rmse|bias|mase|coverage90|q[\d.e-]+|sample_\d+"
    return [f"id_{name}" if re.fullmatch(taken, name) else name for name in id_columns]


def as_columns(ids: Sequence[str], id_columns: Sequence[str]) -> pd.DataFrame:
    """One row for each series, and no column if the table has no id."""
    rows = [parts(label, len(id_columns))[: len(id_columns)] for label in ids]
    return pd.DataFrame(rows, columns=output_columns(id_columns))


def respelt(ids: list[str], known: Collection[str], columns: int) -> list[str]:
    """The ids as the sweep's table had them. pandas reads the series "007" as 7, which would then pass for new."""

    def as_numbers(label: str) -> tuple[float | str, ...]:
        return tuple(n if math.isfinite(n := label_number(part)) else part for part in parts(label, columns))

    # Of two spellings of one number, the shorter.
    absent = {as_numbers(label): label for label in sorted(set(known) - set(ids), key=lambda text: (-len(text), text))}
    return [label if label in known else absent.pop(as_numbers(label), label) for label in ids]
