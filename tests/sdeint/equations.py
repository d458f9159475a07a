"""SDEs as people write them for torchsde."""

import torch
import torchsde
from torch import nn

import sweeps
from sweeps.models.sde.solvers import SOLVERS

ROWS, STATE = 5, 3
CASES = [(method, kind, noise) for method, row in SOLVERS.items() for kind in row.sde_types for noise in row.noises]
BACKPROPS = ("direct", "checkpoint", "adjoint")
# Strong orders, on geometric Brownian motion. Reversible Heun's is 1/2 in general.
ORDERS = {"euler": 0.5, "milstein": 1, "srk": 1.5, "heun": 1, "midpoint": 1, "euler_heun": 1, "reversible_heun": 1}


class Neural(nn.Module):
    """Both terms depend on the time, and the drift on a context that is no parameter of its own."""

    def __init__(self, sde_type="ito", noise_type="diagonal"):
        super().__init__()
        torch.manual_seed(0)
        self.sde_type, self.noise_type = sde_type, noise_type
        self.motions = {"diagonal": STATE, "scalar": 1}.get(noise_type, 2)
        self.drift = nn.Sequential(nn.Linear(STATE + 1, 6), nn.Tanh(), nn.Linear(6, STATE))
        self.prior = nn.Linear(STATE, STATE)
        self.spread = nn.Linear(STATE, STATE * (1 if noise_type == "diagonal" else self.motions))
        self.double()
        self.start, self.source = (torch.randn(ROWS, STATE, dtype=torch.float64, requires_grad=True) for _ in "ab")

    def begin(self):
        self.context = self.source.tanh()
        return self.start * 1

    def inputs(self):
        return [self.start, self.source, *self.parameters()]

    def f(self, t, y):
        return self.drift(torch.cat([y, t.expand(len(y), 1)], dim=1)) * self.context

    def h(self, t, y):
        return self.prior(y)

    def g(self, t, y):
        values = (self.spread(torch.ones_like(y) if self.noise_type == "additive" else y) + t).sigmoid()
        return values if self.noise_type == "diagonal" else values.view(len(y), STATE, -1)


def brownian(sde, ts, logqp=False, area="space-time"):
    size = ROWS, sde.motions + (logqp and sde.noise_type == "diagonal")
    return torchsde.BrownianInterval(ts[0], ts[-1], size, torch.float64, entropy=1, levy_area_approximation=area)


def their_adjoint(sde, y0, ts, **options):
    return torchsde.sdeint_adjoint(sde, y0, ts, adjoint_params=[sde.context, *sde.parameters()], **options)


def outcome(solve, sde, ts, **options):
    """Everything that the solve returns, and then every gradient."""
    results = torch.utils._pytree.tree_leaves(solve(sde, sde.begin(), ts, **options))
    loss = sum((result * torch.arange(result.numel()).view_as(result).cos()).sum() for result in results)
    return [*results, *torch.autograd.grad(loss, sde.inputs(), allow_unused=True, materialize_grads=True)]


def assert_same(ours, theirs, within=1e-11):
    torch.testing.assert_close(ours, theirs, rtol=within, atol=within)


def compare(sde, ts, backprop="direct", area="space-time", **options):
    exact = backprop != "adjoint" or options.get("method") == "reversible_heun"
    options = {"dt": 1 / 16, **options}
    motions = [brownian(sde, ts, options.get("logqp", False), area) for _ in range(2)]
    ours = outcome(sweeps.sdeint, sde, ts, bm=motions[0], backprop=backprop, **options)
    assert_same(ours, outcome(torchsde.sdeint if exact else their_adjoint, sde, ts, bm=motions[1], **options))
