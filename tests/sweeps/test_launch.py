"""A sweep from end to end, and what is read from it."""

import json
import os
import pty
import re
import subprocess

import pytest

import sweeps
from sweeps.forecasting.data.synthetic import example_table
from sweeps.kinds import load_spec, plan_launch
from sweeps.record.folder import Folder
from sweeps.run.options import IN_PROCESS
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.settings import Metric
from tests.forking.client import Python, python
from tests.kit import ROOT, reports_of
from tests.sweeping import (
    SMALL_LSTM,
    SMALL_SDE,
    WITHOUT_RAY,
    artifacts_of,
    by_model,
    client_of,
    command,
    fresh_cli,
    launch,
    plug_in,
    write_spec,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    models = {
        "lstm": SMALL_LSTM,
        "sde": SMALL_SDE | {"backprop": {"values": ["direct", "adjoint"]}},
        "reverting": {
            "dynamics": f"{ROOT}/examples/my_sde.py:MeanReverting",
            "backprop": "adjoint",
            "paths": 2,
            "eval_paths": 4,
        },
        "diverges": plug_in("Diverges"),
        "raises": plug_in("BadIndex"),
    }
    return launch(tmp_path_factory.mktemp("launch") / "sweep", models, whole=True)


def test_the_sweep_goes_on_past_failures_and_only_winners_are_tested(sweep):
    status = json.loads(command("status", sweep.path, "--json").stdout)
    assert status == sweep.status()
    assert (status["format"], status["state"], set(status["best_by_model"])) == (
        1,
        "finished",
        {"lstm", "sde", "reverting"},
    )
    completed = [trial for trial in status["trials"] if trial["status"] == "completed"]
    assert status["best"]["val"]["mse"] == min(trial["val"]["mse"] for trial in completed)
    assert set(status["best"]["test"]) == {"mse", "mae", "mase", "crps", "coverage90"}
    assert sum(trial.test is not None for trial in Folder(sweep.path).state().trials.values()) == 3 < len(completed)
    assert list(status["baselines"]) == ["last_value", "seasonal", "ridge", "theta", "ets"]
    assert {t["config"]["model"]["backprop"]: t["engine"] for t in completed if t["model"] == "sde"} == {
        "direct": "fused",
        "adjoint": "torchsde",
    }


def test_a_diverged_trial_names_its_layer_and_a_failed_one_keeps_its_traceback(sweep):
    diverged, failed = by_model(sweep)["diverges"], by_model(sweep)["raises"]
    assert (diverged["status"], diverged["error"]["kind"], diverged["error"]["layer"], diverged["error"]["step"]) == (
        "diverged",
        "numerical",
        "model",
        3,
    )
    assert (failed["status"], failed["error"]["kind"], failed["triage"]) == ("failed", "user_code", None)
    assert "features[:, 99]" in failed["error"]["traceback"]


def test_mlflow_has_a_nested_run_for_each_trial_with_the_documented_keys(sweep):
    client, status = client_of(sweep), sweep.status()
    for name, layers in {"lstm": ["lstm.0", "lstm.1"], "sde": ["drift", "diffusion"]}.items():
        trial = next(trial for trial in status["trials"] if trial["id"] == status["best_by_model"][name]["trial"])
        run = client.get_run(trial["mlflow_run_id"])
        assert {"train/loss", "val/crps", "grad_norm/total", *(f"grad_norm/{layer}" for layer in layers)} <= set(
            run.data.metrics
        )
        assert run.data.metrics["test/mse"] == status["best_by_model"][name]["test"]["mse"]
        tags = [run.data.tags[key] for key in ("mlflow.parentRunId", "model", "status", "device", "warnings")]
        assert tags == [status["mlflow_run_id"], name, "completed", "cpu", "none"]
        assert (run.data.params["train.batch_size"], run.info.status) == ("24", "FINISHED")
        assert [point.step for point in client.get_metric_history(run.info.run_id, "grad_norm/total")] == [
            1,
            10,
            11,
            20,
        ]
        assert {file.path for file in client.list_artifacts(run.info.run_id)} == {"environment.json", "transfers.json"}
    assert {"report.html", "model/MLmodel"} <= artifacts_of(sweep)


def test_status_prints_the_leaderboard_the_baselines_the_failures_and_what_to_run_next(sweep):
    text = command("status", sweep.path).stdout
    for part in (
        "last value",
        "seasonal (24)",
        "ridge",
        "IndexError",
        "triage.md",
        f"Best: trial {sweep.status()['best']['trial']}",
        "sweeps predict",
        "sweeps rerun",
    ):
        assert part in text
    assert "\x1b" not in text


def test_the_api_gives_the_trials_as_a_dataframe(sweep):
    frame = sweeps.open_sweep(str(sweep.path)).trials()
    assert frame.query("status == 'completed'")["val.mse"].idxmin() == sweep.status()["best"]["trial"]
    assert (frame["config.train.batch_size"] == 24).all()


def test_a_time_limit_ends_the_sweep_with_what_it_has(tmp_path):
    models = {"net": plug_in("Slow", salt={"min": 0, "max": 999})}
    endless = {"epochs": 1000, "patience": None}
    status = launch(tmp_path / "all", models, train=endless, search={"time_limit": "1s"}).status()
    assert (status["state"], status["reason"], len(status["trials"])) == ("finished", "The time limit was reached.", 1)
    each = launch(tmp_path / "each", models, train=endless, search={"trial_time_limit": 0.5, "trials": 2})
    assert [trial.epochs[-1].ended_by for trial in Folder(each.path).state().trials.values()] == ["time_limit"] * 2


def test_on_a_terminal_progress_is_live_and_a_sweep_that_loses_to_the_baselines_says_so(tmp_path):
    spec = write_spec(
        tmp_path / "spec.yaml", {"net": plug_in("Slow")}, train={"lr": 1e-9, "epochs": 9, "patience": None}
    )
    ours, theirs = pty.openpty()
    arguments = ["launch", spec, "--out", tmp_path / "sweep", "--address", IN_PROCESS]
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    driver = Python("-m", "sweeps", *arguments, env=variables, terminal=os.ttyname(theirs))
    with (tmp_path / "screen").open("w") as screen, subprocess.Popen(["cat"], stdin=ours, stdout=screen):
        code = driver.wait()
        os.close(theirs)
    os.close(ours)
    text = (tmp_path / "screen").read_text()
    assert code == 0
    assert re.search(r"running +[1-8]/9", re.sub(r"\x1b\[[\d;?]*\w", "", text))
    assert "No model beat the baselines." in text


@pytest.mark.parametrize("resources", [{"ranks": 2}, {"device": "cuda"}])
def test_without_ray_there_is_one_rank_and_no_gpu(tmp_path, resources):
    with pytest.raises(sweeps.InputError, match="runs one rank, with no GPU"):
        launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, resources=resources, whole=True)
    assert not (tmp_path / "sweep").exists()


def test_with_no_completed_trial_the_exit_code_is_1(tmp_path):
    result = command(
        "launch",
        write_spec(tmp_path / "spec.yaml", {"net": plug_in("BadIndex")}),
        "--out",
        tmp_path / "sweep",
        "--address",
        IN_PROCESS,
    )
    assert (result.returncode, "No trial completed" in result.stdout, result.stderr) == (1, True, "")
    assert command("status", tmp_path / "sweep").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("launch --data load.csv --set train.epoch=1", 'Did you mean "epochs"'),
        ("launch --data load.csv --target laod", 'Did you mean "load"'),
        ("launch --data load.csv --lookback 5000", "too few rows"),
        ("launch --data load.csv --out taken", "in use"),
        ("launch --data absent.csv", "absent.csv: cannot be read"),
        ("launch load.csv", "pass it with --data"),
        ("init --data load.csv --out taken/notes.txt", "exists"),
        ("status taken", "not a sweep folder"),
    ],
)
def test_a_mistake_exits_2_before_ray_starts_and_writes_nothing(tmp_path, arguments, message):
    example_table().to_csv(tmp_path / "load.csv", index=False)
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("mine")
    result = python("-c", WITHOUT_RAY, *arguments.split(), cwd=tmp_path)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (2, True, False)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["load.csv", "notes.txt", "taken"]
    assert (tmp_path / "taken/notes.txt").read_text() == "mine"


@pytest.mark.cold_start
def test_help_imports_nothing_heavy():
    imported = fresh_cli("launch", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert {"typer", "torch", "ray", "mlflow", "pandas"} & set(imported) == {"typer"}


def test_init_writes_a_spec_that_runs_as_it_is_whatever_the_columns_are_called(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example_table().rename(columns={"load": 'no: #1 "é"'}).to_csv(tmp_path / "load.csv", index=False, sep=";")
    assert command("init", "--data", "load.csv", "--out", "specs/mine.yaml").returncode == 0
    from_spec = command("launch", "specs/mine.yaml", "--dry-run", "--out", "x")
    assert 'no: #1 "é" from load.csv: 2,880 rows, every hour; look-back up to 336, horizon 24' in from_spec.stdout
    assert "nothing was started" in from_spec.stdout
    assert not (tmp_path / "x").exists()


def published(real_data):
    for table in json.loads((real_data / "tables/expected.json").read_text()):
        data = {"path": str(real_data / "tables" / table["file"]), "targets": list(table["columns"])}
        data |= {key: table[key] for key in ("time", "id", "missing")}
        yield (
            table,
            {"data": data, "train": {"epochs": 1, "steps_per_epoch": 3}, "search": {"trials": 2, "concurrency": 1}},
        )


def test_both_default_models_train_on_every_published_table(real_data, tmp_path):
    for table, document in published(real_data):
        planned = plan_launch(load_spec(document), tmp_path / "unused")
        for block in planned.blocks.values():
            config = block.config(block.centre())
            last = reports_of(Attempt("train", config, Metric("mse")), planned.workload.prepared.dataset)[-1]
            assert 0 < last.val.scores["coverage90"] <= 1, table["file"]


@pytest.mark.parametrize("file", ["Theoph.csv", "pbcseq.csv"])
def test_irregular_panels_are_swept_and_forecast_with_the_default_search(real_data, tmp_path, file):
    table, document = next(pair for pair in published(real_data) if pair[0]["file"] == file)
    sweep = sweeps.launch(document, out=tmp_path / "sweep", address=IN_PROCESS, quiet=True)
    assert [trial["status"] for trial in sweep.status()["trials"]] == ["completed"] * 2
    assert {winner["check"]["outcome"] for winner in sweep.status()["best_by_model"].values()} == {"same"}
    forecast = sweep.predict()
    assert len(forecast) == table["series"] * len(table["columns"])
    assert (forecast["q05"] < forecast["q95"]).all()
