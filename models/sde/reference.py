"""The built-in model's solve, for whatever the fused engine does not run."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sweeps.models.noise import Increments
from sweeps.models.sde.brownian import DrawnPath
from sweeps.models.sde.field import Field, Grid
from sweeps.models.sde.solve.backprop import integrate
from sweeps.models.sde.solve.loop import Solve
from sweeps.models.sde.solve.mesh import Mesh, Scalar
from sweeps.models.sde.solve.methods import first_state
from sweeps.models.sde.solve.terms import Terms
from sweeps.models.sde.solvers import Backprop, SolverName
from sweeps.models.sde.time import Time


def solve(sde: Any, y0: Tensor, grid: Grid, increments: Increments, solver: SolverName, backprop: Backprop) -> Tensor:
    """The state at each observation, `[observations, state, rows]`, from `y0: [rows, state]`."""
    terms = Terms(sde, (lambda t: None) if isinstance(sde, Field) else partial(_clock, y0))
    times, lengths = _times(grid, y0)
    path = DrawnPath(increments, y0, areas=solver == "srk")
    # torchsde's default after Euler is Milstein's method, which costs more and cannot raise the order.
    back = "euler" if solver == "euler" else None
    # Reversible Heun oscillates where its step jumps, so it starts anew at each irregular observation.
    length = grid.steps if solver == "reversible_heun" and isinstance(grid.dt, Tensor) else len(lengths)
    ys = [y0]
    for first in range(0, len(lengths), length):
        kept = range(grid.steps, length + 1, grid.steps)
        mesh = Mesh(times[first:][: length + 1], lengths[first:][:length], kept, first)
        state = first_state(solver, terms, times[first], ys[-1])
        segment = Solve(terms, solver, mesh, path, is_pure=isinstance(sde, Field))
        ys += integrate(segment, state, backprop, back)[: len(kept)]
    return torch.stack(ys[1:]).transpose(1, 2)


def _times(grid: Grid, like: Tensor) -> tuple[Sequence[Scalar], Sequence[Scalar]]:
    """Of the mesh's points, and the steps' lengths."""
    if not isinstance(grid.dt, Tensor):
        count = grid.observations * grid.steps
        return (torch.arange(count + 1, dtype=like.dtype, device="cpu") * grid.dt).tolist(), [grid.dt] * count
    times, lengths = [torch.zeros_like(like[:, :1])], []
    for dt in grid.dt.unsqueeze(-1):
        times += [times[-1] + n * dt for n in range(1, grid.steps + 1)]
        lengths += [dt] * grid.steps
    return times, lengths


def _clock(like: Tensor, t: Scalar) -> Tensor:
    return t if isinstance(t, Tensor) else Time.of(torch.full((), t, dtype=like.dtype, device="cpu"), like.device)
