"""One random SDE, solved step by step and by the fused engine on the same noise."""

from functools import partial

import torch

from sweeps.models.noise import Increments, Noise
from sweeps.models.sde import reference
from sweeps.models.sde.field import Field, Grid
from sweeps.models.sde.fused.engine import FusedEngine
from sweeps.models.sde.solvers import SOLVERS
from tests.kit import relative_error

FUSED_SOLVERS = [name for name, row in SOLVERS.items() if row.scheme]
# Rows, state, hidden, observations and steps: the default search's, and odd ones.
SIZES = [(16, 8, 32, 6, 1), (32, 16, 64, 3, 2), (1, 1, 1, 1, 1), (19, 3, 37, 2, 3), (33, 13, 0, 4, 1), (5, 16, 0, 1, 4)]


def worst_difference(solver, rows, state, hidden, observations, steps, irregular, seed=0, engine=None, **like):
    """Of the paths and each gradient. The reference is in float64 on the CPU, and the fused engine as `like` says."""

    def results(solve, **like):
        torch.manual_seed(seed)

        def weights(*shape, size=1.0):
            return (size * torch.randn(*shape)).to(**like or {"device": "cpu"}).requires_grad_()

        width = hidden or state
        outer = weights(state, hidden, size=hidden**-0.5) if hidden else None
        inner, y0 = weights(width, state, size=state**-0.5), weights(rows, state)
        parts = inner, outer, weights(rows, width, size=3), weights(state), weights(rows, state)
        field, dt = Field(SOLVERS[solver].sde_types[0], "diagonal", *parts), 1 / (observations * steps)
        grid = Grid(observations, steps, (0.1 + torch.rand(observations, rows)).to(y0) * dt if irregular else dt)
        paths = solve(field, y0, grid, Increments(Noise(seed, rows), observations * steps, state, 1))
        direction = weights(observations, state, rows)
        return [paths.detach(), *torch.autograd.grad((paths * direction).sum(), [y0, *field.parameters()])]

    theirs = results(partial(reference.solve, solver=solver, backprop="direct"), dtype=torch.float64)
    ours = results((engine or FusedEngine(SOLVERS[solver].scheme)).solve, **like)
    return max(map(relative_error, ours, theirs))
