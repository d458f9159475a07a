import itertools
import math

import numpy as np
import pytest
import torch
import torchsde

from sweeps.models import noise as noise_module
from sweeps.models.noise import Increments, Noise
from sweeps.models.sde import reference
from sweeps.models.sde.field import Grid
from sweeps.models.sde.solvers import SOLVERS, choose_solver
from sweeps.models.settings import SDESettings
from sweeps.trainers.forecasting.build import build_model
from sweeps.trainers.forecasting.records import ModelConfig
from tests.kit import ROOT, SHAPE, random_inputs, relative_error
from tests.sdeint.equations import ORDERS

NOISES = ("diagonal", "additive", "general")
VALID = [
    {"solver": solver, "sde_type": sde_type, "noise": noise}
    for solver, row in SOLVERS.items()
    for sde_type in row.sde_types
    for noise in NOISES
    if noise in row.noises
]


def named(combination):
    return "-".join(combination.values())


def gradients(irregular=False, source=None, **settings):
    torch.manual_seed(0)
    settings = {"state": 3, "hidden": 4, "encoder": 4, "paths": 4, "patch": 2, "engine": "torchsde", **settings}
    config = ModelConfig("sde", settings | {"dynamics": source}, {"state": 3} if source else {}, source)
    model = build_model(config, SHAPE, code=ROOT / "examples").double()
    paths = model(random_inputs(irregular=irregular, dtype=torch.float64), Noise(1, 5)).paths
    paths.square().mean().backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


def adjoint_error(**settings):
    direct, adjoint = (gradients(backprop=mode, **settings) for mode in ("direct", "adjoint"))
    return relative_error(
        *(torch.cat([g.flatten() for n, g in grads.items() if "linear" not in n]) for grads in (adjoint, direct))
    )


@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("backprop", ["direct", "adjoint"])
@pytest.mark.parametrize("combination", VALID, ids=named)
def test_every_parameter_gets_a_gradient(combination, backprop, irregular):
    grads = gradients(irregular, backprop=backprop, **combination)
    assert any(name.startswith("encoder") for name in grads)
    assert [name for name, grad in grads.items() if grad is None or not 0 < grad.norm() < math.inf] == []


@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("noise", NOISES)
def test_the_reversible_heun_adjoint_equals_direct_backprop_in_every_parameter(noise, irregular):
    direct, adjoint = (
        gradients(irregular, solver="reversible_heun", noise=noise, steps=2, backprop=b) for b in ("direct", "adjoint")
    )
    assert max(relative_error(adjoint[name], direct[name]) for name in direct) < 1e-10


@pytest.mark.parametrize("irregular", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_checkpoints_give_direct_backprops_gradient_in_every_parameter(solver, irregular):
    direct, again = (gradients(irregular, solver=solver, steps=5, backprop=b) for b in ("direct", "checkpoint"))
    assert max(relative_error(again[name], direct[name]) for name in direct) < 1e-12


@pytest.mark.parametrize("combination", [c for c in VALID if c["solver"] != "reversible_heun"], ids=named)
def test_other_adjoints_converge_to_direct_backprop(combination):
    coarse, fine = adjoint_error(steps=1, **combination), adjoint_error(steps=32, **combination)
    assert fine < coarse / 3
    assert fine < 0.05


@pytest.mark.parametrize("irregular", [False, True])
def test_a_users_dynamics_train_in_both_backprop_modes(irregular):
    source = "my_sde.py:MeanReverting"
    assert gradients(irregular, source, backprop="adjoint")["dynamics.log_rate"].all()  # or zeros would agree below
    assert adjoint_error(irregular=irregular, source=source, solver="reversible_heun") < 1e-10


class GeometricBrownian(torch.nn.Module):
    noise_type, drift, volatility = "diagonal", 0.5, 0.8

    def __init__(self, sde_type):
        super().__init__()
        self.sde_type = sde_type

    def f(self, t, y):
        return (self.drift - (self.sde_type == "stratonovich") * self.volatility**2 / 2) * y

    def g(self, t, y):
        return self.volatility * y

    def exact(self, t, w):
        return torch.exp((self.drift - self.volatility**2 / 2) * t + self.volatility * w)


@pytest.mark.parametrize(("solver", "sde_type"), [(s, t) for s, row in SOLVERS.items() for t in row.sde_types])
def test_geometric_brownian_motion_converges_to_its_closed_form_at_the_solvers_order(solver, sde_type):
    sde, y0, counts, errors = (
        GeometricBrownian(sde_type),
        torch.ones(2000, 1, dtype=torch.float64),
        [16, 32, 64, 128],
        [],
    )
    for steps in counts:
        increments = Increments(Noise(steps, 2000), steps, motions=1, paths=1)
        end = reference.solve(sde, y0, Grid(1, steps, 1 / steps), increments, solver, "direct")[-1]
        brownian = torch.cat(list(increments.chunks(y0))).sum(0) / steps**0.5
        errors.append((end - sde.exact(1, brownian)).abs().mean().item())
    assert -np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(ORDERS[solver], abs=0.15)


def test_each_row_is_solved_to_its_own_observation_times():
    class Clock(GeometricBrownian):
        def f(self, t, y):
            return 2 * t * torch.ones_like(y)  # so y = t^2

        def g(self, t, y):
            return torch.zeros_like(y)

    gaps = torch.tensor([[0.5, 2.0], [3.0, 0.1], [1.0, 1.0]])
    increments = Increments(Noise(0, 2), 6, motions=1, paths=1)
    states = reference.solve(
        Clock("stratonovich"), torch.zeros(2, 1), Grid(3, 2, gaps / 2), increments, "heun", "direct"
    )
    torch.testing.assert_close(states[:, 0], gaps.cumsum(0) ** 2)


def test_a_long_adjoint_solve_draws_the_same_noise_again_chunk_by_chunk(monkeypatch):
    monkeypatch.setattr(noise_module, "CHUNK_ELEMENTS", 200)
    assert Increments(Noise(1, 5), 20, 3, 4).chunk_steps == 3
    assert adjoint_error(solver="reversible_heun", steps=5) < 1e-10


@pytest.mark.parametrize(
    ("solver", "sde_type", "noise"), list(itertools.product(SOLVERS, ("ito", "stratonovich"), NOISES))
)
def test_the_table_allows_just_what_torchsde_does(solver, sde_type, noise):
    class Anything(GeometricBrownian):
        noise_type = noise

        def g(self, t, y):
            return torch.ones_like(y) if noise == "diagonal" else y.new_ones(*y.shape, 2)

    def works(call):
        try:
            call()
        except ValueError:
            return False
        return True

    theirs = works(lambda: torchsde.sdeint(Anything(sde_type), torch.ones(1, 3), [0, 1], method=solver, dt=1))
    assert works(lambda: choose_solver(solver, sde_type, noise)) == theirs


def test_a_refused_combination_names_one_that_works():
    with pytest.raises(ValueError, match=r'"euler" solves Ito SDEs.*Use "heun".*or set sde_type to "ito"'):
        SDESettings(solver="euler", sde_type="stratonovich")
    with pytest.raises(ValueError, match='"fused" needs backprop "direct"'):
        SDESettings(engine="fused", backprop="adjoint")
