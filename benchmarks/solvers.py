"""One SDE solve, forward and backward on one thread: Euler, diagonal noise.

Like for like, every side gets the same noise, drawn beforehand, and must give the same gradients. With their
defaults, each draws its own noise, and torchsde's adjoint goes back by Milstein's method.
"""

import importlib.util
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torchsde

from benchmarks.timing import arguments, as_a_worker, race, race_header
from sweeps.models import gpu
from sweeps.models.kernels import ON_CPU
from sweeps.models.noise import Increments, Noise
from sweeps.models.sde import reference
from sweeps.models.sde.field import Field, Grid
from sweeps.models.sde.fused.engine import FusedEngine
from sweeps.models.sde.solvers import SOLVERS

SIZES = [(512, 32, 0, 100), (64, 8, 32, 100), (256, 16, 64, 48)]  # batch, state, hidden, steps
DT = 1 / 128  # exact in floating point: torchsde is far slower off its grid
KERNELS = ON_CPU | {"triton_noise", "triton_solve"}  # each applies only on its own kind of device
Gradients = Sequence[Any]  # y0's comes first


@dataclass(frozen=True)
class DrawnIncrements(Increments):
    normals: torch.Tensor = field(kw_only=True)  # [steps, state, batch]

    @property
    def chunk_steps(self) -> int:
        return self.steps

    def chunk(self, *_: Any, **__: Any) -> torch.Tensor:
        return self.normals


class DrawnBrownian(torchsde.BaseBrownian):
    levy_area_approximation, shape, dtype, device = "none", None, None, None

    def __init__(self, increments: torch.Tensor, dt: float = DT) -> None:
        """`[steps, batch, state]`."""
        self.steps, self.dt = increments.unbind(), dt
        self.shape, self.dtype, self.device = increments.shape[1:], increments.dtype, increments.device

    def __call__(self, ta: Any, tb: Any = None, return_U: bool = False, return_A: bool = False) -> torch.Tensor:
        if float(tb) - float(ta) < self.dt / 2:  # a step that rounding has left over
            return torch.zeros_like(self.steps[0])
        return self.steps[min(round(float(ta) / self.dt), len(self.steps) - 1)]

    def __repr__(self) -> str:
        return "DrawnBrownian()"


class Problem:
    """Every engine gets the same drift and diffusion, and returns the gradients of the state at the end."""

    def __init__(self, batch: int, state: int, hidden: int, steps: int, device: str) -> None:
        def weights(*shape: int) -> torch.Tensor:
            return (torch.randn(*shape, device=device) * shape[-1] ** -0.5).requires_grad_()

        outer, width = weights(state, hidden) if hidden else None, hidden or state
        self.field = Field(
            "ito",
            "diagonal",
            weights(width, state),
            outer,
            weights(batch, width),
            weights(state),
            weights(batch, state),
        )
        self.y0, self.steps, self.seeds = weights(batch, state), steps, itertools.count()
        self.grid = Grid(1, steps, DT)
        self.name = f"batch {batch}, state {state}, {f'hidden {hidden}' if hidden else 'one tanh layer'}, {steps} steps"
        self.engine = FusedEngine(SOLVERS["euler"].scheme, KERNELS if gpu.fits(state, hidden) else ON_CPU)

    @cached_property
    def normals(self) -> torch.Tensor:
        return torch.randn(self.steps, *self.y0.T.shape, device=self.y0.device)

    @cached_property
    def increments(self) -> torch.Tensor:
        return self.normals.mT.contiguous() * DT**0.5

    @cached_property
    def brownian(self) -> DrawnBrownian:
        return DrawnBrownian(self.increments)

    def _our_noise(self, drawn: bool) -> Increments:
        sizes = Noise(next(self.seeds), len(self.y0), kernels=KERNELS), self.steps, self.y0.shape[1], 1
        return DrawnIncrements(*sizes, normals=self.normals) if drawn else Increments(*sizes)

    def _backward(self, end: torch.Tensor) -> Gradients:
        return torch.autograd.grad(end.square().mean(), [self.y0, *self.field.parameters()])

    def fused(self, drawn: bool) -> Gradients:
        return self._backward(self.engine.solve(self.field, self.y0, self.grid, self._our_noise(drawn)))

    def unfused(self, backprop: str, drawn: bool = False) -> Gradients:
        return self._backward(
            reference.solve(self.field, self.y0, self.grid, self._our_noise(drawn), "euler", backprop)
        )

    def torchsde(self, adjoint: bool, drawn: bool) -> Gradients:
        """Its own Brownian motion is told the step, which is its fastest setting."""
        end, like = self.steps * DT, self.y0
        bm = self.brownian if drawn else torchsde.BrownianInterval(0.0, end, size=like.shape, device=like.device, dt=DT)
        backward = {"adjoint_params": self.field.parameters(), "adjoint_method": "euler" if drawn else None}
        solve = partial(torchsde.sdeint_adjoint, **backward) if adjoint else torchsde.sdeint
        return self._backward(solve(self.field, like, torch.tensor([0.0, end]), bm=bm, method="euler", dt=DT)[-1])

    def diffrax(self) -> Callable[[], Gradients]:
        """Compiled, with the noise drawn beforehand and every step kept."""
        import diffrax
        import jax
        import lineax

        field = self.field
        parts = (self.y0, field.inner, field.outer, field.drift_bias, field.slope, field.diffusion_bias)
        arrays = [None if part is None else jax.numpy.asarray(part.detach().cpu().numpy()) for part in parts]

        def loss(arrays: Any, increments: Any) -> Any:
            y0, inner, outer, drift_bias, slope, diffusion_bias = arrays

            def drift(t: Any, y: Any, _: Any) -> Any:
                hidden = jax.numpy.tanh(y @ inner.T + drift_bias)
                return hidden if outer is None else hidden @ outer.T

            def diffusion(t: Any, y: Any, _: Any) -> Any:
                return lineax.DiagonalLinearOperator(jax.nn.sigmoid(slope * y + diffusion_bias))

            noise = diffrax.ControlTerm(diffusion, lambda start, _: increments[(start / DT).astype(int)])
            terms = diffrax.MultiTerm(diffrax.ODETerm(drift), noise)
            options = {"max_steps": self.steps, "adjoint": diffrax.RecursiveCheckpointAdjoint(checkpoints=self.steps)}
            return (diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, self.steps * DT, DT, y0, **options).ys ** 2).mean()

        gradient, drawn = jax.jit(jax.grad(loss)), jax.numpy.asarray(self.increments.cpu().numpy())
        return lambda: jax.block_until_ready(gradient(arrays, drawn))


def like_for_like(name: str, ours: Callable[[], Gradients], theirs: Callable[[], Gradients]) -> None:
    own, other = (np.asarray(g.cpu() if isinstance(g, torch.Tensor) else g) for g in (ours()[0], theirs()[0]))
    if np.linalg.norm(own - other) > 1e-4 * np.linalg.norm(other):
        raise SystemExit(f"{name}: the two sides do not compute the same gradients.")
    race(name, ours, theirs)


def main() -> None:
    device = arguments(__doc__).parse_args().device
    as_a_worker()
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its threads
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["JAX_PLATFORMS"] = device
    problems = [Problem(*size, device) for size in SIZES]
    print("Like for like:\n")
    race_header()
    for p in problems:
        like_for_like(f"fused, {p.name}: torchsde direct", partial(p.fused, True), partial(p.torchsde, False, True))
    for p in problems:
        ours, theirs = partial(p.unfused, "adjoint", True), partial(p.torchsde, True, True)
        like_for_like(f"adjoint, {p.name}: `sdeint_adjoint`", ours, theirs)
    if importlib.util.find_spec("diffrax"):
        for p in problems:
            like_for_like(f"fused, {p.name}: diffrax", partial(p.fused, True), p.diffrax())
    else:
        print("\ndiffrax is not installed, so it was left out: pip install '.[peers]'")
    print("\nEach with its defaults:\n")
    race_header()
    for p in problems:
        race(f"fused, {p.name}: torchsde direct", partial(p.fused, False), partial(p.torchsde, False, False))
    for p in problems:
        race(f"adjoint, {p.name}: `sdeint_adjoint`", partial(p.unfused, "adjoint"), partial(p.torchsde, True, False))


if __name__ == "__main__":
    main()
