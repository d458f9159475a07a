"""What makes a step cheap on an accelerator changes nothing that it computes."""

from dataclasses import replace

import pytest
import torch

from sweeps.models.forecaster import Shape
from sweeps.trainers import graphs, memory
from sweeps.trainers import reports as r
from sweeps.trainers.attempt import Changes
from sweeps.trainers.forecasting.forecast_objective import forecast_program
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.run import run
from sweeps.trainers.worker import Worker
from tests.kit import ACCELERATORS, BUILT_IN, attempt, final_weights, only, reports_of, waves

pytestmark = pytest.mark.slow
EXACT = Changes(full_precision=True)
LARGEST = {  # of the default search
    "lstm": ModelConfig("lstm", {"layers": 3, "hidden": 64, "dropout": 0.3, "patch": 24}),
    "sde": ModelConfig("sde", {"encoder": 64, "state": 16, "hidden": 64, "solver": "midpoint", "patch": 24}),
}


@pytest.mark.parametrize("name", LARGEST)
def test_once_it_has_started_a_trial_uploads_only_its_windows_numbers(name):
    dataset = waves(256, Shape(inputs=9, targets=1, lookback=96, horizon=8, future=8), holes=True)
    reports = run(forecast_program(dataset), attempt(LARGEST[name], train={"batch_size": 128}, device="sim"), Worker())
    first, second = (torch.sim.uploaded for report in reports if isinstance(report, r.Epoch))
    assert second - first == 4 * (256 + len(dataset.splits["val"]))


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("room", ["for the table", "for none"])
@pytest.mark.parametrize("name", ["lstm", "sde fused"])
def test_scores_equal_the_cpus_with_dropout_holes_uneven_times_and_a_short_history(name, room, device, monkeypatch):
    if room == "for none":
        monkeypatch.setattr(memory, "room", lambda *_: 0)
    dataset = waves(holes=True)
    dataset.splits["train"].first[0] = 2
    dataset = replace(dataset, gaps=1 + dataset.inputs[:, 0] ** 2)
    there, here = (reports_of(attempt(BUILT_IN[name], device=on, changes=EXACT), dataset) for on in (device, "cpu"))
    assert there[-1].val.scores == pytest.approx(here[-1].val.scores, rel=1e-3)
    assert only(r.Alert, there) == []


def with_graphs(name, device, train=None, **options):
    """Epochs of four whole batches and a short one. The choice is given, so that it does not hang on a timing."""
    model = replace(BUILT_IN[name], settings=BUILT_IN[name].settings | {"cuda_graphs": True})
    options = {"kernels": ("cuda_graphs",), "changes": EXACT, "audit": False} | options
    return attempt(model, train={"clip": 0.05} | (train or {}), device=device, **options)


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize(
    ("name", "train", "changes"),
    [
        ("lstm", {}, EXACT),
        ("lstm", {"optimizer": "sgd"}, EXACT),
        ("lstm", {"precision": "float16"}, Changes()),
        ("sde fused", {}, EXACT),
        ("sde fused", {}, replace(EXACT, micro_batch=8)),
        ("sde adjoint", {"optimizer": "adam"}, EXACT),
    ],
)
def test_steps_that_are_replayed_as_graphs_give_the_same_weights_and_norms(name, train, changes, device):
    one = with_graphs(name, device, train, changes=changes)
    graphed, plain = (reports_of(replace(one, kernels=kernels), waves(holes=True)) for kernels in (one.kernels, ()))
    assert (only(r.KernelsChosen, graphed), only(r.Alert, graphed)) == ([r.KernelsChosen(["cuda_graphs"])], [])
    torch.testing.assert_close(final_weights(graphed), final_weights(plain), rtol=1e-3, atol=1e-4)
    assert graphed[-1].log.points("grad_norm/total") == [
        (step, pytest.approx(norm, rel=1e-3)) for step, norm in plain[-1].log.points("grad_norm/total")
    ]


@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_checkpoint_from_graphs_goes_on_with_them_or_on_the_cpu(device):
    one = with_graphs("lstm", device, {"epochs": 3})
    whole = reports_of(one)
    for on in (device, "cpu"):
        resumed = reports_of(replace(one, device=on, checkpoint=only(r.Checkpoint, whole)[0].content))
        torch.testing.assert_close(final_weights(resumed), final_weights(whole), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("stale", ["seed", "items", "rate"])
def test_a_graph_that_replays_a_stale_input_is_refused(stale, device, monkeypatch):
    call, kept = graphs._Replayed.__call__, {}

    def forgetful(self, work):
        step = next(
            cell.cell_contents for cell in work.__closure__ if isinstance(cell.cell_contents, graphs.GraphedStep)
        )
        tensor = {"seed": step._numbers[:1], "items": step._numbers[1:], "rate": step._rate}[stale]
        if self.calls >= graphs.WARM_UP:
            tensor.copy_(kept.setdefault(self, tensor.clone()))
        return call(self, work)

    monkeypatch.setattr(graphs._Replayed, "__call__", forgetful)
    reports = reports_of(with_graphs("lstm", device, {"epochs": 1}))
    assert only(r.KernelsChosen, reports) == [r.KernelsChosen([])]
    assert "its results differ" in only(r.Alert, reports)[0].message
    assert final_weights(reports)


@pytest.mark.parametrize("device", ACCELERATORS)
def test_graphs_are_left_out_with_a_word_where_a_step_must_upload(device, monkeypatch):
    one = with_graphs("lstm", device, {"epochs": 1})
    monkeypatch.setattr(memory, "room", lambda *_: 0)
    assert "no room for the table" in only(r.Alert, reports_of(one))[0].message


@pytest.mark.gpu
@pytest.mark.parametrize("name", LARGEST)
def test_on_cuda_every_kernel_and_the_graphs_win_their_contests(name):
    model = replace(LARGEST[name], settings=LARGEST[name].settings | {"cuda_graphs": True})
    reports = reports_of(attempt(model, device="cuda"))
    assert only(r.Alert, reports) == []
    assert only(r.KernelsChosen, reports)[0].kernels == [
        "triton_noise",
        *["triton_solve"] * (name == "sde"),
        "cuda_graphs",
    ]
    assert final_weights(reports)
