"""What the report, the summary and MLflow tell a reader, where the truth is known by construction."""

import html
import re
import shutil
import statistics
import subprocess
import sys

import pytest

import sweeps
from sweeps.tracking.store import import_mlflow
from tests.kit import ROOT, simulator
from tests.sweeping import SMALL_LSTM, all_runs, client_of, command, launch, plug_in, resume, run_sweep

pytestmark = pytest.mark.slow
TASK = """
import torch

class Given(torch.nn.Linear):
    '''Its score is `level`, less a tenth for each epoch, plus a little by the seed. Some seeds diverge if `fragile`.'''

    def __init__(self, level=1.0, fragile=False, width=1, group="a"):
        super().__init__(1, 1)
        self.level, self.width, self.steps, self.luck = level, width, 0, torch.rand(()).item() / 100
        self.fragile = fragile
        self.level += {"a": 0, "b": 0.05}[group]

    def data(self):
        return {split: torch.randn(8, 1) for split in ("train", "val", "test")}

    def loss(self, batch, step):
        fit = self(batch).expand(-1, self.width).exp().mean()
        diverges = self.fragile and self.luck != FIRST.setdefault("luck", self.luck)
        return (fit * -1).sqrt() if diverges else fit

    def after_step(self, step):
        self.steps += 1

    def evaluate(self, batches):
        return {"loss": self.level - self.steps / 10 + self.luck}

FIRST = {}
"""


def given(folder, models, whole=False, **sections):
    (folder / "given.py").write_text(TASK)
    models = {name: {"task": f"{folder}/given.py:Given", **block} for name, block in models.items()}
    search = {"method": "grid", "scheduler": "none"} | sections.pop("search", {})
    return run_sweep(
        {"models": models, "search": search, "train": {"epochs": 1}, **sections}, folder / "sweep", whole=whole
    )


def part(sweep, name):
    """The text of the element with that id."""
    found = re.search(rf'(?s)<(section|div) id="{name}"(.*?)</\1>', sweep.report().read_text())
    return html.unescape(re.sub(r"\s+", " ", re.sub(r"<[^>]*>", " ", f"<{found[2]}"))) if found else None


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    """The first trial has the best score, but its further seeds diverge. The fourth gets none."""
    models = {"fragile": {"level": 0.2, "fragile": True}, "sound": {"level": {"values": [1.00123, 1.00456, 3.0]}}}
    return given(tmp_path_factory.mktemp("seeded"), models, whole=True, search={"repeats": 4, "keep": 3})


def test_the_answer_has_the_winners_exact_settings_its_mean_and_how_to_load_it(seeded):
    best, answer = seeded.status()["best"], part(seeded, "answer")
    assert f"a mean validation loss of {statistics.fmean(best['repeats']['scores']):.4f}" in answer
    assert "ranked by their mean" in answer and "level=1.00123" in answer and ").module()" in answer
    assert "level=1.00456" in part(seeded, "leaderboard")


def test_a_trial_whose_seeds_diverged_is_not_called_the_runner_up_and_they_are_counted(seeded):
    answer = part(seeded, "answer")
    assert "worse than" not in answer and "better than the runner-up, 0003" in answer
    assert re.search(r"Trial 0001 ranks lower .* since 3 of its 4 seeds diverged", answer)
    assert "3 of its 4 seeds diverged" in part(seeded, "warnings")


def test_a_runner_up_without_further_seeds_is_compared_on_the_first(tmp_path):
    sweep = given(tmp_path, {"net": {"level": {"values": [1.0, 2.0]}}}, search={"repeats": 3, "keep": 1})
    first, second = (trial["val"]["loss"] for trial in sweep.status()["trials"])
    answer = part(sweep, "answer")
    assert f"{1 - first / second:.1%} better" in answer and "search.keep" in answer and "With one seed" not in answer


def test_a_settings_median_leaves_out_the_trials_that_were_stopped_early(tmp_path):
    block = {"level": {"values": [1.0, 2.0, 3.0, 4.0]}, "group": {"values": ["a", "b"]}}
    sweep = given(tmp_path, {"net": block}, search={"scheduler": "asha"}, train={"epochs": 3})
    trials = [trial for trial in sweep.status()["trials"] if trial["config"]["model"]["group"] == "a"]
    completed = [trial["val"]["loss"] for trial in trials if trial["status"] == "completed"]
    assert len(completed) < 4
    assert f"group: a 4 {len(completed)} {statistics.median(completed):#.4g} " in part(sweep, "groups")


def test_a_tasks_memory_is_what_its_graph_keeps(tmp_path):
    sweep = given(tmp_path, {"net": {"width": {"values": [2**15, 2**17]}}})
    assert re.findall(r"width: \d+ .*? (\S+) MiB", part(sweep, "groups")) == ["1", "4"]  # 8 rows of float32, from exp


def test_a_curve_that_leaves_the_chart_is_named(tmp_path):
    sweep = given(tmp_path, {"net": {"level": {"values": [1.0, 1.1, 1.2, 500.0]}}})
    assert "Trial 0004: off the chart" in part(sweep, "curves")


def test_with_nothing_scored_there_are_no_empty_tables_and_a_nan_has_its_line(tmp_path):
    (tmp_path / "bad.py").write_text(TASK.replace("if diverges", "if True"))
    sweep = run_sweep({"models": {"net": {"task": f"{tmp_path}/bad.py:Given"}}}, tmp_path / "sweep")
    line = 1 + next(n for n, text in enumerate(TASK.splitlines()) if "sqrt" in text)
    assert f"(bad.py:{line})" in part(sweep, "answer")
    assert part(sweep, "groups") is None and sweep.report().read_text().count("<table") == 1


def test_a_piped_leaderboard_has_no_padding(seeded):
    lines = command("status", seeded.path).stdout.splitlines()
    assert any("mean of seeds" in line for line in lines) and [line for line in lines if line.endswith(" ")] == []


def test_mlflow_sorts_the_trials_as_the_leaderboard_does_and_says_what_is_wrong(seeded):
    client, parent = client_of(seeded), seeded.status()["mlflow_run_id"]
    experiment = client.get_run(parent).info.experiment_id
    runs = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{parent}'", order_by=["metrics.place"])
    assert [run.info.run_name[:4] for run in runs] == ["0002", "0003", "0001", "0004"]
    notes = {run.info.run_name[:4]: run.data.tags["mlflow.note.content"] for run in all_runs(client)}
    assert "3 of its 4 seeds diverged" in notes["0001"] and "Completed" in notes["0002"]
    assert "Best: trial 0002" in client.get_run(parent).data.tags["mlflow.note.content"]


def test_a_registered_model_follows_its_folder_and_a_later_winner_takes_the_name(tmp_path, monkeypatch):
    models = {"net": {"level": {"values": [2.0, 1.0]}}}
    sweep, mlflow = given(tmp_path, models, whole=True, search={"trials": 1}), import_mlflow()

    def logged():
        client = client_of(sweep)
        return client.search_logged_models([client.get_run(sweep.status()["mlflow_run_id"]).info.experiment_id])

    (first,) = logged()
    assert "Best: trial 0001" in first.tags["mlflow.note.content"] and first.params["model.level"] == "2.0"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sweep.status()["tracking_uri"])
    mlflow.register_model(first.model_uri, "winner")
    sweep = sweeps.open_sweep(shutil.move(sweep.path, tmp_path / "moved"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sweep.status()["tracking_uri"])
    assert mlflow.pyfunc.load_model("models:/winner/1").unwrap_python_model().module.level == 2

    names = {model.name: model.params["model.level"] for model in resume(sweep, 2) and logged()}
    assert len(names) == 2 and names["model"] == "1.0"


def test_the_header_has_the_look_backs_that_trials_used(tmp_path):
    data, search = {"lookback": {"values": [8, 12, 48]}}, {"trials": 2}
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, data=data, search=search)
    assert "look-back 8 to 12," in sweep.report().read_text()


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    models = {"param": plug_in("BadParam", layers=3), "index": plug_in("BadIndex"), "chatty": plug_in("Chatty")}
    return launch(tmp_path_factory.mktemp("drill") / "sweep", models, setup=[simulator()], resources={"device": "sim"})


def test_each_failure_has_its_own_link_and_a_line_and_a_transfer_has_advice(drill):
    page = drill.report().read_text()
    for anchor, trial in re.findall(r'href="#(failure-\d)">Trial (\d+)', page):
        assert re.match(rf" Trial {trial}: .*? \(faulty.py:\d+\)", part(drill, anchor))
    assert page.count('href="#failure-') == 2 and "4 warnings<" in page and "sim is a simulated device" in page
    assert "Keep that line's tensors on the device" in part(drill, "warnings")


def test_triage_md_gives_the_device_that_it_advises(drill):
    notes = [(drill.path / "trials" / trial / "triage.md").read_text() for trial in ("0001", "0002")]
    assert [re.search(r"rerun .* --device (\w+)", note)[1] for note in notes] == ["sim", "cpu"]
    assert all("simulated" in note for note in notes)


def test_repro_py_fails_as_it_says_in_a_fresh_process_from_a_copy_of_its_folder(drill, tmp_path):
    folder = shutil.copytree(drill.path / "trials" / "0001", tmp_path / "copy")
    done = subprocess.run([sys.executable, "repro.py"], cwd=folder, capture_output=True, text=True)
    assert "cpu: passed" in done.stdout and "CUDNN_STATUS_BAD_PARAM" in done.stderr.splitlines()[-1]
    assert str(ROOT) not in (folder / "repro.py").read_text()
