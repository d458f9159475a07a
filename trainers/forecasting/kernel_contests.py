"""Each kernel against the torch operations that it stands in for, once for each device and size in a process.

Triton is imported within the contest, so that a missing or broken one is an objection like any other.
"""

from functools import cache, partial

import torch
from torch import Tensor

from sweeps.models import philox
from sweeps.models.noise import derive_seed
from sweeps.models.sde.fused.engine import FusedEngine
from sweeps.models.sde.fused.problem import Problem
from sweeps.models.sde.solvers import Scheme
from sweeps.trainers.contest import objection
from sweeps.trainers.torch_settings import in_ieee

ROWS, OBSERVATIONS, STEPS = 37, 4, 2  # the rows leave a tile part filled
TOLERANCE = 1e-4


@cache
def against_noise(device: torch.device, timed: bool) -> str | None:
    def draws(triton: bool) -> list[Tensor]:
        draw = philox.draw
        if triton:
            from sweeps.models.gpu.random import draw
        seed, stream = derive_seed("seed"), derive_seed("stream")
        return [draw(seed, stream, 63, range(3, ROWS), normal, device) for normal in (False, True)]

    return objection(partial(draws, True), partial(draws, False), 0.0, device, timed)


@cache
def against_solve(scheme: Scheme, state: int, hidden: int, device: torch.device, timed: bool) -> str | None:
    generator, width = torch.Generator().manual_seed(0), hidden or state

    def random(*shape: int, scale: float = 1.0) -> Tensor:
        return (scale * torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")).to(device)

    problem = Problem(
        y0=random(ROWS, state),
        inner=random(width, state, scale=state**-0.5),
        outer=random(state, hidden, scale=width**-0.5),
        drift_bias=random(ROWS, width),
        slope=random(state),
        diffusion_bias=random(ROWS, state),
        dt=random(OBSERVATIONS, ROWS, scale=0.1).abs(),
        noise=random(OBSERVATIONS * STEPS, state, ROWS),
    )
    direction = random(OBSERVATIONS, state, ROWS)

    def both_passes(triton: bool) -> list[Tensor]:
        backend = FusedEngine(scheme, frozenset({"triton_solve"} if triton else ())).backend(problem.y0)
        states, tape = backend.forward(problem, scheme, keep=True)
        return [states, *backend.backward(problem, scheme, tape, direction)]

    with in_ieee():
        return objection(partial(both_passes, True), partial(both_passes, False), TOLERANCE, device, timed)
