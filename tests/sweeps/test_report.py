"""The report, as a browser shows it on a laptop and on a phone."""

import base64
import html
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.forecasting.results import whole_final
from sweeps.record import journal
from sweeps.record.events import Concluded
from sweeps.record.folder import Folder
from tests.kit import simulator
from tests.sweeping import SMALL_LSTM, by_model, command, launch, plug_in

pytestmark = pytest.mark.slow
HOSTILE = '=1+1<img src=x onerror="document.title=1">$x^$'
NOISE = {"calm": 0.05, "mild": 0.3, "usual": 0.6, "rough": 1.0, "<b>wild</b>": 4.0}  # in the test rows


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Three targets of five series, up to the last hour of 2019."""
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    (folder / "rude.py").write_text(
        "class Rude:\n    def __init__(self, shape):\n        raise ValueError('<script>document.title=1</script>')\n"
    )
    times = pd.date_range(end="2019-12-31 23:00", periods=300, freq="h")
    wave = 20 + 3 * np.sin(np.arange(300) * np.pi / 12)
    table = pd.concat(
        pd.DataFrame({"shop": shop, "time": times}).assign(
            **{
                name: wave + random.normal(size=300) * np.where(np.arange(300) < 255, 0.5, noise)
                for name in (HOSTILE, "b", "c")
            }
        )
        for shop, noise in NOISE.items()
    )
    lstm = SMALL_LSTM | {"hidden": {"values": [4, 6, 8]}, "layers": {"values": [1, 2]}}
    data = {"id": "shop", "targets": [HOSTILE, "b", "c"], "split": {"train": 0.7}}
    sections = {"final": {"ensemble": True}, "search": {"keep": 2, "repeats": 2}, "train": {"steps_per_epoch": 4}}
    return launch(
        folder / "sweep",
        {"lstm": lstm, "rude": {"class": f"{folder}/rude.py:Rude"}},
        table,
        data=data,
        whole=True,
        **sections,
    )


def charts_of(sweep):
    """Each caption, with the text in its image."""
    found = re.findall(r'<img src="[^,]*,([^"]*)" alt="([^"]*)"', sweep.report().read_text())
    return [(html.unescape(alt), re.findall(r">([^<]+)</text>", base64.b64decode(svg).decode())) for svg, alt in found]


CUT_OFF = """return [...document.querySelectorAll('td, dd')]
    .filter(cell => cell.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map(cell => cell.textContent)"""
SHOWN = """return [...document.images].filter(image => image.offsetParent && image.checkVisibility())
    .map(image => [image.currentSrc, image.getBoundingClientRect().width])"""


@pytest.mark.parametrize("width", [1280, 390, 360])
def test_it_opens_with_the_answer_can_be_read_and_keeps_text_as_text(panel, browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get((panel.path / "report.html").as_uri())
    answer = browser.find_element("id", "answer").text
    assert answer.startswith("Final forecast") and f"Best: trial {panel.status()['best']['trial']}" in answer
    assert "than ETS" in answer and "No model beat" not in answer and "<script>document.title=1</script>" in answer
    assert HOSTILE in browser.find_element("tag name", "body").text and browser.title.endswith("sweep report")
    assert (
        browser.execute_script("return document.scripts.length + performance.getEntriesByType('resource').length") == 0
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    browser.execute_script("for (const part of document.querySelectorAll('details')) part.open = true")
    assert browser.execute_script(CUT_OFF) == []
    assert re.match(r"model val MASE test MASE\n", browser.find_element("id", "scores").text)
    shown = browser.execute_script(SHOWN)
    assert len(shown) > 12
    for source, pixels in shown:
        svg = base64.b64decode(source.partition(",")[2]).decode()
        scale = pixels / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        assert all(10.5 <= scale * float(size) <= 17 for size in re.findall(r"font(?:-size)?: ([\d.]+)px", svg) or [0])


def test_it_draws_each_target_of_the_best_a_typical_and_the_worst_series_with_the_right_year(panel):
    wanted = {"calm": "the best", "usual": "a typical", "<b>wild</b>": "the worst"}
    charts = charts_of(panel)[:9]
    assert [caption for caption, _ in charts] == [
        f"{target} of {shop}, {standing} series" for shop, standing in wanted.items() for target in (HOSTILE, "b", "c")
    ]
    assert all("31 Dec 2019" in " ".join(labels) and "2020" not in " ".join(labels) for _, labels in charts)


def test_what_it_draws_is_the_backtest(panel):
    excerpt = whole_final(Folder(panel.path).state()).excerpts[-1]
    rows = panel.backtest(start=excerpt.times[-8]).query("id == @excerpt.series and target == 'b'")
    assert list(pd.to_datetime(excerpt.times[-8:])) == list(rows["time"])
    for ours, theirs in {"mean": "forecast", "q95": "q95", "truth": "actual"}.items():
        np.testing.assert_allclose(excerpt.values[ours][1][-8:], rows[theirs], rtol=1e-4)


def test_it_lists_the_series_worst_first_the_members_and_the_seeds(panel):
    page = html.unescape(panel.report().read_text())
    series = re.findall(r"<tr><td>(.*?)</td>", page.partition('id="series"')[2].partition("</section>")[0])
    assert (len(series), series[0], series[-1]) == (15, "<b>wild</b>", "calm")
    members = page.partition('id="members"')[2].partition("</section>")[0]
    assert members.count("<tr><td>") == len(panel.status()["final"]["members"])
    assert "Each seed's score, and their mean" in dict(charts_of(panel))


def test_a_members_error_alone_is_its_own_validation_score(panel):
    state = Folder(panel.path).state()
    alone = {name: baseline.val.scores["mase"] for name, baseline in state.sweep.baselines.items()}
    alone |= {name: trial.score for name, trial in state.trials.items()}
    for member in whole_final(state).members:
        assert member.alone == pytest.approx(alone[member.name] / whole_final(state).val.scores["mase"], rel=0.01)


def cut(sweep, path, keep):
    folder = Folder(shutil.copytree(sweep.path, path))
    folder.journal.write_bytes(b"".join(map(journal.encode, keep(journal.decode(folder.journal.read_bytes())))))
    return sweeps.open_sweep(path)


@pytest.mark.parametrize("share", [0.01, 0.1, 0.9])
def test_it_works_on_a_sweep_that_stopped_anywhere(panel, tmp_path, share):
    stopped = cut(panel, tmp_path / "copy", lambda entries: entries[: 1 + int(share * len(entries))])
    assert "Interrupted: " in stopped.report().read_text()


def test_an_unfinished_trial_that_is_ahead_of_the_winner_leads(panel, tmp_path):
    best = min(Folder(panel.path).state().trials.values(), key=lambda trial: trial.cost).id

    def unfinished(entries):
        search = entries[: next(n for n, entry in enumerate(entries) if entry.event.type == "shortlisted")]
        return [entry for entry in search if entry.event != Concluded(best, "completed")]

    stopped = cut(panel, tmp_path / "copy", unfinished)
    page = stopped.report().read_text()
    for text in (page, command("status", stopped.path).stdout):
        assert re.search(rf"Trial {best} \(lstm\) is unfinished, .* is ahead of the winner", text)
    assert re.search(r'id="leaderboard".*?<tr><td>(\d+)', page, re.DOTALL)[1] == best
    assert "is unfinished" not in panel.report().read_text()


def test_point_models_get_no_calibration_chart(panel, tmp_path):
    points = launch(tmp_path / "sweep", {"net": plug_in("Healthy")}, final={"ensemble": True})
    drawn = [any("Calibration" in caption for caption, _ in charts_of(sweep)) for sweep in (panel, points)]
    assert drawn == [True, False]


def test_a_failure_has_the_real_bugs_line_its_files_and_the_command_that_runs_it_again(tmp_path):
    models = {"index": plug_in("BadIndex"), "param": plug_in("BadParam", layers=3)}
    sweep = launch(tmp_path / "sweep", models, setup=[simulator()], resources={"device": "sim"}, whole=True)
    page, trials = (sweep.path / "report.html").read_text(), by_model(sweep)
    where = trials["index"]["triage"]["cpu_error"]["where"]
    assert re.search(rf"fails with IndexError[^<]*\({where}\)", page)
    assert f"{sys.executable} -m sweeps rerun {sweep.path} 0001 --device cpu" in page
    assert "BadParam fails as a whole" in page
    links = re.findall(r'href="([^#"]+)"', page)
    assert {"trials/0001/triage.md", "trials/0002/repro.py"} <= set(links)
    assert all((sweep.path / link).exists() for link in links)
