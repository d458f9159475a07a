"""Reads a table's time columns as dates or plain numbers."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.tables.dates import NUMERIC_DATE, from_digits, in_years, parse_as, recognise, starts
from sweeps.forecasting.tables.numbers import MISSING, as_text, read_numbers
from sweeps.forecasting.tables.reading import Reading
from sweeps.forecasting.tables.zones import Periods, zone_with

PARTS = ("year", "month", "day", "hour", "minute", "second")
PERIOD_NAME = r"(?i)period|interval|slot|block"
WITHIN_A_YEAR = ("quarter", "week", "doy")
_PART_NAMES = {
    "yr": "year",
    "mo": "month",
    "mon": "month",
    "dy": "day",
    "hr": "hour",
    "min": "minute",
    "sec": "second",
    "q": "quarter",
    "qtr": "quarter",
    "wk": "week",
    "dayofyear": "doy",
    "yday": "doy",
    "jday": "doy",
}
_OFFSET = r"(?i)\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m ?)?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)$"
_ZERO_OFFSET = r"(?i)(?:z|utc|gmt|[-+]00(?::?00)?)$"
_PERIODS_IN_A_DAY = (24, 48, 72, 96, 144, 288, 1440, 86_400)


@dataclass
class Times:
    values: pd.Series  # datetime64[us] or numbers; null where the cell is empty
    utc: bool = False
    notes: list[str] = field(default_factory=list)
    zone: str | None = None  # of their offsets, where converting to UTC has moved some of them
    periods: Periods | None = None
    day_first: bool | None = None  # if they show it


def part_named(column: str) -> str:
    return _PART_NAMES.get(name := re.sub(r"[\W_]", "", column.lower()), name)


def read_times(frame: pd.DataFrame, reading: Reading) -> Times:
    """`frame` holds the time columns alone. Merged cells leave a year or a day blank in all but its first row."""
    if frame.shape[1] > 1:
        blank = frame.isna() | frame.isin([""])
        merged = blank.mul(~blank.iloc[:, -1], axis=0)
        frame = frame.mask(merged, frame.mask(blank).ffill()) if merged.any(axis=None) else frame
    first, name = frame.iloc[:, 0], frame.columns[0]
    if isinstance(first.dtype, pd.PeriodDtype):
        first = first.dt.to_timestamp()
    if frame.shape[1] == 1 and pd.api.types.is_datetime64_any_dtype(first):
        values = pd.to_datetime(first, utc=True).dt.tz_localize(None).dt.as_unit("us")
        offsets = (first.dt.tz_localize(None) - values).dropna()
        zone = (getattr(first.dt.tz, "key", None) or zone_with(values.dropna(), offsets)) if offsets.any() else None
        return Times(values, first.dt.tz is not None, zone=zone)
    if pd.api.types.is_timedelta64_dtype(first):
        return Times(first.dt.total_seconds())
    if reading.time_format:
        return _from_text(_joined(frame), name, reading)

    dated = [n for n in frame if frame[n].head(50).astype("str").str.contains(r"\d[-/:]\d|\d\.\d+\.\d").mean() > 0.5]
    parsed = read_numbers(frame.drop(columns=dated), reading.model_copy(update={"missing": []}), ",")
    if parsed.problems:
        raise InputError(next(iter(parsed.problems.values())))
    numbers = {n: pd.Series(values, frame.index) for n, values in parsed.columns.items()}
    if frame.shape[1] == 1 and numbers:
        return from_number(numbers[name], name)
    last, in_parts = frame.columns[-1], name in numbers and (numbers[name].dropna() < 10_000).all()
    days = 2 if "doy" in map(part_named, frame) else 3  # the columns that it takes to name one
    ends_in_a_period = frame.shape[1] == days + 1 and part_named(last) not in {*PARTS, *WITHIN_A_YEAR} - {"hour"}
    if last in numbers and (ends_in_a_period if in_parts else frame.shape[1] == 2):
        return _within_days(read_times(frame.iloc[:, :-1], reading), numbers[last], last)
    return _from_parts(frame, numbers) if in_parts else _from_text(_joined(frame), name, reading)


def _joined(frame: pd.DataFrame) -> pd.Series:
    columns = [starts(as_text(frame[name]).str.strip()) for name in frame]
    text = columns[0].str.cat(columns[1:], sep=" ") if len(columns) > 1 else columns[0]
    return text.mask(columns[0].str.fullmatch(MISSING))


def _within_days(days: Times, numbers: pd.Series, name: str) -> Times:
    """The numbers are hours, or a clock's digits, or count a day's periods."""
    if days.values.dtype.kind != "M":
        raise InputError(f'data.time: "{name}" is taken for the time of day, but the columns before it are no date.')
    low, high = numbers.min(), numbers.max()
    counts = np.median(np.diff(np.unique(numbers.dropna()))) == 1 if low < high else True
    clock_digits = (numbers % 100).max() < 60 and (high > 100 or not counts) and high <= 2400
    if high > 25 and clock_digits:  # 1830 is half past six
        return replace(days, values=days.values + _hours(numbers // 100 + numbers % 100 / 60))
    in_a_day = next((count for count in _PERIODS_IN_A_DAY if high <= count * 25 / 24), None)
    if in_a_day is None:
        raise InputError(f'row {numbers.idxmax()}: {high:g} in "{name}" is no time of day. Set data.time_format.')
    if counts and low >= 1 and (in_a_day > 24 or re.search(PERIOD_NAME, name)):
        numbers = numbers - 1
        days.notes.append(f'Read "{name}" as {in_a_day:,} periods a day, each at its start, so that 1 is midnight.')
    periods = Periods(days.values, pd.Timedelta(days=1) / in_a_day)
    return replace(days, values=days.values + _hours(numbers * 24 / in_a_day), periods=periods)


def _hours(numbers: pd.Series) -> pd.Series:
    return pd.to_timedelta(numbers, unit="h").dt.round("s").dt.as_unit("us")


def from_number(values: pd.Series, name: str) -> Times:
    low, high = values.min(), values.max()
    if (dates := from_digits(values, name)) is not None:
        return Times(dates.dt.as_unit("us"))
    for unit, per_second in (("seconds", 1), ("milliseconds", 1e3), ("microseconds", 1e6), ("nanoseconds", 1e9)):
        if 3e8 <= low / per_second <= high / per_second <= 4e9:
            dates = pd.to_datetime((values * (1e6 / per_second)).round(), unit="us").dt.as_unit("us")
            return Times(dates, True, [f'Read "{name}" as Unix time, in {unit}.'])
    if 10_000 <= low <= high <= 80_000 and (re.search("(?i)date", name) or _are_days(values)):
        dates = pd.Timestamp("1899-12-30") + pd.to_timedelta((values * 86_400).round(), unit="s")
        return Times(dates.dt.as_unit("us"), notes=[f'Read "{name}" as a spreadsheet\'s day numbers.'])
    if 190_000 < low <= high < 210_000 and (values % 100).max() <= 53:
        return Times(values, notes=[f'Read "{name}" as plain numbers, since not all are months or ISO weeks.'])
    return Times(values)


def _are_days(values: pd.Series) -> bool:
    """Whole minutes make endless decimals of a day, which no other count has."""
    minutes, thousandths = ((values * parts - (values * parts).round()).abs().max() for parts in (1440, 1000))
    return bool(minutes < 0.02 and thousandths > 0.1)


def _from_parts(frame: pd.DataFrame, numbers: dict[str, pd.Series]) -> Times:
    """By their names where all are known ones, else in the order year, month, day, hour..."""
    roles = [part_named(name) for name in frame]
    if not set(roles) <= {*PARTS, *WITHIN_A_YEAR}:
        second = roles[1] if roles[1] in ("month", *WITHIN_A_YEAR) else "count"
        roles = ["year", second] if len(roles) == 2 else list(PARTS[: len(roles)])
    parts = {}
    for role, name in zip(roles, frame, strict=False):
        if name in numbers:
            parts[role] = numbers[name]
        elif (months := pd.to_datetime(frame[name].str[:3], format="%b", errors="coerce").dt.month).any():
            parts["month"] = months
        else:  # Q1, M01, W05
            parts[role] = pd.to_numeric(frame[name].str.extract(r"^\D*(\d+)\D*$")[0])
    if "year" not in parts:
        raise InputError("data.time: a time in several columns needs a year, or a date first.")
    if len(parts) == 2 and "month" not in parts:
        years, (role, counts) = parts.pop("year"), parts.popitem()
        dates = in_years(years, counts, {"quarter": role, "week": role, "doy": "day", "day": "day"}.get(role))
        if dates is None or dates.count() < years.count():
            raise InputError(
                f"data.time: {', '.join(frame)} are not all a year and its quarter, month, ISO week or day. Name the "
                "second column for what it counts, or correct it."
            )
        return Times(dates)
    parts = {"day": 1} | {role: part for role, part in parts.items() if role in PARTS}
    if "month" not in parts:
        raise InputError(f"data.time: {', '.join(frame)} make no date. Name a year, a month and a day.")
    table = pd.DataFrame(parts)
    dates = pd.to_datetime(table, errors="coerce").dt.as_unit("us")
    if (bad := dates.isna() & table["year"].notna()).any():
        raise InputError(
            f"row {bad.idxmax()}: {', '.join(map(str, frame.loc[bad.idxmax()]))} is no {', '.join(roles)}."
        )
    return Times(dates)


def _from_text(text: pd.Series, name: str, reading: Reading) -> Times:
    present = text.dropna()
    if present.empty:
        raise InputError(f'has no times in "{name}".')
    times = Times(text, utc=bool(present.str.contains(_OFFSET).any()))
    if times.utc and not reading.time_format and not (zoned := present.str.contains(_OFFSET)).all():
        raise InputError(
            f'row {zoned.idxmin()}: "{present[zoned.idxmin()]}" has no UTC offset, but other times do. Add it.'
        )
    if reading.time_format:
        dates = parse_as(present, reading.time_format)
    elif re.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?", present.iloc[0]):  # a stopwatch: seconds
        dates = pd.to_timedelta(
            present.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True), errors="coerce"
        ).dt.total_seconds()
    else:
        dates = recognise(present, reading.day_first, times.notes, reading.usual().day_first)
        first = pd.to_numeric(present.iloc[:: -(-len(present) // 10_000)].str.extract(f"^{NUMERIC_DATE}$")[0]).dropna()
        is_day, is_month = (bool((first == part[first.index]).all()) for part in (dates.dt.day, dates.dt.month))
        times.day_first = is_day if is_day != is_month else None
    if dates.isna().any():
        row = dates.isna().idxmax()
        raise InputError(f'row {row}: "{text[row]}" in "{name}" is not a time. Correct it, or set data.time_format.')
    if times.utc and dates.dtype.kind == "M" and not present.str.contains(_ZERO_OFFSET).all():
        times.zone = zone_with(dates, _offsets(present))
    times.values = dates.reindex(text.index)
    return times


def _offsets(text: pd.Series) -> pd.Series:
    codes, ends = pd.factorize(text.str[-6:])
    sign, hours, minutes = pd.Series(ends).str.extract(r"([-+])(\d\d):?(\d\d)?$").fillna("0").T.to_numpy()
    return pd.Series(
        pd.to_timedelta(np.where(sign == "-", -1, 1) * (60 * hours.astype(int) + minutes.astype(int)), "m")
    )[codes]


def show_time(value: object) -> str | int | float:
    """An ISO time, or a number."""
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return pd.Timestamp(value).isoformat()
    number = float(value)  # type: ignore[arg-type]
    return int(number) if number.is_integer() else number
