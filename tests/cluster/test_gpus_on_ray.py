"""Ray's logical GPUs, which are the simulated device to torch, or nothing at all."""

import socket

import psutil
import pytest
import torch

from sweeps.cluster.rank import interface_of
from sweeps.record import journal
from sweeps.record.folder import Folder
from sweeps.record.state import fold
from tests.kit import simulator
from tests.sweeping import SMALL_LSTM, command, launch, plug_in, write_spec


@pytest.fixture
def one_gpu(cluster):
    node = cluster.add_node(num_cpus=2, num_gpus=1)
    yield cluster
    cluster.cluster.remove_node(node)


def shares_at_once(folder):
    """Those of the attempts that are running, after each event."""
    first, *entries = journal.read(folder.journal)
    state = fold([first])
    for entry in entries:
        state.apply(entry)
        yield [trial.attempts[-1].plan.gpus for trial in state.live.values() if trial.attempts[-1].began]


def test_small_trials_share_a_gpu_and_a_large_one_does_not(one_gpu, tmp_path):
    """Of 8 GiB. The last of the small block outgrows its share."""
    meeting = tmp_path / "meeting"
    meeting.mkdir()
    models = {
        "small": plug_in("Greedy", size={"values": [0.01, 0.02, 0.03, 0.5]}, meeting=str(meeting)),
        "large": plug_in("Greedy", size={"values": [3, 3.1]}),
    }
    sections = {"search": {"concurrency": None}, "train": {"epochs": 1, "steps_per_epoch": 3}}
    sections["resources"] = {"step_time_limit": 60}
    sweep = launch(tmp_path / "sweep", models, cluster=one_gpu, setup=[simulator()], **sections)
    trials = {trial.config["model"]["size"]: trial for trial in Folder(sweep.path).state().trials.values()}
    attempts = {size: [one for one in trial.attempts if one.trains] for size, trial in trials.items()}
    assert {(trial.ending, trial.attempts[0].plan.device) for trial in trials.values()} == {("completed", "sim")}
    shares = {size: [one.plan.gpus for one in each] for size, each in attempts.items()}
    assert shares == {0.01: [1], 0.02: [1 / 8], 0.03: [1 / 8], 0.5: [1 / 8, 1], 3: [1], 3.1: [1]}
    assert {share for shares in shares_at_once(Folder(sweep.path)) if len(shares) > 1 for share in shares} == {1 / 8}
    assert "out of memory" in attempts[0.5][0].failure.message
    assert attempts[0.5][1].plan.change == "whole_gpu"


def test_where_torch_has_no_use_for_rays_gpu_auto_takes_the_cpu_and_cuda_is_refused(one_gpu, tmp_path):
    spec = write_spec(tmp_path / "spec.yaml", {"lstm": SMALL_LSTM})
    result = command("launch", spec, "--out", tmp_path / "auto", "--address", one_gpu.address)
    assert (result.returncode, "Training on cpu" in result.stdout + result.stderr) == (0, True)
    assert f"Ray sees a GPU, but torch {torch.__version__}" in result.stdout + result.stderr
    refused = launch(tmp_path / "cuda", {"lstm": SMALL_LSTM}, cluster=one_gpu, resources={"device": "cuda"}).status()
    assert (refused["state"], refused["trials"][0]["epochs"]) == ("failed", 0)
    assert f"torch {torch.__version__}" in refused["reason"]


def test_gloo_is_given_the_interface_that_has_the_nodes_address():
    for name, addresses in psutil.net_if_addrs().items():
        assert {interface_of(one.address) for one in addresses if one.family == socket.AF_INET} <= {name}
    assert (interface_of("127.0.0.1") in ("lo", "lo0"), interface_of("192.0.2.1")) == (True, None)
