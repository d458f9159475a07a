import re
import subprocess
import sys
import threading

import psutil
import pytest
import ray
import torch
from ray.util.state import get_log, list_tasks

import sweeps
from sweeps.record.folder import Folder
from tests.sweeping import (
    SMALL_LSTM,
    SMALL_SDE,
    by_model,
    cli,
    epochs_done,
    launch,
    plug_in,
    wait_for,
    weights_of,
    write_spec,
)

MODELS = {
    "lstm": SMALL_LSTM | {"dropout": 0.3},
    "direct": {"type": "sde", "engine": "torchsde", **SMALL_SDE},
    "adjoint": {"type": "sde", "backprop": "adjoint", **SMALL_SDE},
    "plugin": plug_in("Healthy"),
}
UNEVEN = {"batch_size": 19, "epochs": 1, "steps_per_epoch": None}  # 685 windows, so the last batch has one


def assert_same_weights(one, two):
    for trial in ("0001", "0002", "0003", "0004"):
        torch.testing.assert_close(weights_of(two, trial), weights_of(one, trial), rtol=1e-3, atol=1e-4)


def test_two_ranks_give_the_same_weights_as_one(cluster, tmp_path):
    one = launch(tmp_path / "one", MODELS, train=UNEVEN)
    two = launch(tmp_path / "two", MODELS, cluster=cluster, train=UNEVEN, resources={"ranks": 2})
    assert two.status()["data"]["windows"]["train"] % 19 == 1
    assert all(len(trial["attempts"][0]["places"]) == 2 for trial in two.status()["trials"])
    assert_same_weights(one, two)
    assert two.status()["best"]["test"] == pytest.approx(one.status()["best"]["test"], rel=1e-3)
    assert {winner["check"]["outcome"] for winner in two.status()["best_by_model"].values()} == {"same"}


@pytest.mark.gpu(2)
def test_two_gpus_over_nccl_give_the_same_weights_as_one(tmp_path):
    for ranks in (1, 2):
        spec = write_spec(
            tmp_path / "spec.yaml",
            MODELS,
            train=UNEVEN | {"optimizer": "sgd"},
            resources={"ranks": ranks, "device": "cuda"},
        )
        assert cli("launch", spec, "--out", tmp_path / str(ranks)).returncode == 0
    one, two = (sweeps.open_sweep(tmp_path / name) for name in "12")
    assert all(len({place["gpus"][0] for place in t["attempts"][0]["places"]}) == 2 for t in two.status()["trials"])
    assert_same_weights(one, two)


@pytest.mark.gpu(2)
def test_when_a_gpu_rank_fails_the_group_ends_and_a_single_rank_goes_on(tmp_path):
    spec = write_spec(
        tmp_path / "spec.yaml", {"net": plug_in("BadParamOnOneRank")}, resources={"ranks": 2, "device": "cuda"}
    )
    assert cli("launch", spec, "--out", tmp_path / "sweep").returncode == 0
    trial = by_model(sweeps.open_sweep(tmp_path / "sweep"))["net"]
    assert (trial["error"]["rank"], trial["triage"]["continued_with"]) == (1, "single_rank")


def test_one_ranks_hang_or_bug_ends_the_group_and_is_reported_as_the_cause(cluster, tmp_path):
    models = {"hangs": plug_in("Hangs"), "bug": plug_in("BadIndex"), "fine": plug_in("Healthy")}
    trials = by_model(launch(tmp_path / "sweep", models, cluster=cluster, resources={"ranks": 2, "step_time_limit": 6}))
    error = trials["hangs"]["error"]
    assert (trials["hangs"]["status"], error["cause"], error["rank"], error["step"]) == ("failed", "hang", 1, 3)
    assert "in anywhere" in error["traceback"]
    assert trials["bug"]["error"]["message"].startswith("IndexError")
    assert (len(trials["bug"]["attempts"]), trials["bug"]["triage"]) == (1, None)
    assert trials["fine"]["status"] == "completed"
    pids = [place["pid"] for trial in trials.values() for place in trial["attempts"][0]["places"]]
    wait_for(lambda: not any(map(psutil.pid_exists, pids)) and ray.available_resources().get("CPU") == 3)


def test_the_ray_dashboard_names_each_trial_and_marks_it_in_a_shared_workers_log(cluster, tmp_path):
    models = {"dashing": {"type": "lstm", **SMALL_LSTM, "hidden": {"values": [4, 8]}}}
    place = launch(tmp_path / "sweep", models, cluster=cluster).status()["trials"][0]["attempts"][0]["places"][0]
    named = [("name", "=", "0001 dashing train")]
    assert wait_for(lambda: list_tasks(filters=named, raise_on_missing_output=False), 20)
    marks = re.findall("===== trial (.*) =====", "".join(get_log(node_id=place["node_id"], pid=place["pid"])))
    steps = ("begins", "epoch 1: val mse", "epoch 2: val mse", "ends well")
    expected = [f"000{trial} dashing train {what}" for trial in (1, 2) for what in steps]
    assert [re.sub(r" [\d.]+$", "", mark) for mark in marks[:8]] == expected


def test_the_ray_dashboard_shows_a_failed_trial_as_failed_with_its_error(cluster, tmp_path):
    sweep = launch(tmp_path / "sweep", {"doomed": plug_in("BugAtStep40")}, cluster=cluster, train={"epochs": 5})
    place = sweep.status()["trials"][0]["attempts"][0]["places"][0]
    failed = [("name", "=", "0001 doomed train"), ("state", "=", "FAILED")]
    (task,) = wait_for(lambda: list_tasks(filters=failed, detail=True, raise_on_missing_output=False), 20)
    assert "ZeroDivisionError" in task.error_message
    assert "FAILED at step 40: ZeroDivisionError" in "".join(get_log(node_id=place["node_id"], pid=place["pid"]))


def test_a_killed_worker_costs_at_most_an_epoch_and_changes_nothing(cluster, tmp_path):
    models = {"net": plug_in("KilledOnce", marker=str(tmp_path / "killed"))}
    killed = launch(tmp_path / "first", models, cluster=cluster, train={"epochs": 4})
    spared = launch(tmp_path / "second", models, train={"epochs": 4})
    (trial,) = killed.status()["trials"]
    assert (trial["status"], trial["epochs"], trial["error"], len(trial["attempts"])) == ("completed", 4, None, 2)
    assert [attempt.epochs for attempt in Folder(killed.path).state().trials["0001"].attempts[:2]] == [2, 2]
    torch.testing.assert_close(weights_of(killed, "0001"), weights_of(spared, "0001"), rtol=0, atol=0)


@pytest.mark.parametrize("resources", [{"ranks": 9}, {"device": "cuda"}, {"cpus": 64}])
def test_a_request_that_can_never_be_met_is_refused_with_what_there_is(cluster, tmp_path, resources):
    with pytest.raises(sweeps.InputError, match=r"nodes are 1 × \(3 CPU, 0 GPU\)"):
        launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, cluster=cluster, resources=resources, whole=True)
    assert not (tmp_path / "sweep").exists()


@pytest.fixture
def gpu_nodes(cluster):
    nodes = [cluster.add_node(num_cpus=4, num_gpus=2, without=["GLOO_SOCKET_IFNAME"]) for _ in range(2)]
    yield nodes
    for node in nodes:
        if node in cluster.cluster.worker_nodes:
            cluster.cluster.remove_node(node)


def test_ranks_on_two_nodes_give_the_same_weights_as_one_rank(cluster, gpu_nodes, tmp_path):
    models = {"lstm": MODELS["lstm"], "named": plug_in("NamesItsInterface")}
    one = launch(tmp_path / "one", models)
    two = launch(tmp_path / "two", models, cluster=cluster, resources={"device": "cpu", "gpus": 1, "ranks": 3})
    assert len({place["node_id"] for place in by_model(two)["lstm"]["attempts"][0]["places"]}) == 2
    torch.testing.assert_close(weights_of(two, "0001"), weights_of(one, "0001"), rtol=1e-3, atol=1e-4)
    assert set(re.findall(r"gloo on (\w+)", Folder(two.path).output("0002").read_text())) == {"lo"}


def test_two_gpu_trials_get_distinct_gpus_and_the_sweep_outlives_a_node(cluster, gpu_nodes, tmp_path):
    out = tmp_path / "sweep"

    def kill_a_busy_node():
        wait_for(lambda: epochs_done(out) and all(trial.epochs for trial in Folder(out).state().trials.values()))
        cluster.cluster.remove_node(gpu_nodes[0], allow_graceful=False)

    killer = threading.Thread(target=kill_a_busy_node)
    killer.start()
    models = {"net": plug_in("Slow", salt={"values": [1, 2]})}
    sweep = launch(
        out,
        models,
        cluster=cluster,
        search={"concurrency": 2},
        train={"epochs": 20, "patience": None},
        resources={"device": "cpu", "gpus": 1, "ranks": 2},
    )
    killer.join()
    trials = sweep.status()["trials"]
    assert [(trial["status"], trial["epochs"], trial["error"]) for trial in trials] == [("completed", 20, None)] * 2
    assert (
        len({(place["node_id"], *place["gpus"]) for trial in trials for place in trial["attempts"][0]["places"]}) == 4
    )
    assert max(len(trial["attempts"]) for trial in trials) > 1


def test_ray_job_submit_runs_a_sweep_whose_plug_in_imports_a_file_beside_it(cluster, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "models.py").write_text(
        "from torch import nn\nfrom parts.head import head\n\nclass Net(nn.Module):\n"
        "    def __init__(self, shape):\n        super().__init__()\n        self.head = head(shape)\n\n"
        "    def forward(self, past):\n        return self.head(past.flatten(1)).unsqueeze(-1)\n"
    )
    (work / "parts").mkdir()
    (work / "parts/head.py").write_text(
        "from torch import nn\nhead = lambda s: nn.Linear(s.lookback * s.inputs, s.horizon)\n"
    )
    write_spec(work / "spec.yaml", {"mine": {"class": "models.py:Net"}})
    submit = [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "job",
        "submit",
        "--address",
        f"http://{cluster.cluster.webui_url}",
    ]
    entry = [sys.executable, "-m", "sweeps", "launch", "spec.yaml", "--out", str(tmp_path / "sweep")]
    result = subprocess.run(
        [*submit, "--working-dir", str(work), "--", *entry], capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stdout + result.stderr
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    assert sweep.status()["trials"][0]["attempts"][0]["places"][0]["node_id"] == cluster.head.node_id
    assert (sweep.path / "code/1/parts/head.py").exists()
