"""Times that keep opening hours, or skip some days of each week.

A slot is a time of the week that has a row, in seconds from Monday's midnight. Times are seconds from 1970.
"""

import calendar

import numpy as np
import pandas as pd

_DAY, _WEEK = 86_400, 7 * 86_400
_MONDAY = 4 * _DAY  # the first of 1970
_MAX_SLOTS = 7 * 24 * 60


def find_slots(times: np.ndarray, step: float, rare: float) -> tuple[float, ...]:
    """Empty unless a tenth of the week is closed, which rows that are missing by chance do not bring about.

    A time with under that `rare` share of the usual rows is closed too.
    """
    counts, span = pd.Series((times - _MONDAY) % _WEEK).value_counts(), np.ptp(times)
    slots = np.sort(counts.index[counts >= rare * counts.quantile(0.75)])
    if len(slots) > _MAX_SLOTS or span < 2 * _DAY:
        return ()
    if span < 2 * _WEEK:  # too short to show each day twice, so all are taken to be alike
        clock, weeks = np.unique(slots % _DAY), pd.unique((times - _MONDAY) // _WEEK)
        shuts_at_night = len(clock) <= 0.9 * _DAY / step
        workdays = slots.max() < 5 * _DAY and (len(weeks) > 1 or (shuts_at_night and span >= 4 * _DAY))
        slots = (_DAY * np.arange(5 if workdays else 7)[:, None] + clock).ravel()
    return tuple(slots.tolist()) if len(slots) <= 0.9 * _WEEK / step else ()


def places(times: np.ndarray, slots: tuple[float, ...]) -> np.ndarray:
    """The number of each time's slot, counted on through the weeks. A time between two is half way."""
    weeks, within = np.divmod(times - _MONDAY, _WEEK)
    return weeks * len(slots) + (np.searchsorted(slots, within) + np.searchsorted(slots, within, "right") - 1) / 2


def times_at(numbers: np.ndarray, slots: tuple[float, ...]) -> np.ndarray:
    weeks, within = np.divmod(numbers.astype(int), len(slots))
    return _MONDAY + weeks * _WEEK + np.array(slots)[within]


def season(slots: tuple[float, ...]) -> int:
    """The slots of a day if all open days have the same several, else those of a week."""
    counts = np.unique(np.array(slots) // _DAY, return_counts=True)[1]
    return int(counts[0]) if counts.min() == counts.max() > 1 else len(slots)


def describe(slots: tuple[float, ...]) -> str:
    days, clock = np.divmod(np.array(slots, int), _DAY)
    names = [calendar.day_abbr[day] for day in np.unique(days)]
    opens, closes = (f"{seconds // 3600:02}:{seconds // 60 % 60:02}" for seconds in (clock.min(), clock.max()))
    hours = f"from {opens} to {closes} " if opens != closes else ""
    return f"{hours}on {'all days' if len(names) == 7 else ' '.join(names)}"
