"""Sweeps of a user's own task, and what is read from them."""

import json
import linecache
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sweeps
from tests.kit import on_sim
from tests.sweeping import SMALL_LSTM, by_model, client_of, command, launch, resume
from tests.tasks.hosts import HERE, sample, sweep_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "notes.txt").write_text("beside the spec")
    models = {
        "line": sample("Line", width={"values": [2, 3, 4]}, salt={"values": [0, 1]}),
        "talks": sample("Talks", train={"epochs": 1, "lr": 1e-4}),
        "shaped": sample("IsShapedByItsData", train={"epochs": 1}),
        "shifted": sample("LearnsFromItsData", train={"epochs": 1}),
    }
    metric = {"name": "close", "goal": "maximize"}
    return sweep_of(
        folder / "sweep", models, metric=metric, workdir=str(folder), train={"epochs": 4, "lr": 0.02}, whole=True
    )


def test_the_status_has_the_tasks_own_scores_and_nothing_that_its_spec_did_not_ask_for(sweep):
    status, trials = sweep.status(), by_model(sweep)
    assert [status[key] for key in ("state", "task", "metric", "goal", "baselines")] == [
        *("finished", "own", "close", "maximize", {})
    ]
    assert status["best"]["val"]["close"] == max(trial["val"]["close"] for trial in status["trials"])
    assert (set(status["best"]["test"]), status["best_by_model"]["talks"]["test"]) == ({"loss", "close"}, None)
    assert (trials["line"]["epochs"], trials["talks"]["epochs"]) == (4, 1)
    train = trials["line"]["config"]["train"]
    assert (train["clip"], train["patience"], train["schedule"], "loss" in train) == (None, None, "constant", False)
    assert sweep.trials()["val.close"].idxmax() == status["best"]["trial"]


def test_mlflow_has_each_name_and_each_layers_norm(sweep):
    status = sweep.status()
    run = client_of(sweep).get_run(status["trials"][int(status["best"]["trial"]) - 1]["mlflow_run_id"])
    names = {f"{split}/{name}" for split in ("train", "val", "best_val", "test") for name in ("loss", "close")}
    assert set(run.data.metrics) == names | {
        "place",
        "train/lr",
        "grad_norm/total",
        "grad_norm/net.0",
        "grad_norm/net.1",
    }
    assert run.data.metrics["test/close"] == status["best"]["test"]["close"]


def test_what_a_trial_prints_in_its_specs_folder_is_in_its_log_and_in_mlflow(sweep):
    trial = by_model(sweep)["talks"]
    text = (sweep.path / "trials" / trial["id"] / "output.log").read_text()
    assert text.startswith("reading beside the spec\n" * 2 + "<b>step two</b>\n--- 0002 talks test")
    assert Path(client_of(sweep).download_artifacts(trial["mlflow_run_id"], "output.log")).read_text() == text


@pytest.mark.parametrize("block", ["line", "shaped", "shifted"])
def test_the_module_has_the_test_score_and_its_best_epochs_weights(sweep, block, tmp_path):
    winner = sweep.status()["best_by_model"][block]
    before = torch.get_rng_state()
    module = sweeps.open_sweep(shutil.copytree(sweep.path, tmp_path / "moved")).module(winner["trial"])
    assert (module.training, torch.equal(torch.get_rng_state(), before)) == (False, True)
    for split in ("val", "test"):
        torch.manual_seed(0)
        scores = module.loss(module.data(split)[:], None)  # neither call of `data` sets anything
        assert {name: score.item() for name, score in scores.items()} == pytest.approx(winner[split], rel=1e-5)


@pytest.mark.parametrize("name", ["predict", "backtest", "export"])
def test_the_commands_of_forecasting_point_to_the_module(sweep, name):
    result = command(name, sweep.path)
    assert (result.returncode, "Sweep.module" in result.stderr) == (2, True)
    with pytest.raises(sweeps.InputError, match=r"Sweep\.module"):
        getattr(sweep, name.replace("export", "export_mlflow"))()


def test_the_summary_and_the_report_lead_with_the_metric_and_never_speak_of_forecasts(sweep):
    page = sweep.report().read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[2:5] == [
        "Learning curves",
        "Gradient norms by layer, before clipping",
        "Which settings mattered",
    ]
    assert page.count("<img") > 4
    for text in (command("status", sweep.path).stdout, "".join(part.partition("data:")[0] for part in page.split("<"))):
        assert f"Best: trial {sweep.status()['best']['trial']} (line), with a test close of" in text
        assert not [word for word in ("orecast", "ridge", "horizon", "MSE", "predict") if word in text]


def test_it_is_run_again_and_extended(sweep, tmp_path):
    assert f"val close {by_model(sweep)['talks']['val']['close']:#.4g}" in command("rerun", sweep.path, "2").stdout
    first = sweep_of(tmp_path / "first", {"line": sample("Line", width={"min": 2, "max": 9})}, search={"trials": 1})
    assert len(resume(first, 3).status()["trials"]) == 3


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    models = {fault: sample("OnDevice", fault=fault) for fault in ("bad_param", "zero", "bug", "diverges", "chatty")}
    return by_model(sweep_of(tmp_path_factory.mktemp("faults") / "sweep", models, **on_sim()))


@pytest.mark.parametrize(
    ("fault", "outcome", "where"),
    [
        ("bad_param", ("completed", "accelerator_only", "cudnn_off"), (6, "backward", None)),
        ("zero", ("completed", "accelerator_only", "cudnn_off"), (0, "backward", "net.0")),
        ("bug", ("failed", "reproduces_on_cpu", None), (6, "forward", "net.1")),
        ("diverges", ("diverged", "reproduces_on_cpu", None), (3, "forward", "loss")),
    ],
)
def test_each_fault_gets_its_verdict(faults, fault, outcome, where):
    trial = faults[fault]
    assert (trial["status"], trial["triage"]["verdict"], trial["triage"]["continued_with"]) == outcome
    assert (trial["error"]["step"], trial["error"]["phase"], trial["error"]["layer"]) == where


def test_a_bug_has_its_line_and_shapes_and_a_transfer_in_after_step_has_its_line(faults):
    def line(where):
        return linecache.getline(str(HERE / "samples.py"), int(where.removeprefix("samples.py:")))

    error, (warning,) = faults["bug"]["error"], faults["chatty"]["warnings"]
    assert error["shapes"] == {"batch[0]": [16, 2], "batch[1]": [16, 1], "layer input": [16, 3]}
    assert ("self.net[1](hidden)" in line(error["where"]), ".item()" in line(warning["where"])) == (True, True)


def test_on_ray_the_log_has_each_ranks_last_words_and_what_c_prints(cluster, tmp_path):
    (tmp_path / "notes.txt").write_text("here")
    models = {"crashes": sample("Crashes"), "talks": sample("Talks")}
    sweep = sweep_of(tmp_path / "sweep", models, cluster, resources={"ranks": 2}, workdir=str(tmp_path))
    crashed, talked = (
        (sweep.path / "trials" / trial / "output.log").read_text().splitlines() for trial in ("0001", "0002")
    )
    assert by_model(sweep)["crashes"]["error"]["cause"] == "crash"
    assert {"about to abort", "[rank 1] about to abort"} <= set(crashed)
    assert {"reading here", "<b>step two</b>", "from below Python", "[rank 1] from below Python"} <= set(talked)
    assert not [line for line in talked if "abort" in line or ":task_name:" in line]


def test_on_ray_a_worker_is_used_again_only_for_the_same_file(cluster, tmp_path):
    """`other.py` changes what no list of torch's settings could put back."""
    patch = "\ntorch.Tensor.square = lambda self: self * 0\n"
    (tmp_path / "other.py").write_text((HERE / "samples.py").read_text() + patch)
    models = {
        "a": {"task": f"{tmp_path}/other.py:Line"},
        "b": {"task": f"{tmp_path}/other.py:Noisy"},
        "c": sample("Line"),
    }
    trials = sweep_of(tmp_path / "sweep", models, cluster).status()["trials"]
    first, second, third = (trial["attempts"][0]["places"][0]["pid"] for trial in trials)
    assert (first == second != third, [trial["val"]["loss"] > 0 for trial in trials]) == (True, [False, False, True])


def test_doctor_checks_a_task_on_each_device(tmp_path):
    models = {"sound": sample("Line"), "zero": sample("OnDevice", fault="zero")}
    (tmp_path / "spec.yaml").write_text(json.dumps({"models": models, **on_sim()}))
    result = command("doctor", tmp_path / "spec.yaml")
    lines = [line.partition(":")[0].split() for line in result.stdout.splitlines() if line.split()[2:3] == ["on"]]
    assert (result.returncode, [line[0] for line in lines]) == (1, ["ok", "ok", "ok", "FAULT"])


def test_the_short_form_trains_the_task_with_its_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    result = command("launch", "--task", "samples.py:Line", "--out", tmp_path / "sweep", "--address", "in-process")
    (trial,) = sweeps.open_sweep(tmp_path / "sweep").status()["trials"]
    assert (result.returncode, trial["model"], trial["status"]) == (0, "Line", "completed")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"models": {"a": sample("Line"), "lstm": {}}}, "models.lstm has no task, and other blocks do"),
        ({"models": {"a": sample("Line")}, "data": {"horizon": 3}}, "a task brings its own"),
        ({"models": {"a": sample("Lime")}}, 'Did you mean "Line"'),
        ({"models": {"a": sample("Line", widht=3)}}, 'Did you mean "width"'),
        ({"models": {"a": sample("Line", lr=0.1)}}, "write train: {lr: ...}"),
        ({"models": {"a": sample("Line", width={"depth": 1})}}, "For a fixed dict write"),
        ({"models": {"a": sample("Line", train={"epoch": 1})}}, "models.a.train.epoch: unknown setting"),
        ({"models": {"a": sample("Line")}, "train": {"loss": "mae"}}, "train.loss is for forecasting"),
        ({"models": {"a": sample("OnDevice")}}, "models.a.fault: OnDevice has no default for it"),
        ({"models": {"a": {"task": 3}}}, 'write it as "file.py:ClassName"'),
        ({"models": {"a": sample("Line")}, "metric": {"goal": "up"}}, "metric.goal: must be 'minimize' or 'maximize'"),
        ({"metric": {"name": "mae", "goal": "maximize"}}, "the goal is minimize"),
    ],
)
def test_a_mistake_in_a_tasks_spec_is_refused_before_any_work(tmp_path, spec, message):
    with pytest.raises(sweeps.InputError) as refused:
        sweeps.launch(spec, out=tmp_path / "sweep")
    assert (message in str(refused.value), list(tmp_path.iterdir())) == (True, [])


def test_a_fixed_rate_that_the_tasks_own_optimisers_would_ignore_is_a_warning(tmp_path):
    (tmp_path / "spec.yaml").write_text(json.dumps({"models": {"a": sample("Scheduled")}, "train": {"lr": 0.1}}))
    assert "train.lr will have no effect" in command("launch", tmp_path / "spec.yaml", "--dry-run").stdout


NAMES_BOTH = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, shape, task, train):
        assert (task, train) == ("a.py:B", False)
        super().__init__(shape.lookback, shape.horizon)

    def forward(self, past):
        return super().forward(past[:, :, 0]).unsqueeze(-1)
"""


def test_a_plug_in_gets_settings_called_task_and_train_from_parameters_and_any_block_overrides_train(tmp_path):
    (tmp_path / "net.py").write_text(NAMES_BOTH)
    models = {
        "net": {"class": f"{tmp_path}/net.py:Net", "parameters": {"task": "a.py:B", "train": {"values": [False]}}},
        "lstm": SMALL_LSTM | {"train": {"epochs": 1}},
    }
    sweep = launch(tmp_path / "sweep", models)
    assert [(trial["status"], trial["epochs"]) for trial in sweep.status()["trials"]] == [
        ("completed", 2),
        ("completed", 1),
    ]
    assert isinstance(sweep.module("0001"), torch.nn.Linear)


LOAD = """
import sys, mlflow, numpy
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]  # as if not installed
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(numpy.array([[1.0, 2.0]])).item())
"""
WITH_FORWARD = """
import sweeps, torch

class Still:
    noise_type, sde_type = "diagonal", "ito"
    f = g = lambda self, t, y: 0 * y

class Sum(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        return sweeps.sdeint(Still(), super().forward(x), [0, 1], dt=1, backprop="checkpoint")[-1]

    def data(self, split):
        return torch.randn(200, 2) + len(split)

    def loss(self, batch, step):
        return (self(batch)[:, 0] - batch.sum(1)).square().mean()
"""


def test_the_winner_is_an_mlflow_model_that_loads_without_this_package(tmp_path):
    (tmp_path / "sum.py").write_text(WITH_FORWARD)
    sweep = sweep_of(tmp_path / "sweep", {"sum": {"task": f"{tmp_path}/sum.py:Sum"}}, whole=True)
    (tmp_path / "sum.py").unlink()
    (listed,) = sweep.path.glob("artifacts/models/*/artifacts")
    printed = subprocess.check_output([sys.executable, "-c", LOAD, listed], cwd=tmp_path)
    assert float(printed) == sweep.module()(torch.tensor([[1.0, 2.0]])).item()
