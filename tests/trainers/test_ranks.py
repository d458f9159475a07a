"""Data parallelism with plain processes. tests/cluster has the same on Ray."""

from dataclasses import replace

import pytest
import torch

from sweeps.trainers.attempt import Changes
from sweeps.trainers.forecasting.forecast_objective import forecast_program
from sweeps.trainers.group import Group, backend
from sweeps.trainers.run import run
from sweeps.trainers.worker import Worker
from tests.kit import ACCELERATOR, BUILT_IN, attempt, faulty, final_weights, on_two_ranks, waves

MODELS = BUILT_IN | {"plug-in": faulty("Healthy")}


def train_all(device, group, changes):
    attempts = {
        name: attempt(model, train={"optimizer": "sgd", "epochs": 1}, device=device) for name, model in MODELS.items()
    }
    program, worker = forecast_program(waves(windows=33, holes=True)), Worker(ACCELERATOR, group)
    return {
        name: final_weights(list(run(program, replace(one, changes=changes), worker))) for name, one in attempts.items()
    }


def be_rank(rank, device, folder):
    index = rank if device == "cuda" else None
    if device == "cuda":
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group(backend(device), f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(
        train_all(device, Group(rank, 2, index), Changes(full_precision=True, micro_batch=3)), f"{folder}/{rank}.pt"
    )


@pytest.mark.parametrize("device", ["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu(2))])
@pytest.mark.slow
def test_two_ranks_in_micro_batches_give_the_weights_of_one(device, tmp_path):
    attempt(BUILT_IN["lstm"], device=device)  # which skips where the device cannot be simulated
    on_two_ranks("tests.trainers.test_ranks", device, tmp_path)
    alone = train_all("cpu", Group(), Changes())
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-4, atol=1e-5)
