"""Between UTC, in which a table's times are kept, and the clock that they were written by."""

import zoneinfo
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweeps.errors import InputError

_DAY, _HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)


@dataclass(frozen=True)
class Periods:
    """For times that were a date and a number within that day."""

    days: pd.Series
    length: pd.Timedelta


def on_clock(times: np.ndarray, zone: str | None) -> np.ndarray:
    return pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy() if zone else times


def from_clock(
    local: np.ndarray, zone: str | None, earlier: np.ndarray | None = None, skipped: str = "shift_forward"
) -> np.ndarray:
    """`earlier` says which is meant of a time that comes twice; `skipped`, what becomes of one that never does."""
    if not zone:
        return local
    try:
        earlier = np.ones(len(local), bool) if earlier is None else earlier
        zoned = pd.DatetimeIndex(local).tz_localize(zone, ambiguous=earlier, nonexistent=skipped)
    except (KeyError, ValueError):
        raise InputError(f'data.timezone: "{zone}" is unknown. Name a zone like Europe/Paris.') from None
    return zoned.tz_convert(None).as_unit("us").to_numpy()


def zone_with(times: pd.Series, offsets: pd.Series) -> str:
    """A zone whose clocks change when these offsets do. Failing that, the latest offset."""
    known = pd.Series(offsets.to_numpy(), pd.DatetimeIndex(times, tz="UTC")).sort_index()
    if known.nunique() > 1:
        edges = known[(known != known.shift(1)) | (known != known.shift(-1))].head(400)
        for name in sorted(zoneinfo.available_timezones()):
            zone = zoneinfo.ZoneInfo(name)
            if all(moment.astimezone(zone).utcoffset() == offset for moment, offset in edges.items()):
                return name
    minutes = round(known.iloc[-1].total_seconds() / 60)
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def to_utc(keys: pd.DataFrame, zone: str, periods: Periods | None, empty: pd.Series) -> pd.Series:
    """Each row's `time`, but for `empty` rows that stand for a time which the clocks skip.

    An hour that comes twice in a `series` is told apart by the order of its rows.
    """
    times = keys.groupby("series", observed=True)["time"]
    newest_first = times.transform("first") > times.transform("last")
    keys = pd.concat([keys[~newest_first], keys[newest_first][::-1]])
    if periods:
        return _from_midnight(keys.assign(day=periods.days), zone, periods.length, empty[keys.index])
    utc = pd.Series(from_clock(keys["time"].to_numpy(), zone, ~keys.duplicated().to_numpy(), "NaT"), keys.index)
    if (impossible := utc.isna() & ~empty[keys.index]).any():
        row = impossible.idxmax()
        raise InputError(
            f"row {row}: the clocks of {zone} skip {keys['time'][row]}. Correct the row, or data.timezone."
        )
    return utc.dropna()


def _from_midnight(keys: pd.DataFrame, zone: str, period: pd.Timedelta, empty: pd.Series) -> pd.Series:
    """Publishers number the day on which the clocks change in several ways. All of them keep its periods in order."""
    into = keys["time"] - keys["day"]
    midnight, end = (from_clock((keys["day"] + days * _DAY).to_numpy(), zone) for days in (0, 1))
    keys = keys.assign(into=into, midnight=midnight, periods=(end - midnight) / period)
    surplus = keys.groupby(["series", "day"], observed=True)["into"].transform("size") > keys["periods"]
    keys = keys[~(surplus & empty)]
    days, first = keys.groupby(["series", "day"], observed=True)["into"], into.min()
    whole = (days.transform("size") == keys["periods"]) & (keys["periods"] * period != _DAY)
    by_clock = (days.transform("max") == first + _DAY - period) | (period == _HOUR != first)
    utc = (keys["midnight"] + keys["into"]).mask(
        by_clock, from_clock(keys["time"].to_numpy(), zone, ~keys.duplicated(["series", "time"]).to_numpy())
    )
    return utc.mask(whole, keys["midnight"] + first + (days.rank(method="first") - 1) * period).dt.as_unit("us")
