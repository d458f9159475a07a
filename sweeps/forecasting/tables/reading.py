"""What a user may say of how a table is read, and what a sweep decided when it read its own."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, override

from pydantic import AfterValidator, BeforeValidator, Field

from sweeps.spec.section import Names, Section

SMALL = 0.05  # the share of a table that reading may drop or guess, with a note. Past that it asks.


@dataclass(frozen=True)
class Conventions:
    """As a table has shown them."""

    day_first: bool | None = None
    decimal: str | None = None
    dash_is_missing: bool = False


def _one_or_several(names: Any) -> Any:
    if isinstance(names, list | tuple):
        return list(names) if len(names) > 1 else next(iter(names), None)
    return names


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f'"{name}" is no encoding. Name one like gbk, shift_jis or cp1251') from None
    return name


class Reading(Section):
    """How a table is read."""

    time: Names = Field(default_factory=list)
    """The time column, or several that make up the time. Found by itself when it is unambiguous."""
    id: Annotated[str | list[str] | None, BeforeValidator(_one_or_several)] = None
    """The column that tells series apart in a panel, or several."""
    missing: Names = Field(default_factory=list)
    """Values that mean "missing", besides the usual ones."""
    not_missing: Names = Field(default_factory=list)
    """Values that only look missing: a number such as -999, or `dash`, which is then zero."""
    absent: Literal["zero", "missing", "irregular"] | None = None
    """What a time with no row means; with `irregular`, nothing. Default: by the times."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    time_format: str | None = None
    """A `strptime` format, for times that are not recognised."""
    timezone: str | None = None
    """The zone of times without an offset, such as Europe/Paris. They are then read as UTC."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The character between fields. A space stands for any run of blanks."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """The text's encoding, such as gbk. UTF-8, UTF-16 and Windows-1252 need no setting."""
    wide: bool | None = None
    """Whether each row is a series, with a column for each time. Default: by the header."""
    header_row: Annotated[int, Field(ge=0)] | None = None
    """The row, counted from 1, that names the columns; 0 if there is none."""
    sheet: str | None = None
    """The sheet of a workbook. Default: the one with the most numbers."""
    duplicates: Literal["first", "last", "mean"] | None = None
    """What to keep of rows that share a time."""

    @property
    def id_columns(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) and self.id else self.id or []

    def usual(self) -> Conventions:
        """Those to go by where a table could have either."""
        return Conventions()


class Decisions(Reading):
    """For any table that a sweep's models get. Its time columns are those named, even if that is none."""

    shown: Conventions = Conventions()

    @override
    def usual(self) -> Conventions:
        return self.shown
