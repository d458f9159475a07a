"""Failures of kinds that users have reported, each run through a real sweep on the simulated accelerator."""

import json
import linecache
from pathlib import Path

import pytest
import torch

from tests.kit import ACCELERATOR, on_sim
from tests.sweeping import SMALL_LSTM, SMALL_SDE, by_model, cli, client_of, command, launch, plug_in, write_spec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triage")
    names = "Unspoken ZeroGradients InfiniteWhenBatched BadIndex StateOnHost BugAtStep40 OutOfMemory Diverges"
    models = {"lstm": SMALL_LSTM, "sde": SMALL_SDE} | {name: plug_in(name) for name in names.split()}
    models["BadParam"] = plug_in("BadParam", layers=3, hidden=70)
    models["FailsOnce"] = plug_in("FailsOnce", marker=str(folder / "failed once"))
    models["BugAtStep40"]["train"] = {"steps_per_epoch": 42}
    data = {"lookback": 4, "calendar": False, "split": {"train": 700, "val": 12, "test": 12}}
    return launch(
        folder / "sweep",
        models,
        train={"epochs": 1, "batch_size": 2, "steps_per_epoch": 6},
        data=data,
        triage={"finish_on_cpu": True},
        whole=True,
        **on_sim(),
    )


def artifact(sweep, trial, name):
    return Path(client_of(sweep).download_artifacts(trial["mlflow_run_id"], name)).read_text()


def outcome(trial):
    triage = trial["triage"]
    return trial["status"], triage["verdict"], triage["continued_with"]


def line_of(where):
    return linecache.getline(str(ACCELERATOR / "faulty.py"), int(where.removeprefix("faulty.py:")))


EXPECTED = {
    "BadParam": ("completed", "accelerator_only", "cudnn_off"),
    "Unspoken": ("completed", "accelerator_only", "cpu"),
    "ZeroGradients": ("completed", "accelerator_only", "cudnn_off"),
    "InfiniteWhenBatched": ("completed", "accelerator_only", "micro_batch"),
    "BadIndex": ("failed", "different_error_on_cpu", None),
    "StateOnHost": ("completed", "accelerator_only", "cpu"),
    "BugAtStep40": ("failed", "reproduces_on_cpu", None),
    "FailsOnce": ("completed", "accelerator_only", "repeat"),
    "OutOfMemory": ("completed", None, "micro_batch"),
    "Diverges": ("diverged", "reproduces_on_cpu", None),
}


@pytest.mark.parametrize("fault", EXPECTED)
def test_each_fault_gets_its_verdict_in_the_status_and_in_mlflow(sweep, fault):
    trial = by_model(sweep)[fault]
    assert outcome(trial) == EXPECTED[fault]
    tags = client_of(sweep).get_run(trial["mlflow_run_id"]).data.tags
    assert (tags["status"], tags.get("triage.verdict"), tags.get("triage.continued_with")) == EXPECTED[fault]
    assert artifact(sweep, trial, "triage.md") == (sweep.path / "trials" / trial["id"] / "triage.md").read_text()


def test_built_in_models_train_on_the_device_with_no_warning(sweep):
    for name in ("lstm", "sde"):
        trial = by_model(sweep)[name]
        assert (trial["status"], trial["warnings"], trial["triage"], trial["error"]) == ("completed", [], None, None)
        data = client_of(sweep).get_run(trial["mlflow_run_id"]).data
        assert (data.metrics["transfers/to_host"], data.metrics["transfers/to_device"], data.tags["device"]) == (
            0,
            0,
            "sim",
        )


def test_bad_param_is_replayed_on_the_cpu_then_repeated_then_tried_without_cudnn(sweep):
    trial = by_model(sweep)["BadParam"]
    assert (trial["error"]["kind"], trial["error"]["phase"]) == ("gpu_library", "backward")
    assert [(a["kind"], a["device"]) for a in trial["attempts"]] == [
        ("train", "sim"), ("replay", "cpu"), ("experiment", "sim"), ("experiment", "sim"), ("continue", "sim"),
    ]  # fmt: skip
    assert [(e["name"], e["passed"]) for e in trial["triage"]["experiments"]] == [
        ("repeat", False),
        ("cudnn_off", True),
    ]


def test_a_failure_that_never_names_the_gpu_is_still_pinned_on_it_with_the_versions(sweep):
    trial = by_model(sweep)["Unspoken"]
    assert trial["error"]["kind"] == "user_code"
    assert json.loads(artifact(sweep, trial, "environment.json"))["torch"] == torch.__version__
    note = artifact(sweep, trial, "triage.md")
    for part in (
        str(torch.__version__),
        "| phase | backward |",
        "is invalid for input",
        f"{trial['id']} --device sim",
        "does not clear the code",
    ):
        assert part in note


def test_silent_zero_gradients_are_caught_before_training_with_the_layers_named(sweep):
    trial = by_model(sweep)["ZeroGradients"]
    assert (trial["error"]["cause"], trial["error"]["step"]) == ("audit", 0)
    assert "of lstm are zero" in trial["error"]["message"]
    assert [warning["kind"] for warning in trial["warnings"]] == ["gradient_mismatch"]


def test_an_infinite_gradient_names_its_layer_and_micro_batches_go_down_to_one(sweep):
    trial = by_model(sweep)["InfiniteWhenBatched"]
    assert trial["error"]["layer"] == "lstm"
    assert trial["triage"]["experiments"][-1] == {"name": "micro_batch", "passed": True, "micro_batch": 1}


def test_a_cudnn_status_that_hides_a_bad_index_shows_the_index_error(sweep):
    trial = by_model(sweep)["BadIndex"]
    assert trial["triage"]["cpu_error"]["message"].startswith("IndexError")
    assert "IndexError: index 99" in artifact(sweep, trial, "triage.md")


def test_a_state_left_on_the_host_is_blamed_on_the_code_with_its_line(sweep):
    trial = by_model(sweep)["StateOnHost"]
    assert trial["error"]["kind"] == "device_mismatch"
    assert "self.first_state(past)" in line_of(trial["error"]["where"])
    assert (
        f"It is the code, though it fails only on sim: a tensor was left on the host, at or before "
        f"{trial['error']['where']}" in artifact(sweep, trial, "triage.md")
    )


def test_an_ordinary_bug_reproduces_at_its_step_with_no_experiments(sweep):
    trial = by_model(sweep)["BugAtStep40"]
    assert (trial["error"]["step"], trial["triage"]["cpu_error"]["step"], trial["triage"]["experiments"]) == (
        40,
        40,
        [],
    )


def test_out_of_memory_goes_straight_to_micro_batches(sweep):
    assert [attempt["kind"] for attempt in by_model(sweep)["OutOfMemory"]["attempts"]] == [
        "train",
        "experiment",
        "continue",
    ]


def test_on_ray_an_abort_is_recorded_with_its_line_and_no_process_that_failed_is_used_again(cluster, tmp_path):
    models = {"Aborts": plug_in("Aborts"), "BadIndex": plug_in("BadIndex")}
    options = {"train": {"epochs": 1, "steps_per_epoch": 5}, "search": {"concurrency": 2}, **on_sim()}
    trials = by_model(launch(tmp_path / "sweep", models, cluster=cluster, **options))
    failed_in, replayed_in = (attempt["places"][0]["pid"] for attempt in trials["BadIndex"]["attempts"])
    assert failed_in != replayed_in
    assert outcome(trials["Aborts"]) == ("completed", "accelerator_only", "cudnn_off")
    error = trials["Aborts"]["error"]
    assert (error["cause"], error["step"], error["phase"]) == ("crash", 4, "forward")
    assert "os.abort()" in line_of(error["where"])
    assert trials["Aborts"]["triage"]["module"] == ""


def test_rerun_raises_the_trials_own_exception_and_passes_on_the_cpu_where_that_is_so(sweep):
    trial = by_model(sweep)["BadParam"]["id"]
    with pytest.raises(RuntimeError, match=f"CUDNN_STATUS_BAD_PARAM\nTrial {trial} failed at step 0, in the backward"):
        command("rerun", sweep.path, trial)
    on_cpu = command("rerun", sweep.path, trial, "--device", "cpu")
    assert (on_cpu.returncode, "epoch 1" in on_cpu.stdout) == (0, True)
    with_fix = command("rerun", sweep.path, trial, "--with-fix")
    assert (with_fix.returncode, "on sim" in with_fix.stdout) == (0, True)


def test_bad_param_on_one_rank_ends_the_group_and_completes_on_a_single_rank(cluster, tmp_path):
    options = on_sim(ranks=2) | {"tracking": {"log_every": 1}, "cluster": cluster, "whole": True}
    sweep = launch(tmp_path / "sweep", {"net": plug_in("BadParamOnOneRank")}, train={"steps_per_epoch": 3}, **options)
    trial = by_model(sweep)["net"]
    assert outcome(trial) == ("completed", "accelerator_only", "single_rank")
    assert (trial["error"]["rank"], trial["error"]["kind"]) == (1, "gpu_library")
    assert [(a["device"], a["ranks"]) for a in trial["attempts"][:2]] == [("sim", 2), ("cpu", 1)]
    history = client_of(sweep).get_metric_history(trial["mlflow_run_id"], "grad_norm/lstm")
    assert sorted(point.step for point in history) == [1, 2, 3, 4, 5, 6]


def test_an_sde_that_copies_to_the_host_in_its_backward_pass_completes_with_a_warning(tmp_path):
    models = {"sde": plug_in("CopiesInBackward")}
    train = {"batch_size": 512, "epochs": 1, "steps_per_epoch": 3}
    sweep = launch(
        tmp_path / "sweep",
        models,
        train=train,
        data={"split": {"train": 2000, "val": 50, "test": 50}},
        whole=True,
        **on_sim(),
    )
    trial = by_model(sweep)["sde"]
    assert trial["status"] == "completed"
    warning = next(warning for warning in trial["warnings"] if "to the host" in warning["message"])
    assert (warning["kind"], "grad.cpu()" in line_of(warning["where"])) == ("transfer", True)
    data = client_of(sweep).get_run(trial["mlflow_run_id"]).data
    assert (data.metrics["transfers/to_host"], data.metrics["transfers/to_host_bytes"]) == (100, 100 * 512 * 32 * 4)
    assert "transfer" in data.tags["warnings"]
    assert warning["where"] in artifact(sweep, trial, "transfers.json")


def test_doctor_finds_a_backward_pass_that_fails_on_the_device(tmp_path):
    result = command(
        "doctor", write_spec(tmp_path / "spec.yaml", {"lstm": SMALL_LSTM, "net": plug_in("BadParam")}, **on_sim())
    )
    assert result.returncode == 1
    lines = [
        line.split(":")[0].split()
        for line in result.stdout.splitlines()
        if " on " in line.split(":")[0] and line[0] != " "
    ]
    assert lines == [
        ["ok", "lstm", "on", "cpu"],
        ["ok", "net", "on", "cpu"],
        ["ok", "lstm", "on", "sim"],
        ["FAULT", "net", "on", "sim"],
    ]
    assert "backward: RuntimeError: cuDNN" in result.stdout


def test_doctor_passes_a_sound_install():
    result = cli("doctor")
    assert (result.returncode, "sde adjoint on cpu" in result.stdout) == (0, True)
