"""Ordinary PyTorch in a task, a plug-in and dynamics alike."""

import io
from dataclasses import replace

import pytest
import torch

from sweeps.trainers import reports as r
from sweeps.trainers.attempt import Changes
from sweeps.trainers.group import Group
from tests.kit import final_weights, on_two_ranks, only
from tests.tasks.hosts import BODIES, HOSTS, attempt_for, hosted, messages

pytestmark = pytest.mark.slow
EACH = [(host, body) for host in HOSTS for body in BODIES]


def tensors(weights):
    return {name: value for name, value in weights.items() if isinstance(value, torch.Tensor)}


@pytest.mark.parametrize(("host", "body"), EACH)
def test_it_trains_with_no_warning_resumes_bit_for_bit_and_can_be_tested(host, body):
    one = attempt_for(hosted(host, body), train={"epochs": 3})
    whole = messages(one)
    weights, checkpoints = final_weights(whole), only(r.Checkpoint, whole)
    assert only(r.Alert, whole) == []
    resumed = messages(replace(one, checkpoint=checkpoints[0].content))
    torch.testing.assert_close(tensors(final_weights(resumed)), tensors(weights), rtol=0, atol=0)
    assert resumed[-1].val == whole[-1].val
    assert isinstance(messages(replace(one, kind="test", checkpoint=checkpoints[-1].content))[-1], r.Tested)
    assert torch.load(io.BytesIO(checkpoints[-1].content), weights_only=True)["epoch"] == 3


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("body", ["Unfreezes", "Normalised", "Lazy", "Sparse", "Tied", "ExtraState"])
def test_on_a_device_it_passes_the_audit_and_learns_what_the_cpu_does(body, device):
    options = {"train": {"epochs": 1, "optimizer": "sgd"}, "watch_transfers": False}
    model, changes = hosted("task", body), Changes(full_precision=True)
    there = messages(attempt_for(model, device=device, changes=changes, **options))
    here = messages(attempt_for(model, **options))
    torch.testing.assert_close(tensors(final_weights(there)), tensors(final_weights(here)), rtol=1e-4, atol=1e-5)
    assert only(r.Alert, there) == []


@pytest.mark.parametrize("host", HOSTS)
def test_a_frozen_layer_has_no_norm_until_it_is_unfrozen_and_then_trains(host):
    reports = messages(attempt_for(hosted(host, "Unfreezes"), log_every=1))
    log = only(r.Epoch, reports)[0].log
    late = next(name for name in log.series if name.endswith("late"))
    assert [step for step, _ in log.points(late)] == [2, 3, 4]
    assert next(value for name, value in final_weights(reports).items() if name.endswith("late.bias")).all()


@pytest.mark.parametrize(
    "settings", [{"solver": "euler"}, {"solver": "srk"}, {"solver": "milstein", "backprop": "adjoint"}], ids=str
)
def test_f_and_g_trains_as_f_and_g_apart_do(settings):
    apart, joint = (
        final_weights(messages(attempt_for(hosted("dynamics", "Plain", name, **settings), train={"epochs": 1})))
        for name in ("Dynamics", "Joint")
    )
    torch.testing.assert_close(joint, apart)


def test_a_sparse_embedding_in_dynamics_trains_by_the_adjoint():
    model = hosted("dynamics", "Sparse", backprop="adjoint")
    first, second = (messages(attempt_for(model, train={"epochs": epochs})) for epochs in (1, 2))
    tables = [final_weights(reports)["dynamics.body.table.weight"] for reports in (first, second)]
    assert (tables[0] != tables[1]).any(1).tolist() == [True, True, False, False]


def train_all(group):
    attempts = {f"{h} {b}": attempt_for(hosted(h, b), train={"optimizer": "sgd", "lr": 0.1}) for h, b in EACH}
    return {name: tensors(final_weights(messages(one, group))) for name, one in attempts.items()}


def be_rank(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(train_all(Group(rank, 2)), f"{folder}/{rank}.pt")


def test_two_ranks_give_the_weights_of_one_unless_there_are_batch_statistics(tmp_path):
    on_two_ranks("tests.tasks.test_ordinary", tmp_path)
    first, second, alone = torch.load(tmp_path / "0.pt"), torch.load(tmp_path / "1.pt"), train_all(Group())
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    for name in alone:
        if "Normalised" not in name:
            torch.testing.assert_close(first[name], alone[name], rtol=1e-4, atol=1e-5, msg=name)
