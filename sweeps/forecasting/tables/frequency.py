"""How a table's times are spaced."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, override

import numpy as np
import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.tables import timetable
from sweeps.forecasting.tables.reading import SMALL
from sweeps.forecasting.tables.zones import from_clock, on_clock

DAY = 86_400.0
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
MONTH = YEAR / 12
JITTER = 0.1  # of a step; it also covers months of different lengths, and days of 23 or 25 hours


def as_numbers(times: np.ndarray) -> np.ndarray:
    """Seconds, for dates."""
    return times.astype("datetime64[us]").astype("int64") / 1e6 if times.dtype.kind == "M" else times


@dataclass(frozen=True)
class Frequency:
    kind: Literal["fixed", "months", "business", "timetable", "irregular"]
    step: float  # seconds, for dates; where times are irregular, the typical gap
    dated: bool
    zone: str | None = None  # on whose clock the steps are even
    weekday: Literal["first", "last"] | None = None  # of each month
    slots: tuple[float, ...] = ()  # of a timetable
    next_gap: float | None = None  # for irregular times, whose `step` a sweep takes from its training rows alone

    @property
    def even(self) -> bool:
        return self.kind != "irregular"

    def gaps(self, times: np.ndarray) -> np.ndarray:
        """From each time to the next, in steps."""
        times = on_clock(times, self.zone)
        if self.kind == "timetable":
            return np.diff(timetable.places(as_numbers(times), self.slots))
        if self.weekday:
            return np.diff(times.astype("datetime64[M]").astype(int)) / round(self.step / MONTH)
        if self.kind == "business":
            days = (times + np.timedelta64(12, "h") - (times[0] - times[0].astype("datetime64[D]"))).astype(
                "datetime64[D]"
            )
            return np.busday_count(days[:-1], days[1:]).astype(float)
        return np.diff(as_numbers(times)) / self.step

    def strays(self, times: np.ndarray, same_series: np.ndarray, share: float = SMALL) -> np.ndarray | None:
        """The rows that are off this grid. None if, besides each series' last, they are more than that share."""
        series, last = np.append(0, ~same_series).cumsum(), np.append(~same_series, True)
        found = self._off_grid(times, series, last) if self.dated else np.zeros(len(times), bool)
        few = (found & ~last).mean() <= share and found.mean() <= 4 * SMALL
        few = few and (np.bincount(series, found) <= 1 + 2 * SMALL * np.bincount(series)).all()
        return found if few and _whole(self.gaps(times[~found])[np.diff(series[~found]) == 0]) else None

    def _off_grid(self, times: np.ndarray, series: np.ndarray, last: np.ndarray) -> np.ndarray:
        local = on_clock(times, self.zone)
        if self.kind == "business":
            return ~np.is_busday(local.astype("datetime64[D]"))
        if self.kind == "timetable":
            return timetable.places(as_numbers(local), self.slots) % 1 != 0
        places, same, found = np.append(0, self.gaps(times)).cumsum(), ~last[:-1], np.zeros(len(times), bool)
        if not _whole(np.diff(places)[same]):
            turns = np.exp(2j * np.pi * places)
            usual = np.bincount(series, turns.real) + 1j * np.bincount(series, turns.imag)
            found = np.abs(np.angle(turns * usual[series].conj())) > 2 * np.pi * JITTER

        def follows(back: int) -> np.ndarray:
            steps = np.maximum(1, (places - np.roll(places, back)).round()).astype(int)
            return (self.after(np.roll(times, back), steps) == times) | (np.roll(series, back) != series)

        inner = np.append(False, same) & ~last
        if self.step >= WEEK and inner.sum() >= 3 and follows(1)[inner].mean() >= 0.8:
            found |= last & ~follows(1) & ~follows(2)  # today's row, however near the next time that is
        return found

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Each time, moved on by its number of steps."""
        if not self.dated:
            return np.round(times + steps * (self.next_gap or self.step), 9)
        return from_clock(self._after(on_clock(times, self.zone), steps), self.zone)

    def _after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if self.kind in ("fixed", "irregular"):
            return times + np.round(steps * (self.next_gap or self.step) * 1e6).astype("timedelta64[us]")
        if self.kind == "timetable":
            seconds = timetable.times_at(timetable.places(as_numbers(times), self.slots) + steps, self.slots)
            return np.round(seconds * 1e6).astype("datetime64[us]")
        days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
        if self.kind == "business":
            return np.busday_offset(days, steps, roll="backward") + (times - days)
        then = months + steps * round(self.step / MONTH)
        if self.weekday:
            return _weekday_of(then, self.weekday) + (times - days)
        last_day = (then + 1).astype("datetime64[D]") - 1
        same_day = np.minimum(then.astype("datetime64[D]") + (days - months), last_day)
        return np.where((days + 1).astype("datetime64[M]") > months, last_day, same_day) + (times - days)

    @property
    def season(self) -> int | None:
        """Steps in the shortest natural cycle: a day, a week or a year."""
        if self.kind == "business":
            return 5
        if self.kind == "timetable":
            return timetable.season(self.slots)
        for cycle in (DAY, WEEK, YEAR) if self.dated and self.even else ():
            if cycle / self.step > 1.5:
                return round(cycle / self.step)
        return None

    @override
    def __str__(self) -> str:
        if self.kind == "business":
            return "every weekday"
        if self.kind == "timetable":
            every = replace(self, kind="fixed", step=min(self.step, DAY))
            return f"{every}, {timetable.describe(self.slots)}"
        length = f"{self.step:g}"
        if self.dated:
            units = {"year": YEAR, "month": MONTH} if self.kind == "months" else {}
            units |= {"week": WEEK, "day": DAY, "hour": 3600, "minute": 60}
            fitting = (
                pair for pair in units.items() if abs(self.step / pair[1] - max(1, round(self.step / pair[1]))) < 1e-6
            )
            unit, size = next(fitting, ("second", 1))
            length = unit if self.step == size else f"{self.step / size:g} {unit}s"
        length += f", on the month's {self.weekday} weekday" if self.weekday else ""
        return f"every {length}" if self.even else f"irregular, typically every {length}"


def _whole(steps: np.ndarray) -> bool:
    return bool((np.abs(steps - np.maximum(1, steps.round())) <= JITTER).all())


def find_frequency(
    times: np.ndarray, same_series: np.ndarray, zone: str | None = None, absent: str | None = None
) -> Frequency:
    """The grid that explains nearly all the times. `same_series[i]` says that rows i and i + 1 belong together.

    At least half of its steps must have a row, unless the user has said what an `absent` one means.
    """
    dated, sparse = times.dtype.kind == "M", absent in ("zero", "missing")
    if not len(gaps := np.diff(as_numbers(times))[same_series]):
        return Frequency("fixed", 1.0, dated)
    for candidate in _grids(times, same_series, zone, absent) if absent != "irregular" else ():
        if (strays := candidate.strays(times, same_series, 0 if absent == "zero" else SMALL)) is not None:
            steps = candidate.gaps(times[~strays])[np.diff(np.append(0, ~same_series).cumsum()[~strays]) == 0]
            by_chance = sparse and candidate.kind in ("business", "timetable") and len(times) < 50
            if (sparse and not by_chance) or steps.sum() <= (1.25 if candidate.slots else 2) * len(steps):
                return candidate
    if sparse:
        raise InputError(f"data.absent is {absent}, but the times lie on no grid. Round them, or set it to irregular.")
    typical = float(np.quantile(gaps, 0.5, method="lower"))
    return Frequency("irregular", typical, dated, next_gap=typical)


def _grids(times: np.ndarray, same_series: np.ndarray, zone: str | None, absent: str | None) -> Iterator[Frequency]:
    """Likeliest first. A series' last row has no say, if there are enough others."""
    dated, inner = times.dtype.kind == "M", same_series & np.append(same_series[1:], False)
    inner = inner if dated and inner.sum() >= 4 else same_series
    gaps = np.diff(as_numbers(times))[inner]
    short = gaps[gaps < np.quantile(gaps, 0.1, method="lower") * (1 + 2 * JITTER)]
    step = float(f"{np.median(short):.{3 if np.ptp(short) > 1e-3 * short[0] and not dated else 9}g}")
    steps = [round(step) if dated and step > 5 else round(step, 6) if dated else step]
    if absent:  # then no two rows need be a step apart
        exact = np.diff(as_numbers(on_clock(times, zone)))[same_series].round().astype(int)
        steps += [MONTH] * (dated and step > MONTH) + [max(1, np.gcd.reduce(exact))]
    for step in steps:
        if dated and step >= 60:
            telling = times[np.append(inner, False) | np.append(False, inner)] if inner.mean() > 0.7 else times
            yield from _by_the_calendar(telling, step, bool(np.ptp(short)), zone, 0 if absent == "zero" else SMALL)
        yield Frequency("fixed", float(step), dated)


def _by_the_calendar(
    times: np.ndarray, step: float, uneven: bool, zone: str | None, stray: float
) -> Iterator[Frequency]:
    """What the times may follow other than a fixed step, but for a `stray` share."""
    local = on_clock(times, zone)
    if zone and len(pd.unique(as_numbers(local) % DAY)) > len(pd.unique(as_numbers(times) % DAY)):
        zone, local = None, times  # they keep to UTC
    days = local.astype("datetime64[D]")
    on_weekdays = np.is_busday(days).mean() >= 1 - stray
    if step >= 28 * DAY and (uneven or step % WEEK):
        months = Frequency("months", max(1, round(step / MONTH)) * MONTH, True, zone)
        yield from (replace(months, weekday=end) for end in ("first", "last") if on_weekdays and _on_weekday(days, end))
        yield months
    if step == DAY and len(days) >= 10 and on_weekdays:
        yield Frequency("business", DAY, True, zone)
    if step < WEEK and (slots := timetable.find_slots(as_numbers(local), step, rare=4 * stray)):
        yield Frequency("timetable", float(step), True, zone, slots=slots)
    if zone and step % DAY == 0:
        yield Frequency("fixed", float(step), True, zone)


def _weekday_of(months: np.ndarray, which: str, weekmask: str = "1111100") -> np.ndarray:
    if which == "first":
        return np.busday_offset(months.astype("datetime64[D]"), 0, "forward", weekmask)
    return np.busday_offset((months + 1).astype("datetime64[D]") - 1, 0, "backward", weekmask)


def _on_weekday(days: np.ndarray, which: str) -> bool:
    """A holiday may move some by a few days. One at least must have been moved off a weekend."""
    months = days.astype("datetime64[M]")
    off = np.abs((days - _weekday_of(months, which)).astype(int))
    return bool(off.max() <= 4 and (off == 0).mean() >= 0.6 and (days != _weekday_of(months, which, "1111111")).any())
