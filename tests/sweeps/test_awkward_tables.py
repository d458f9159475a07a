"""Layouts that publishers use. Each table is written from known times, which the reading must give back."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps.forecasting.tables.reading import Reading
from sweeps.forecasting.tables.table import read_table
from tests.sweeping import SMALL_LSTM, inspect, launch, readings_of

pytestmark = pytest.mark.slow


def csv(**columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame(columns | {"x": np.arange(rows) + 0.5}).to_csv(index=False)


def utc(times):
    return list(pd.to_datetime(list(times), utc=True))


def numbered(times, name, first=1):
    """Counted from local midnight."""
    days = times.strftime("%Y-%m-%d")
    return csv(Date=days, **{name: pd.Series(days).groupby(days).cumcount() + first})


def spelt(layout, name="date"):
    return lambda times: csv(**{name: times.strftime(layout)})


def newest_first(write):
    def turned(times):
        header, *rows = write(times).splitlines()
        return "\n".join([header, *rows[::-1]])

    return turned


def ranges(layout, between):
    return lambda times: csv(when=times.strftime(layout) + between + times.shift(1).strftime(layout))


def hours(start, step="h", zone=None):
    return pd.date_range(start, periods=200, freq=step, tz=zone)


def opening(days, clock, zone=None):
    return pd.DatetimeIndex([f"{day:%F} {time}" for day in days for time in clock]).tz_localize(zone)


def with_offsets(times):
    return csv(date=times.map(pd.Timestamp.isoformat))


WEEKS, WEEKDAYS = pd.date_range("2019-10-07", periods=90, freq="7D"), pd.bdate_range("2022-01-03", periods=93)
MONTH_ENDS = pd.date_range("2016-01-01", "2023-12-31", freq="BME")
NINE_TO_FOUR = [f"{hour}:00" for hour in range(9, 17)]
# The times, of which the last three are held back; how they are written; and the zone that the user names.
KINDS = {
    "half-hour periods": (hours("2024-02-27", "30min"), lambda times: numbered(times, "Period")),
    "quarter-hour periods": (hours("2024-02-27", "15min"), lambda times: numbered(times, "Interval")),
    "periods from 0": (hours("2024-02-27", "30min"), lambda times: numbered(times, "slot", 0)),
    "46 periods": (hours("2024-03-29", "30min", "Europe/London"), lambda t: numbered(t, "Period"), "Europe/London"),
    "50 periods, newest first": (
        hours("2024-10-25", "30min", "Europe/London"),
        newest_first(lambda times: numbered(times, "Settlement Period")),
        "Europe/London",
    ),
    "an hour 25": (
        hours("2023-11-02 01:00", zone="America/New_York"),
        lambda times: numbered(times - pd.Timedelta("1h"), "Hour Ending"),
        "America/New_York",
    ),
    **{
        f"hours that end by the clock in {month}": (
            hours(f"{start} 01:00", zone="America/Chicago"),
            lambda t: csv(Date=t.shift(-1).strftime("%F"), HE=t.shift(-1).hour + 1),
            "America/Chicago",
        )
        for month, start in (("March", "2024-03-07"), ("November", "2024-11-01"))
    },
    "hours from 0, to the middle of a short day": (
        pd.date_range(end="2024-03-31 12:00", periods=200, freq="h", tz="Europe/Paris"),
        lambda times: csv(date=times.strftime("%F"), hour=times.hour),
        "Europe/Paris",
    ),
    "a compact date and HHMM": (
        hours("2024-01-01", "30min"),
        lambda times: csv(YYYYMMDD=times.strftime("%Y%m%d"), HHMM=times.strftime("%H%M")),
    ),
    "year, month, day and period": (
        hours("2024-02-27", "30min"),
        lambda t: csv(year=t.year, month=t.month, day=t.day, period=2 * t.hour + t.minute // 30 + 1),
    ),
    "YYYYMMDDHH": (hours("2009-12-28"), spelt("%Y%m%d%H", "MESS_DATUM")),
    "YYYYMMDDHHMM": (hours("2009-12-31", "10min"), spelt("%Y%m%d%H%M")),
    "Unix seconds": (hours("2009-12-28", zone="UTC"), lambda t: csv(created=t.map(pd.Timestamp.timestamp).astype(int))),
    "a spreadsheet's days, named time": (
        hours("2023-09-04"),
        lambda times: csv(time=(times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)),
    ),
    "YYYYMMDD with thousands separators": (WEEKDAYS, lambda t: csv(Tag=[f"{int(n):,}" for n in t.strftime("%Y%m%d")])),
    "YYYYWW": (WEEKS, spelt("%G%V", "yearweek")),
    "YYYYWW with no name": (WEEKS, spelt("%G%V", "KW")),
    "2020 W05": (WEEKS, spelt("%G W%V")),
    "2020W05": (WEEKS, spelt("%GW%V")),
    "year and week": (WEEKS, lambda times: csv(year=times.strftime("%G"), week=times.strftime("%V"))),
    "2020M05": (pd.date_range("2011-01-01", periods=90, freq="MS"), spelt("%YM%m")),
    "value_date, newest first": (WEEKDAYS, newest_first(spelt("%Y%m%d", "value_date"))),
    "Jahr, newest first": (pd.date_range("1931", periods=90, freq="YS"), newest_first(spelt("%Y", "Jahr"))),
    "mois, newest first": (pd.date_range("2011", periods=90, freq="MS"), newest_first(spelt("%Y%m", "mois"))),
    "ranges": (hours("2021-01-09"), ranges("%d.%m.%Y %H:%M", " - ")),
    "ranges of days": (WEEKS, ranges("%Y-%m-%d", "/")),
    "ranges of years": (pd.date_range("1931", periods=90, freq="YS"), ranges("%Y", "-")),
    "a date and a range of hours": (
        hours("2021-01-09"),
        lambda t: csv(date=t.strftime("%F"), time=t.strftime("%H:%M-") + t.shift(1).strftime("%H:%M")),
    ),
    "ranges as the clocks go back": (
        hours("2021-10-28", zone="Europe/Paris"),
        ranges("%d.%m.%Y %H:%M", " - "),
        "Europe/Paris",
    ),
    "weekdays in Tokyo": (WEEKDAYS.tz_localize("Asia/Tokyo"), with_offsets),
    "weekdays in Tokyo, written in UTC": (
        WEEKDAYS.tz_localize("Asia/Tokyo"),
        lambda t: with_offsets(t.tz_convert("UTC")),
    ),
    "weekdays in Sydney": (WEEKDAYS.tz_localize("Australia/Sydney"), with_offsets),
    "days up to a clock change": (
        pd.date_range(end="2024-04-02", periods=90, tz="Europe/Berlin"),
        spelt("%F"),
        "Europe/Berlin",
    ),
    "Sunday to Thursday": (WEEKDAYS - pd.Timedelta("1D"), spelt("%F")),
    "hours that happen to run from Monday to Friday": (hours("2024-01-01")[:123], spelt("%F %R")),
    "business hours": (opening(WEEKDAYS[:16], NINE_TO_FOUR)[:-5], spelt("%F %R")),
    "one week of half-hours with a lunch break": (
        opening(WEEKDAYS[:6], [f"{h}:{m}" for h in (8, 9, 10, 11, 13, 14, 15, 16) for m in ("00", "30")])[:-13],
        spelt("%F %R"),
    ),
    "a market's hours over a holiday and a clock change": (
        opening(WEEKDAYS[30:61].delete(5), NINE_TO_FOUR, "America/New_York")[:-5],
        with_offsets,
    ),
    "last weekdays": (MONTH_ENDS, spelt("%F")),
    "last weekdays, but for a holiday": (MONTH_ENDS.where(MONTH_ENDS != "2018-03-30", "2018-03-29"), spelt("%F")),
    "first weekdays of quarters": (pd.date_range("2002-01-01", "2023-12-31", freq="BQS"), spelt("%F")),
}


def written(kind, file):
    times, write, *zone = KINDS[kind]
    return file(write(times[:-3])), utc(times), {"timezone": zone[0]} if zone else {}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_time_is_read_and_goes_on_as_it_really_did(file, kind):
    path, times, reading = written(kind, file)
    table = read_table(path, Reading(**reading))
    assert (utc(table.times), table.columns["x"].tolist()) == (times[:-3], list(np.arange(len(times) - 3) + 0.5))
    assert utc(inspect(path, *(f"--set=data.{key}={value}" for key, value in reading.items()))["next"]) == times[-3:]


def forecast_times(path, out, **data):
    data |= {"path": str(path), "lookback": 4, "horizon": 3, "split": {}}
    sweep = launch(out, {"lstm": SMALL_LSTM}, data=data, train={"epochs": 1, "steps_per_epoch": 1})
    return list(sweep.predict()["time"][:3])


@pytest.mark.parametrize(
    "kind",
    [
        "an hour 25",
        "YYYYWW",
        "weekdays in Sydney",
        "a market's hours over a holiday and a clock change",
        "last weekdays",
    ],
)
def test_predict_writes_the_real_next_times(file, tmp_path, kind):
    path, times, reading = written(kind, file)
    assert utc(forecast_times(path, tmp_path / "sweep", **reading)) == times[-3:]


def test_predict_and_inspect_agree_on_irregular_times(file, tmp_path):
    path = file(csv(t=np.cumsum(np.random.default_rng(0).exponential(np.linspace(1, 9, 120))).round(3)))
    assert forecast_times(path, tmp_path / "sweep") == inspect(path)["next"]


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(["h", "D", "30min"]), st.floats(0, 0.2))
def test_rows_that_are_missing_at_random_make_no_timetable(seed, step, share):
    times = pd.date_range("2024-01-01", periods=800, freq=step)
    kept = times[np.random.default_rng(seed).random(len(times)) >= share]
    assert read_table(pd.DataFrame({"t": kept, "x": 1.5}), Reading()).frequency.kind == "fixed"


def test_a_row_for_an_hour_that_the_clocks_skip_is_left_out_only_if_it_is_empty(file):
    rows = "t,x\n2021-03-28 01:00,1\n2021-03-28 02:00,{}\n2021-03-28 03:00,2\n"
    found = inspect(file(rows.format("")), "--set", "data.timezone=Europe/Paris")
    assert (found["rows"], found["frequency"], "row 3" in found["notes"][0]) == (2, "every hour", True)
    assert "row 3" in inspect(file(rows.format(7)), "--set", "data.timezone=Europe/Paris")


def test_an_hour_25_with_no_zone_asks_for_one(file):
    assert "data.timezone" in inspect(written("an hour 25", file)[0])


DAYS = pd.date_range("2023-01-01", periods=40).strftime("%F")


@pytest.mark.parametrize(
    "other",
    [
        ["600519.SH"] * 40,
        [f"{2330 + n}-A{n}" for n in range(40)],
        ["Marketing 2021"] * 40,
        np.random.default_rng(0).integers(1900, 2100, 40),
        np.cumsum(np.random.default_rng(0).integers(10**6, 10**7, 40)) + 10**9,
    ],
    ids=["ticker", "part number", "campaign", "height", "population"],
)
def test_a_column_that_only_looks_like_a_time_is_not_taken_for_it(file, other):
    assert inspect(file(csv(code=other, date=DAYS)))["time"] == ["date"]
    assert inspect(file(csv(code=other)))["time"] == []


def test_years_with_decimals_are_sorted_and_a_named_date_goes_before_a_steady_count(file):
    assert inspect(file(csv(Zeit=(2020 - np.arange(60) / 12).round(3))))["last"] == 2020
    assert inspect(file(csv(volume=1600 + np.arange(40), trade_date=DAYS.str.replace("-", ""))))["time"] == [
        "trade_date"
    ]


def test_hours_worked_are_not_the_time_of_day(file):
    table = csv(date=DAYS.repeat(2), who=["a", "b"] * 40, hour=[7, 8] * 40)
    assert inspect(file(table), "--id", "who")["time"] == ["date"]


@pytest.mark.parametrize("name", ["CO₂", "Δp", "Größe", "温度"])
def test_utf_8_is_utf_8_at_any_length(file, name):
    for rows in range(3, 40, 3):
        assert list(read_table(file(csv(date=DAYS[:rows]).replace("x", name)), Reading()).columns) == [name]


def test_another_encoding_is_named_or_asked_for(file):
    path = file(csv(date=DAYS).replace("x", "温度").encode("gbk"))
    assert list(inspect(path, "--set", "data.encoding=GBK")["columns"]) == ["温度"]
    assert "data.encoding" in str(inspect(path))
    assert "not utf-8" in inspect(path, "--set", "data.encoding=utf-8")
    assert "data.encoding" in inspect(path, "--set", "data.encoding=klingon")


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ("t;x\n01.02.2020;1\n01.03.2020;2\n", "time_format=%d.%m.%Y"),
        ("t|x\n2020-02-01|1\n2020-03-01|2\n", "delimiter=|"),
    ],
)
def test_a_setting_that_is_no_yaml_is_text(file, text, setting):
    found = inspect(file(text), "--set", f"data.{setting}", "--set", "data.decimal=,")
    assert found["last"] == "2020-03-01T00:00:00"


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


PLAIN = pd.DataFrame({"date": DAYS[:4], "site": ["New York", "Rome"] * 2, "a": [1.5, np.nan, -30.25, 4], "b": 7.0})
RECORDS = PLAIN.to_json(orient="records")
CONTAINERS = {
    "lined up": PLAIN.to_string(index=False, na_rep=""),
    "lined up, with a title and a footer": "Rain in two cities\n\n" + PLAIN.to_string(index=False) + "\nSource: us\n",
    "single blanks": PLAIN.to_csv(index=False, sep=" ", na_rep="NA"),
    "blanks and decimal commas": PLAIN.to_csv(index=False, sep=" ", na_rep="NA", decimal=","),
    "a zip": zipped({"README.txt": "Rain", "rain/rain.csv": PLAIN.to_csv(index=False), "__MACOSX/._rain.csv": "?"}),
    "JSON records": RECORDS,
    "JSON lines": PLAIN.to_json(orient="records", lines=True),
    "JSON records under a key": f'{{"count": 4, "observations": {RECORDS}}}',
    "JSON columns": json.dumps(PLAIN.to_dict("list")),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_table_is_the_same_in_any_container(file, name):
    table = read_table(file(CONTAINERS[name]), Reading())
    assert utc(table.times) == utc(PLAIN["date"])
    pd.testing.assert_frame_equal(pd.DataFrame(table.columns), PLAIN.drop(columns="date"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"a.csv": "x\n1", "b.csv": "x\n2"}), '"a.csv"'),
        (zipped({"a.csv": "x\n1"})[:-9], "zip"),
        ('{"a": {"b": 1}}', "JSON"),
        (RECORDS[:-9], "JSON"),
        ("# a comment\n@relation r\n@attribute series_name string\n@data\nT1:1,2,3\n", ".tsf"),
        ("<!DOCTYPE html>\n<html><body>404, 1</body></html>", "HTML"),
    ],
    ids=["two tables", "half a zip", "nested", "half of JSON", "tsf", "a web page"],
)
def test_what_is_no_single_table_is_named(file, content, cause):
    assert cause in inspect(file(content))


def test_one_of_several_ids_may_be_empty(file):
    table = csv(date=DAYS[:2].repeat(2), province=["", "Ontario"] * 2, country=["France", "Canada"] * 2)
    assert inspect(file(table), "--id", "province", "--id", "country")["series"] == 2


def wide(labels, **ids):
    cells = pd.DataFrame(np.arange(2 * len(labels)).reshape(2, -1) + 0.5, columns=labels)
    cells.iloc[1, -2:] = np.nan
    return pd.concat([pd.DataFrame(ids), cells], axis=1).to_csv(index=False)


MONTHS, YEARS = (pd.date_range("1990", periods=14, freq=step) for step in ("MS", "YS"))


@pytest.mark.parametrize(
    ("labels", "times", "ids"),
    [
        (pd.to_datetime(DAYS).strftime("%-m/%-d/%y"), pd.to_datetime(DAYS), "name"),
        (MONTHS.strftime("%Y-%m"), MONTHS, None),
        (YEARS.year, YEARS, None),
        (YEARS.strftime("Y%Y"), YEARS, "name"),
        ([f"d_{n}" for n in range(1, 31)], np.arange(1, 31), "name"),
        ([f"V{n}" for n in range(2, 2502)], np.arange(1, 2501), "name"),
    ],
    ids=["dates", "months", "years", "prefixed years", "numbered days", "more than a table may have"],
)
def test_a_column_for_each_time_makes_a_panel(file, labels, times, ids):
    total = "Total," + ",9" * len(labels)
    table = read_table(file("A title\n\n" + wide(labels, name=["a", "b"], lat=[1.5, 2.5]) + total), Reading(id=ids))
    assert (table.ids, list(table.columns), "wide" in table.notes[0]) == (["a", "b"], ["value"], True)
    np.testing.assert_array_equal(table.times, np.concatenate([times, times[:-2]]))
    np.testing.assert_array_equal(table.columns["value"], np.arange(2 * len(labels) - 2) + 0.5)


def test_a_wide_table_is_swept_and_forecast_from_either_form(file, tmp_path):
    path = file(wide(DAYS, name=["a", "b"]))
    data = {"path": str(path), "lookback": 4, "horizon": 2, "split": {}}
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, data=data, train={"epochs": 1, "steps_per_epoch": 1})
    forecast, frame = sweep.predict(), pd.read_csv(path)
    assert list(forecast["time"].dt.strftime("%m-%d")) == ["02-10", "02-11", "02-08", "02-09"]
    for same in (frame, frame.melt("name", var_name="time").dropna()):
        pd.testing.assert_frame_equal(sweep.predict(same), forecast)


def test_numbered_columns_are_steps_only_where_the_rows_are_series(file):
    sensors = [f"s{n}" for n in range(1, 22)]
    assert "wide" in inspect(file(wide(sensors, name=["a", "b"])))
    assert inspect(file(wide(sensors, name=["a", "b"])), "--set", "data.wide=false")["rows"] == 2
    assert inspect(file(wide(sensors, unit=[1, 1], cycle=[1, 2])), "--id", "unit")["rows"] == 2
    assert inspect(file(wide(sensors, date=DAYS[:2])))["rows"] == 2
    assert inspect(file(wide(MONTHS.strftime("%Y-%m"), date=DAYS[:2])), "--set", "data.header_row=1")["rows"] == 2


def test_a_wide_table_names_the_row_of_a_fault(file):
    assert "row 3" in inspect(file(wide(DAYS, name=["a", "b"]).replace("50.5", "broken")))
    assert "rows 2 and 3" in inspect(file(wide(DAYS, name=["a", "a"])), "--id", "name")


def test_published_layouts_read_as_expected(real_data):
    for wanted, found in readings_of(real_data / "awkward"):
        assert (found["rows"], found["series"]) == (wanted["rows"], wanted["series"]), wanted["file"]
        for key in {"first", "last", "next"} & set(wanted):
            assert utc(np.ravel(found[key])) == utc(np.ravel(wanted[key])), wanted["file"]
