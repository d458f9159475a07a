"""Where torch on CUDA does what no CPU shows. The simulated device does the same."""

import pytest
import torch
from torch import nn

from sweeps.cluster import demand
from sweeps.trainers import graphs, update
from sweeps.trainers import reports as r
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.state.checkpoint import TrainingState
from tests.kit import ACCELERATORS, final_weights, only, reports_of
from tests.tasks.hosts import attempt_for, messages
from tests.trainers.test_on_device import with_graphs

TASK = """
import torch

class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2, dtype=torch.{}))

    def data(self, split):
        return torch.arange(4)

    def loss(self, batch, step):
        {}
        return self.weight.abs().float().sum() * (3e34 if step.number == 2 and self.training else 1)
"""


def written(folder, dtype="float32", line=""):
    (folder / "task.py").write_text(TASK.format(dtype, line))
    return ModelConfig("task", source="task.py:Task")


def test_a_fatal_error_is_reported_though_every_later_call_raises_too(tmp_path, device, monkeypatch):
    monkeypatch.setattr(torch.sim, "spoilt", None)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", torch.sim.empty_cache)
    model = written(tmp_path, line='torch.sim.spoilt = torch.sim.cuda_error("device-side assert triggered")')
    failure = messages(attempt_for(model, device=device, audit=False), code=tmp_path)[-1]
    assert (failure.step, failure.message.partition("\n")[0]) == (1, "CUDA error: device-side assert triggered")


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_gradients_that_cudas_kernel_refuses_are_unscaled_and_their_overflow_is_skipped(tmp_path, dtype, device):
    train = {"precision": "float16", "optimizer": "sgd", "momentum": 0.0, "lr": 0.25, "epochs": 3}
    one = attempt_for(written(tmp_path, dtype), train=train, device=device, audit=False)
    reports = messages(one, code=tmp_path)
    assert final_weights(reports)["weight"].tolist() == [0.5, 0.5]  # two steps of three
    assert TrainingState.load(reports[-2].content).optimizer["scaler"]["scale"] == 2**15


def test_in_bfloat16_the_loss_is_scaled_only_for_cudnns_rnn():
    cases = [("cuda", nn.LSTM(1, 1)), ("cuda", nn.Linear(1, 1)), ("cpu", nn.LSTM(1, 1))]
    assert [update.needs_scaler("bfloat16", *case) for case in cases] == [True, False, False]


@pytest.mark.parametrize(
    ("set_by_ray", "wanted"),
    [
        ({"CUDA_VISIBLE_DEVICES": "3"}, {}),
        ({"HIP_VISIBLE_DEVICES": "3"}, {"HIP_VISIBLE_DEVICES": "1,3"}),
        ({"ZE_AFFINITY_MASK": "3"}, {"ZE_AFFINITY_MASK": "1,3"}),
        ({"HIP_VISIBLE_DEVICES": "3", "ROCR_VISIBLE_DEVICES": "4,5,6,7"}, {"HIP_VISIBLE_DEVICES": "1,3"}),
    ],
)
def test_a_rank_sees_its_trials_gpus_by_whichever_variable_ray_has_set(set_by_ray, wanted):
    assert demand.widened(set_by_ray, ["3"], "1,3") == wanted | {"CUDA_VISIBLE_DEVICES": "1,3"}


def test_a_failed_capture_names_its_cause_and_asks_for_a_new_process_without_graphs(device, monkeypatch):
    stream, passes = torch.sim.current, graphs.Learner.passes

    def reading(learner, *arguments):
        shares = passes(learner, *arguments)
        shares["loss"].item()
        return shares

    monkeypatch.setattr(graphs.Learner, "passes", reading)
    *reports, last = reports_of(with_graphs("lstm", device))
    assert "not permitted when stream is capturing" in only(r.Alert, reports)[0].message
    assert (only(r.KernelsChosen, reports), only(r.Epoch, reports), last.blameless) == ([r.KernelsChosen([])], [], True)
    assert torch.sim.current is stream


def test_the_streams_workspaces_are_cleared_after_a_trial(device):
    assert final_weights(reports_of(with_graphs("lstm", device, {"epochs": 1})))
    assert torch.sim.workspaces == set()
