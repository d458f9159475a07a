"""Pausing and steering, in real sweeps."""

import json
import random
import time

import pytest
import torch

import sweeps
from sweeps.record.folder import Folder
from tests.forking.client import Python
from tests.scripts.kit import spec_file, trials, written
from tests.sweeping import SMALL_LSTM, command, epochs_done, launch, resume, run_sweep, spec, weights_of

pytestmark = pytest.mark.slow

TASK = """
import os, time
import torch

class Task(torch.nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.Dropout(0.1), torch.nn.Linear(width, 1))

    def data(self):
        return {"train": torch.randn(24, 2), "val": torch.randn(8, 2)}

    def loss(self, batch, step):
        if self.training and step.number == int(os.environ.get("SLOW_STEP", 0)):
            time.sleep(3)
        return (self.net(batch)[:, 0] - batch.sum(1)).square().mean()
"""
RATES = {"values": [0.001, 0.003, 0.01, 0.03]}


def task_spec(folder, lr=RATES, **search):
    models = {"net": {"task": f"{written(folder, TASK, 'task.py')}:Task"}}
    return {"models": models, "train": {"epochs": 4, "batch_size": 4, "lr": lr}, "search": {"concurrency": 1, **search}}


def assert_same_weights(first, second, trial):
    torch.testing.assert_close(weights_of(first, trial), weights_of(second, trial), rtol=0, atol=0)


def test_a_trial_that_was_paused_and_promoted_has_the_weights_of_an_unbroken_run(tmp_path):
    paused, unbroken = (
        run_sweep(
            task_spec(tmp_path, {"values": [0.03, 0.01, 0.003, 0.001]}, method="grid", scheduler=name), tmp_path / name
        )
        for name in ("asha", "none")
    )
    best = trials(paused)[0]
    assert (best["status"], [one["kind"] for one in best["attempts"]].count("train") > 1) == ("completed", True)
    assert_same_weights(paused, unbroken, best["id"])
    assert [path.parent.name for path in paused.path.glob("trials/*/epoch-*.pt")] == [best["id"]]


@pytest.mark.parametrize("step", [3, 9, 12], ids=["in the first epoch", "in a later one", "at an epoch's end"])
def test_a_trial_that_the_time_limit_cuts_is_paused_and_goes_on_to_the_same_weights(step, tmp_path, monkeypatch):
    unbroken = run_sweep(task_spec(tmp_path, 0.01, scheduler="none"), tmp_path / "unbroken")
    monkeypatch.setenv("SLOW_STEP", str(step))
    sweep = run_sweep(task_spec(tmp_path, 0.01, scheduler="none", time_limit=2.5), tmp_path / "cut")
    monkeypatch.delenv("SLOW_STEP")
    status = sweep.status()
    assert (status["trials"][0]["status"], status["trials"][0]["step"], status["best"]["trial"]) == (
        "paused",
        step,
        "0001",
    )
    assert "--time-limit" in command("status", sweep.path).stdout
    assert command("resume", sweep.path, "--time-limit", "5m", "--address", "in-process").returncode == 0
    assert_same_weights(sweep, unbroken, "0001")
    assert [(one["status"], one["val"], one["epochs"]) for one in trials(sweep)] == [
        ("completed", trials(unbroken)[0]["val"], 4)
    ]
    assert sweep.status()["best"]["test"] == unbroken.status()["best"]["test"]


def test_another_space_goes_on_where_the_edge_points_and_the_earlier_trials_stay_ranked(tmp_path):
    sweep = run_sweep(task_spec(tmp_path, scheduler="none"), tmp_path / "sweep")
    assert sweep.status()["edges"] == [{"model": "net", "setting": "lr", "side": "high"}]
    assert "lr at the top of its range, 0.03" in command("status", sweep.path).stdout
    wider = task_spec(tmp_path, {"values": [0.03, 0.05, 0.1]}, scheduler="none")
    wider["models"]["net"]["width"] = {"values": [4, 8]}
    file = written(tmp_path, json.dumps(wider), "wider.yaml")
    assert command("resume", sweep.path, "--spec", file, "--address", "in-process").returncode == 0
    assert [one["config"]["train"]["lr"] >= 0.03 for one in trials(sweep)[4:]] == [True] * 6
    assert len(Folder(sweep.path).state().ranking()) == 10
    assert ("0.001" in (sweep.path / "spec-1.yaml").read_text(), sweep.report().exists()) == (True, True)


@pytest.mark.parametrize("what", ["code", "metric", "seed", "trials", "time"])
def test_what_the_scores_rest_on_cannot_change_and_nothing_is_written(what, tmp_path):
    sweep = run_sweep(other := task_spec(tmp_path, trials=2), tmp_path / "sweep")
    before = [(sweep.path / name).read_bytes() for name in ("journal.jsonl", "spec.yaml")]
    other |= {"metric": {"metric": "other"}, "seed": {"search": {"seed": 1}}, "trials": {"search": {"trials": 1}}}.get(
        what, {}
    )
    if what == "code":
        written(tmp_path, TASK.replace("0.1", "0.2"), "task.py")
    with pytest.raises(sweeps.InputError, match=what):
        resume(sweep, spec=other, time_limit="soon" if what == "time" else None)
    assert [(sweep.path / name).read_bytes() for name in ("journal.jsonl", "spec.yaml")] == before


def test_a_table_goes_on_with_another_space_but_not_with_another_horizon(tmp_path):
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, whole=True)
    other = spec({"lstm": SMALL_LSTM | {"hidden": {"values": [3, 5]}}})
    with pytest.raises(sweeps.InputError, match=r"data\.horizon"):
        resume(sweep, spec=other | {"data": other["data"] | {"horizon": 9}})
    assert {one["config"]["model"]["hidden"] for one in trials(resume(sweep, 3, spec=other))[1:]} == {3, 5}
    assert len(sweep.predict()) > 0


SCRIPT = "import sys; x = float(sys.argv[-1].partition('=')[2]); print('loss', (x - 3) ** 2); print('size', x)"


def test_a_script_has_a_front_and_goes_on_with_its_own_spec_edited_but_not_with_other_arguments(tmp_path):
    def edited(values, **block):
        metric, printed = ["loss", "size"], {"loss": r"loss (\S+)", "size": r"size (\S+)"}
        return spec_file(tmp_path, SCRIPT, {"metric": metric}, x={"values": values}, printed=printed, **block)

    assert command("launch", edited([1, 2]), "--out", tmp_path / "sweep", "--address", "in-process").returncode == 0
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    with pytest.raises(sweeps.InputError, match="args"):
        resume(sweep, spec=edited([1, 2], args=["other"]))
    assert resume(sweep, spec=edited([0, 1, 2, 3, 4])).status()["front"] == ["0004", "0002", "0001", "0003"]
    assert "The front" in (sweep.path / "report.html").read_text()


def test_an_objective_that_no_trial_has_ends_the_sweep_at_its_first_trial(tmp_path):
    with pytest.raises(sweeps.InputError, match=r'no "paramters".*scores are: loss'):
        run_sweep(task_spec(tmp_path, scheduler="none") | {"metric": ["loss", "paramters"]}, tmp_path / "sweep")


def test_kills_at_random_moments_while_trials_pause_and_go_on_lose_nothing_and_repeat_nothing(tmp_path):
    rates, out = {"values": [0.002 * number for number in (9, 3, 7, 1, 8, 2, 6, 4, 10, 5, 12, 11)]}, tmp_path / "killed"
    file = written(tmp_path, json.dumps(task_spec(tmp_path, rates, method="grid", concurrency=2)), "spec.yaml")
    chance, kept = random.Random(0), b""
    for turn in range(5):
        driver = Python(
            "-m", "sweeps", *(["resume", out] if turn else ["launch", file, "--out", out]), "--address", "in-process"
        )
        goal = epochs_done(out) + 2
        while epochs_done(out) < goal and driver.poll() is None:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.02))
        driver.kill()
        driver.wait()
        journal = (out / "journal.jsonl").read_bytes()
        assert journal.startswith(kept)
        kept = journal[: journal.rindex(b"\n") + 1]
    killed = resume(sweeps.open_sweep(out))
    unbroken = run_sweep(task_spec(tmp_path, rates, method="grid", scheduler="none"), tmp_path / "unbroken")
    ours, theirs = (Folder(sweep.path).state().trials for sweep in (killed, unbroken))
    assert (len(ours), b'"paused"' in kept, {trial.ending for trial in ours.values()}) == (
        12,
        True,
        {"completed", "pruned"},
    )
    for name, trial in ours.items():
        assert [one.val for one in trial.epochs] == [one.val for one in theirs[name].epochs][: len(trial.epochs)]
    assert_same_weights(killed, unbroken, killed.status()["best"]["trial"])
