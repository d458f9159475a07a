import math

import numpy as np
import pytest
import torch

import sweeps
from sweeps.models import noise
from sweeps.models.sde.solvers import SOLVERS
from tests.sdeint.equations import BACKPROPS, ORDERS, Neural, assert_same, outcome


class Geometric:
    """Geometric Brownian motion, and beside it the Brownian motion that drives it."""

    noise_type, drift, volatility = "scalar", 0.5, 0.8

    def __init__(self, sde_type):
        self.sde_type = sde_type

    def f(self, t, y):
        return y * y.new_tensor([self.drift - (self.sde_type == "stratonovich") * self.volatility**2 / 2, 0])

    def g(self, t, y):
        return torch.stack([self.volatility * y[:, :1], torch.ones_like(y[:, :1])], dim=1)


@pytest.mark.parametrize(("method", "kind"), [(name, kind) for name, row in SOLVERS.items() for kind in row.sde_types])
def test_the_strong_order_is_the_methods(method, kind):
    torch.manual_seed(0)
    sde, counts, errors = Geometric(kind), [16, 32, 64, 128], []
    for steps in counts:
        y0 = torch.tensor([[1.0, 0.0]], dtype=torch.float64).repeat(2000, 1)
        y, w = sweeps.sdeint(sde, y0, [0, 1], dt=1 / steps, method=method)[-1].T
        errors.append((y - torch.exp(sde.drift - sde.volatility**2 / 2 + sde.volatility * w)).abs().mean().item())
    assert -np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(ORDERS[method], abs=0.15)


class Reverting:
    noise_type, sde_type = "diagonal", "ito"

    def f(self, t, y):
        return -y

    def g(self, t, y):
        return torch.full_like(y, 0.5)


def test_an_ornstein_uhlenbeck_process_has_its_moments_even_in_long_steps_with_a_short_last_one():
    """At this step they hold only if the area, too, has its right variance and its right covariance with dW."""
    torch.manual_seed(0)
    _, early, late = sweeps.sdeint(Reverting(), torch.ones(400_000, 2), [0, 0.5, 1.1], dt=0.25)
    variance = [(1 - math.exp(-2 * t)) / 8 for t in (0.5, 1.1)]
    assert late.mean().item() == pytest.approx(math.exp(-1.1), abs=0.005)
    shared = variance[0] * math.exp(-0.6)
    expected = torch.kron(torch.tensor([[variance[0], shared], [shared, variance[1]]]), torch.eye(2))
    torch.testing.assert_close(torch.cat([early, late], dim=1).T.cov(), expected, rtol=0.02, atol=0.0005)


@pytest.mark.parametrize("adaptive", [False, True])
def test_torchs_seed_decides_the_noise_and_each_call_has_its_own(adaptive):
    def two(seed):
        torch.manual_seed(seed)
        return [
            sweeps.sdeint(Reverting(), torch.ones(3, 2), [0, 1], None, "srk", 0.1, adaptive, 0.1, 0.1) for _ in "ab"
        ]

    first, second = two(0)
    assert torch.equal(first, two(0)[0])
    assert not torch.equal(first, second)
    assert not torch.equal(first, two(1)[0])


@pytest.mark.parametrize("backprop", BACKPROPS[1:])
def test_a_long_solve_draws_the_same_noise_again_chunk_by_chunk(backprop, monkeypatch):
    monkeypatch.setattr(noise, "CHUNK_ELEMENTS", 50)

    def run(way):
        sde = Neural("stratonovich")
        return outcome(sweeps.sdeint, sde, [0, 0.33, 1], dt=0.03, method="reversible_heun", backprop=way)

    assert_same(run(backprop), run("direct"))
