"""Dates, however they are spelt."""

import re
import warnings

import pandas as pd

from sweeps.errors import InputError

NUMERIC_DATE = r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)(?:[T, ]+(.*))?"
_CLOCK = r"\d\d?:\d\d"
_MONTHS = ("%b-%y", "%b %y", "%y-%b")
_LAYOUTS = ("%G-W%V-%u", "%YM%m", *_MONTHS, "%d-%b-%y", "%d %b %y", "%d-%b-%y %H:%M", "%d-%b-%y %H:%M:%S")
_PER_YEAR = {"half": 2, "quarter": 4, "month": 12, "week": 53, "day": 366}
_RANGES = (
    r"^(.{4,}?\d.*?)\s+(?:[-–—~]|to)\s+(.*\d.*)$",
    r"^(\d{4}-\d\d-\d\d[^/]*)/(\d{4}-.*)$",
    rf"^((?:.* )?{_CLOCK}) ?[-–] ?({_CLOCK})$",
    r"^(\d{4})[-–/](\d{4})$",
)


def parse_as(text: pd.Series, layout: str) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return pd.to_datetime(text, format=layout, errors="coerce", utc=True).dt.tz_localize(None).dt.as_unit("us")
        except (ValueError, re.error) as error:
            raise InputError(f"data.time_format: {error}") from None


def starts(text: pd.Series) -> pd.Series:
    """Of ranges, their starts. A time that is followed by its UTC offset, or a date by its time, is no range."""
    sample = text.dropna().head(200)
    for pattern in _RANGES:
        if len(sample) and (found := sample.str.extract(pattern))[0].notna().mean() > 0.8:
            is_clock = found[1].str.fullmatch(_CLOCK, na=False)
            if not is_clock.any() or (found[0].str.contains(":", na=False).any() and found[1].nunique() > 3):
                return text.str.extract(pattern)[0].fillna(text)
    return text


def from_digits(values: pd.Series, name: str) -> pd.Series | None:
    """Numbers from 2020 to 20200131235959 as dates, if every one is."""
    low, high = values.min(), values.max()
    if not low >= 1 or (values.dropna() % 1).any():
        return _year_dot_count(values) if 1500 <= low <= high <= 2200 else None
    if high <= 9999 and high > 999 and re.search(r"(?i)year|yr", name):
        return _spelt(values, "%Y")
    digits = len(f"{high:.0f}")
    if not 1500 <= low // 10 ** (digits - 4) <= high // 10 ** (digits - 4) <= 2200:
        return None
    if digits == 6 and (re.search("(?i)week|wk", name) or (values % 100).max() > 13):  # a year's mean may be month 13
        return in_years(values // 100, values % 100, "week")
    if digits == 10 and (days := _spelt(values // 100, "%Y%m%d")) is not None and (values % 100).max() <= 24:
        return days + pd.to_timedelta(values % 100, unit="h")
    layout = {4: "%Y", 6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}.get(digits)
    return _spelt(values, layout) if layout else None


def _year_dot_count(values: pd.Series) -> pd.Series | None:
    """2020.01 to 2020.12, or 2020.1 to 2020.4. A share of a year would be 0 at times, or go past a half."""
    counts = (values % 1 * 100).round(4)
    if (counts.dropna() % 1).any() or counts.nunique() < 3 or counts.max() > 53:
        return None
    return in_years(values // 1, counts if (counts.dropna() % 10).any() else counts / 10)


def in_years(years: pd.Series, counts: pd.Series, unit: str | None = None) -> pd.Series | None:
    """The start of each year's half, quarter, month, ISO week or day, if every one is. Their range tells which."""
    most = counts.max()
    unit = unit or {2: "half", 4: "quarter", 52: "week", 53: "week"}.get(most) or ("day" if most > 53 else "month")
    if not 1 <= counts.min() <= most <= _PER_YEAR[unit] or (counts.dropna() % 1).any():
        return None
    if unit == "week":
        mondays = _spelt(years * 1000 + counts * 10 + 1, "%G%V%u")
        return mondays if mondays is not None and mondays.dt.isocalendar()["week"].eq(counts).all() else None
    if unit == "day":
        return _spelt(years * 1000 + counts, "%Y%j")
    return _spelt(years * 100 + (counts - 1) * 12 / _PER_YEAR[unit] + 1, "%Y%m")


def _spelt(values: pd.Series, layout: str) -> pd.Series | None:
    dates = pd.to_datetime(values.astype("Int64").astype("str").str.zfill(4), format=layout, errors="coerce")
    return dates.dt.as_unit("us") if dates.count() == values.count() else None


def recognise(text: pd.Series, day_first: bool | None, notes: list[str], usual: bool | None = None) -> pd.Series:
    """Each cell by the first rule that reads it, so that a column may mix spellings."""
    dates = parse_as(text.where(text.str.match(r"\d{4}\D")), "ISO8601")
    rest = text[dates.isna()].str.replace(r"([ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3", regex=True)
    end_of_day = rest.str.contains(r"[ T]24:00")
    rest = rest.str.replace(r"([ T])24:00", r"\g<1>00:00", regex=True)
    numeric = rest.str.fullmatch(NUMERIC_DATE)
    found = [_day_or_month_first(rest[numeric], day_first, notes, usual)] if numeric.any() else []
    rest = rest[~numeric].str.replace(r"(?i)^(\d{4})\W?w\W?(\d\d?)$", r"\1-W\2-1", regex=True)
    for layout in (*_LAYOUTS, "mixed"):
        if layout == "mixed":  # dateutil fills in whatever a cell leaves out, so it must have its year
            rest = rest[rest.str.contains(r"\d{4}")].str.replace(
                r"(?i)^(q\d)\W?(\d{4})$|^(\d{4})\W(q\d)$", r"\2\1\3\4", regex=True
            )
        read = parse_as(rest, layout).dropna()
        stays = layout in _MONTHS and (read.drop_duplicates().dt.month.diff() == 0).mean() > 0.5
        if stays and (read.dt.month.nunique() > 1 or layout == "%y-%b"):
            continue  # the number moves faster than the month, so it is a day, and there is no year
        found.append(_in_the_past(read, notes) if "%y" in layout and len(read) else read)
        rest = rest.drop(read.index)
    others = pd.concat(found)
    return dates.fillna(others + pd.to_timedelta(end_of_day[others.index].astype(int), unit="D"))


def _day_or_month_first(text: pd.Series, day_first: bool | None, notes: list[str], usual: bool | None) -> pd.Series:
    parts = text.str.extract(f"^{NUMERIC_DATE}$")
    short = parts[2].str.len() == 2
    clock = parts[3].fillna("").replace("", "0:00")
    spelt = clock.unique()
    offsets = parse_as("2000-01-01 " + pd.Series(spelt, spelt, dtype="str"), "mixed") - pd.Timestamp("2000-01-01")
    year = parts[2].mask(short, "20" + parts[2])
    readings = {
        order: parse_as(year + "-" + parts[int(order)] + "-" + parts[1 - order], "%Y-%m-%d") + clock.map(offsets)
        for order in ([usual is not False, usual is False] if day_first is None else [day_first])
    }
    whole = [dates for dates in readings.values() if dates.notna().all()]
    if usual is None and len(whole) == 2 and (differ := whole[0] != whole[1]).any():
        row = differ.idxmax()
        raise InputError(
            f'row {row}: "{text[row]}" could have its day or its month first. Set data.day_first to true or false.'
        )
    dates = max(readings.values(), key=lambda dates: dates.count())
    return dates.mask(short, _in_the_past(dates, notes)) if short.any() else dates


def _in_the_past(dates: pd.Series, notes: list[str]) -> pd.Series:
    """A year of two digits is at most ten years ahead."""
    dates = dates.mask(dates.dt.year > pd.Timestamp.now().year + 10, dates - pd.DateOffset(years=100))
    notes.append(
        f"Read two-digit years as {dates.dt.year.min():.0f} to {dates.dt.year.max():.0f}. If not, set data.time_format."
    )
    return dates
