import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.errors import InputError
from sweeps.forecasting.tables import files
from sweeps.forecasting.tables.reading import Reading
from sweeps.forecasting.tables.table import read_table
from sweeps.forecasting.views.table import summarise

DAYS = pd.date_range("2024-01-10", periods=6)
VALUES = [1234.5, -0.25, 3.0, np.nan, 1000000.0, 7.125]


def written(
    header="date,load", date="%Y-%m-%d", values=("1234.5", "-0.25", "3", "", "1000000", "7.125"), delimiter=","
):
    return (
        "\n".join(
            [
                header.replace(",", delimiter),
                *(f"{day:{date}}{delimiter}{value}" for day, value in zip(DAYS, values, strict=True)),
            ]
        )
        + "\n"
    )


CLEAN = written()
LINES = CLEAN.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def read(content, **reading):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "table", Reading(**reading))

    return read


def assert_clean(table):
    np.testing.assert_array_equal(table.times, DAYS.to_numpy())
    np.testing.assert_array_equal(table.columns[table.column("load", "target")], VALUES)


SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": written(delimiter="\t").encode("utf-16"),
    "Windows-1252 title": ("Température à Noël\n" + CLEAN).encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "newest first": "".join([LINES[0], *LINES[:0:-1]]),
    "another letter case": written("Date, LOAD "),
    "decimal commas": written(values=("1.234,5", "-0,25", "3", "", "1.000.000", "7,125"), delimiter=";"),
    "thousands": written(values=('"1,234.5"', "-.25", "3", "", '"1,000,000"', "7.125")),
    "thin spaces": written(values=("1\u202f234,5", "−0,25", "3", "", "1 000 000", "7,125"), delimiter=";"),
    "accounting": written(values=('"$1,234.50"', "($0.25)", "$3", "-", "1E+06", "7.125")),
    **{
        f"missing as {token}": CLEAN.replace("13,\n", f"13,{token}\n")
        for token in (".", "null", "NA", "#N/A", "***", "?", "inf")
    },
    "day first": written(date="%d.%m.%Y"),
    "month first": written(date="%m/%d/%Y 12:00 AM"),
    "two-digit years": written(date="%d/%m/%y"),
    "month names": written(date='"%b %d, %Y"'),
    "spreadsheet day numbers": "date,load\n" + "".join(f"{45301 + n},{v}\n" for n, v in enumerate(VALUES)),
    "full-width digits and a trailing minus": written(values=("１２３４.５", "0.25-", "3", "", "1000000", "7.125")),
    "compact": written(date="%Y%m%d"),
    "date in parts": written("Year,Month,Day,load", date="%Y,%m,%d"),
    "titles, comments and blanks": "Load report\nGenerated,2024-02-01\n\n# a, b, c\n" + CLEAN.replace("\n", "\n\n"),
    "Excel's hint": "sep=;\n" + written(delimiter=";"),
    "footer": CLEAN + "Total,1001244\n\nSource: the grid operator\n",
    "joined files": "".join([*LINES[:4], LINES[0], *LINES[4:]]),
    "empty columns": CLEAN.replace("\n", ",,\n") + ",,,\n",
    "commented header": "# " + CLEAN,
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_reads_the_same_however_it_was_saved(read, name):
    assert_clean(read(SAME[name]))


def test_parquet_excel_and_dataframes_read_the_same(read, tmp_path):
    frame = pd.DataFrame({"date": DAYS, "load": VALUES})
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for content in (
        frame.to_parquet(),
        gzip.compress(frame.set_index("date").to_parquet()),
        (tmp_path / "book.xlsx").read_bytes(),
    ):
        assert_clean(read(content))
    for source in (
        frame,
        frame.set_index("date"),
        frame.astype(str),
        frame.set_index(DAYS.to_period("D")).drop(columns="date"),
    ):
        assert_clean(read_table(source, Reading()))


AMBIGUOUS = {
    "day or month": (
        "date,x\n01/02/2024,1\n02/02/2024,2\n",
        r"row 2: .*day or its month.*data.day_first",
        {"day_first": True},
    ),
    "duplicates": (CLEAN + "2024-01-11,5\n", r"rows 3 and 8 .*same time.*data.duplicates", {"duplicates": "mean"}),
    "two headers": (CLEAN.replace("load\n", "load\nUTC,MW\n"), r"rows 1 and 2 .*data.header_row", {"header_row": 1}),
    "no header": ("".join(LINES[1:]), r"no header row.*data.header_row", {"header_row": 0}),
    "text among numbers": (
        CLEAN.replace(",3\n", ",broken\n"),
        r'row 4: .*"broken".*--missing',
        {"missing": ["broken"]},
    ),
    "text in the first row": (CLEAN.replace("1234.5", "broken"), r'row 2: .*"broken"', {"missing": ["broken"]}),
    "text in the last row": ("x,t\n1,2024-01-01\n2,2024-01-02\nbroken,2024-01-03\n", r'row 4: .*"broken"', None),
    "decimal or thousands": ("t;x\n1;1.234\n2;2.500\n", r'row 2: "1.234".*data.decimal', {"decimal": ","}),
    "two times": (
        "start,end,x\n2024-01-01,2024-01-02,1\n2024-01-02,2024-01-03,2\n",
        r"'start' or 'end'.*--time",
        {"time": ["end"]},
    ),
    "a bad time": (CLEAN.replace("01-12", "13-45"), r'row 4: "2024-13-45".*not a time', None),
    "an unquoted comma": (CLEAN.replace("1000000", "1,000"), r"row 6 has more fields", None),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_what_is_ambiguous_names_its_cause_its_row_and_the_setting_that_settles_it(read, name):
    content, message, setting = AMBIGUOUS[name]

    def use(**reading):
        table = read(content, **reading)
        return [table.column(column, "target") for column in [*table.numeric, *table.problems]]

    with pytest.raises(InputError, match=message):
        use()
    assert setting is None or use(**setting)


def test_no_row_is_dropped_without_a_note(read):
    table = read("Title\n" + CLEAN + ",9\n2024-01-15,8.875\nTotal,12\n", duplicates="mean")
    assert table.columns["load"][-1] == 8
    assert [part in " ".join(table.notes) for part in ("rows 1, 11", "the first at row 9", "1 fewer")] == [True] * 3


def test_mixed_offsets_and_a_named_zone_give_the_same_even_hours_across_a_clock_change(read):
    hours = pd.date_range("2024-10-26 22:00", periods=8, freq="h", tz="UTC")
    local = hours.tz_convert("Europe/Paris")
    with_offsets = read("t,x\n" + "".join(f"{moment.isoformat()},{n}\n" for n, moment in enumerate(local)))
    naive = "t,x\n" + "".join(f"{moment:%Y-%m-%d %H:%M},{n}\n" for n, moment in enumerate(local))
    for table in (with_offsets, read(naive, timezone="Europe/Paris")):
        np.testing.assert_array_equal(table.times, hours.tz_localize(None).to_numpy())
        assert (table.columns["x"].tolist(), str(table.frequency), table.utc) == (list(range(8)), "every hour", True)
    with pytest.raises(InputError, match=r"data\.timezone"):
        read(naive)


@pytest.mark.parametrize(
    ("times", "frequency", "gaps", "following"),
    [
        (pd.bdate_range("2024-01-01", "2024-02-02").delete(10), "every weekday", 1, "2024-02-05"),
        (pd.date_range("2023-01-31", periods=13, freq="ME"), "every month", 0, "2024-02-29"),
        pytest.param(
            *(pd.date_range("1600-01-01", periods=9, freq="QS", unit="s"), "every 3 months", 0, "1602-04-01"),
            marks=pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 2 reads no text before 1677"),
        ),
        (pd.date_range("2024-01-07", periods=9, freq="4W"), "every 4 weeks", 0, "2024-09-15"),
        (
            pd.date_range("2024-01-01", periods=40, freq="15min").delete([5, 6]),
            "every 15 minutes",
            1,
            "2024-01-01T10:00",
        ),
        (range(1850, 1870), "every year", 0, "1870-01-01"),
        (np.round(np.arange(20) * 0.1, 1), "every 0.1", 0, 2.0),
        ([0, 1, 2.5, 7, 8], "irregular, typically every 1", 0, 9.0),
    ],
)
def test_the_frequency_is_found_and_gives_the_next_time(read, times, frequency, gaps, following):
    table = read("time,x\n" + "".join(f"{moment},1.5\n" for moment in times))
    assert (str(table.frequency), summarise(table)["gaps"]["count"]) == (frequency, gaps)
    assert table.frequency.after(table.times[-1:], np.array([1]))[0] == (
        np.datetime64(following) if isinstance(following, str) else following
    )


def test_labels_that_look_the_same_are_one_and_those_that_nearly_do_are_noted(read):
    table = read("t,place,x\n1,Sud\u0301,1\n2,Sud\u0301,2\n3,Caf\u00e9,3\n4,Cafe\u0301,4\n5,CAFÉ,5\n")
    assert len(set(table.columns["place"])) == 3
    assert 'both "Café" and "CAFÉ"' in table.notes[0]


def test_in_a_single_column_a_blank_line_is_a_missing_value(read):
    np.testing.assert_array_equal(read("x\n1\n\n3\n4\n\n").columns["x"], [1, np.nan, 3, 4])


def test_a_series_named_like_a_comment_is_still_a_series(read):
    assert read("# units\nid,t,x\n#1,1,2\n#1,2,3\n#2,1,4\n", id="id").ids == ["#1", "#2"]


def test_a_series_named_like_a_missing_value_is_still_a_series(read):
    assert read("country,year,x\nNA,2000,1\nNA,2001,2\nDE,2000,3\n", id="Country").ids == ["DE", "NA"]


@given(st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=20), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_locales_spelling(cents, marks):
    spelt = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    table = read_table(pd.DataFrame({"t": range(len(cents)), "x": spelt}), Reading())
    assert table.columns["x"].tolist() == [value / 100 for value in cents]


@given(st.binary(max_size=60) | st.text('0123456789,;-/:"\n .aT', max_size=80).map(str.encode))
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_bytes(content)
    try:
        assert summarise(read_table(path, Reading()))["rows"] > 0
    except InputError as error:
        assert str(path) in str(error)


def test_tables_past_the_limits_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="2,000 columns"):
        read(",".join(f"c{n}" for n in range(2001)) + "\n" + "1," * 2000 + "1\n")
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        read(gzip.compress(b"0\n" * 5000))


def test_published_tables_read_as_expected(real_data):
    for wanted in json.loads((real_data / "tables/expected.json").read_text()):
        reading = Reading(time=wanted["time"], id=wanted["id"], missing=wanted["missing"])
        found = summarise(read_table(real_data / "tables" / wanted["file"], reading))
        assert [found[key] for key in ("rows", "series", "first", "last")] == [
            wanted[key] for key in ("rows", "series", "first", "last")
        ]
        for name, column in wanted["columns"].items():
            assert {key: found["columns"][name][key] for key in column} == pytest.approx(column)
