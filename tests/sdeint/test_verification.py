"""`checkpoint` and `adjoint` raise an error where they cannot give the gradient that `direct` does."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import sweeps
from tests.kit import ACCELERATORS

DEFERRED_OPTIONS = {
    "checkpoint": {"backprop": "checkpoint", "method": "midpoint"},
    "adjoint": {"backprop": "adjoint", "method": "midpoint"},
    "reversible": {"backprop": "adjoint", "method": "reversible_heun"},
    "torchsde": {"backprop": "adjoint", "method": "midpoint", "options": {"grad_free": True}},
}
pytestmark = [
    pytest.mark.parametrize("device", ["cpu", *ACCELERATORS], indirect=True),
    pytest.mark.parametrize("options", DEFERRED_OPTIONS.values(), ids=DEFERRED_OPTIONS),
]


class Linear(nn.Module):
    """dy = (weight * y + forcing(t, y)) dt + 0.1 y dW, for which y = 0 is a fixed point if there is no forcing."""

    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self, forcing):
        super().__init__()
        self.weight, self.forcing = nn.Parameter(torch.tensor(-0.5)), forcing

    def f(self, t, y):
        return self.weight * y + self.forcing(t.to(y.device), y)

    def g(self, t, y):
        return 0.1 * y


def solve(sde, device, options, start=1.0):
    torch.manual_seed(0)
    y0 = torch.full((2, 1), start, device=device, requires_grad=True)
    return sweeps.sdeint(sde.to(device), y0, [0.0, 1.0], dt=1 / 20, **options)[-1].sum()


@pytest.mark.parametrize("storage", ["attribute", "list"])
def test_a_loss_that_uses_a_penalty_from_the_drift_is_an_error_and_one_that_ignores_it_is_not(device, options, storage):
    def accumulate_penalty(t, y):
        term = y.square().mean()
        sde.penalties = [sde.penalties[0] + term] if storage == "attribute" else [*sde.penalties, term]
        return 0

    sde = Linear(accumulate_penalty)
    sde.penalties = [0]
    solve(sde, device, options).backward()
    assert sde.weight.grad > 0

    sde.penalties = [0]
    loss = solve(sde, device, options) + sum(sde.penalties)
    with pytest.raises(RuntimeError, match="stored during the solve"):
        torch.autograd.grad(loss, sde.weight)


FORCINGS = {
    "periodic, after a delay": (lambda scale, t, y: scale * (6 * (t - 0.1).clamp(min=0)).sin(), 1.0),
    "brief": (lambda scale, t, y: scale * ((t > 0.7) & (t < 0.8)), 1.0),
    "at a fixed point": (lambda scale, t, y: scale * y, 0.0),
}


@pytest.mark.parametrize("name", FORCINGS)
def test_a_change_that_the_first_step_does_not_show_is_an_error(device, options, name):
    forcing, start = FORCINGS[name]
    config = SimpleNamespace(scale=1.0)
    sde = Linear(lambda t, y: forcing(config.scale, t, y))
    loss = solve(sde, device, options, start)
    loss.backward(retain_graph=True)
    config.scale = 1.1
    with pytest.raises(RuntimeError, match="has changed since it was solved"):
        loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="has changed since it was solved"):
        torch.autograd.grad(loss, sde.weight, create_graph=True)


def test_a_drift_that_draws_from_pythons_generator_is_an_error(device, options):
    loss = solve(Linear(lambda t, y: random.random() * y), device, options)
    with pytest.raises(RuntimeError, match="generator other than torch's"):
        loss.backward()


def test_dropout_is_repeated_by_checkpoints_and_is_an_error_under_an_adjoint(device, options):
    def compute_gradient(options):
        sde = Linear(lambda t, y: nn.functional.dropout(y, 0.5))
        return torch.autograd.grad(solve(sde, device, options), sde.weight)[0].item()

    if options["backprop"] == "checkpoint":
        assert compute_gradient(options) == pytest.approx(compute_gradient(options | {"backprop": "direct"}), rel=1e-5)
    else:
        with pytest.raises(RuntimeError, match="draws random numbers"):
            compute_gradient(options)
