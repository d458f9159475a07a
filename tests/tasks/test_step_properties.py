import itertools

import numpy as np
import pytest
import torch
import torchsde
from hypothesis import given
from hypothesis import strategies as st

from sweeps.trainers.group import Group, micro_batches
from sweeps.trainers.objective import MicroBatch
from sweeps.trainers.schedule import Schedule
from sweeps.trainers.settings import TrainSettings
from sweeps.trainers.tasks.step import Step


def step_of(items, rows=None, seed=0):
    rows = rows or slice(0, items)
    return Step(MicroBatch("train", np.arange(items), rows, seed, 1, 0.5, torch.device("cpu")), torch.float32)


@given(st.integers(2, 300), st.integers(2, 9), st.integers(0, 99))
def test_with_pairing_each_epoch_has_every_item_once_and_no_batch_of_one(items, size, seed):
    schedule = Schedule(TrainSettings(epochs=1, batch_size=size), items, seed, paired=True)
    batches = [schedule.batch(step + 1) for step in range(schedule.steps)]
    assert sorted(np.concatenate(batches)) == list(range(items))
    assert 2 <= min(map(len, batches)) <= max(map(len, batches)) <= max(3, size)


@given(st.integers(2, 40), st.integers(1, 5), st.integers(1, 9), st.integers(1, 2))
def test_the_pieces_make_up_the_batch_and_draw_what_it_would(items, ranks, size, least):
    pieces = [
        rows for rank in range(ranks) for rows in micro_batches(Group(rank, ranks).share(items, least), size, least)
    ]
    assert least <= min(rows.stop - rows.start for rows in pieces)
    assert max(rows.stop - rows.start for rows in pieces) <= max(size, 2 * least - 1)

    def draws(step):
        return torch.cat([step.randn(2), step.brownian(1, 2, 0.3, 3)(1.1, 1.95), step.randn().unsqueeze(1)], dim=1)

    assert torch.equal(torch.cat([draws(step_of(items, rows)) for rows in pieces]), draws(step_of(items)))


@given(st.lists(st.floats(-1, 2), min_size=3, max_size=3))
def test_a_brownian_motion_is_one_path_whatever_is_asked_of_it(times):
    (first, middle, last), motion = sorted(times), step_of(3).brownian(-1, 2, 0.4, 2)
    torch.testing.assert_close(motion(first, middle) + motion(middle, last), motion(first, last))
    torch.testing.assert_close(motion(last) - motion(first), motion(first, last))


def test_increments_on_the_grid_and_off_it_are_independent_with_their_length_as_variance():
    times, step = [0, 0.05, 0.4, 0.5, 0.7, 1.025, 1.1], step_of(40_000)  # each is a 32nd of a step
    motion = step.brownian(0, 1.1, 0.4, 1)
    scaled = [motion(start, stop) / (stop - start) ** 0.5 for start, stop in itertools.pairwise(times)]
    draws = torch.cat(
        [*scaled, step.randn(1), step.brownian(0, 1, 1, 1)(0, 1), step_of(40_000, seed=1).randn(1)], dim=1
    )
    torch.testing.assert_close(draws.T.cov(), torch.eye(9), rtol=0, atol=0.04)


class Growth(torch.nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.tensor([0.5, 0.4]))

    def f(self, t, y):
        return self.rates[0] * y

    def g(self, t, y):
        return self.rates[1] * y


@pytest.mark.parametrize("solve", [torchsde.sdeint, torchsde.sdeint_adjoint])
@pytest.mark.parametrize("times", [11, 30], ids=["on the grid", "off it"])
def test_torchsde_finds_the_closed_form_of_a_geometric_brownian_motion_and_its_gradient(solve, times):
    sde, motion = Growth(), step_of(500).brownian(0, 1, 0.01, 1)
    end = solve(sde, torch.ones(500, 1), torch.linspace(0, 1, times), bm=motion, method="milstein", dt=0.01)[-1]
    exact = torch.exp(sde.rates[0] - sde.rates[1] ** 2 / 2 + sde.rates[1] * motion(1))
    torch.testing.assert_close(end, exact, rtol=0.02, atol=0)
    found, wanted = (torch.autograd.grad(value.square().mean(), sde.rates)[0] for value in (end, exact))
    torch.testing.assert_close(found, wanted, rtol=0.1, atol=0)


def test_torchsdes_default_solver_gets_an_error_that_names_one_that_works():
    with pytest.raises(ValueError, match=r'needs a Lévy area.*method="euler"'):
        torchsde.sdeint(Growth(), torch.ones(2, 1), [0, 1], bm=step_of(2).brownian(0, 1, 0.1, 1), dt=0.1)
    with pytest.raises(ValueError, match="made for 0 to 1, not for 2"):
        step_of(2).brownian(0, 1, 0.1, 1)(0, 2)
