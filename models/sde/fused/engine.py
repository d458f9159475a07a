"""The autograd function, over a kernel where there is one and torch operations elsewhere."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sweeps.models.kernels import ON_CPU
from sweeps.models.noise import Increments
from sweeps.models.sde.field import Field, Grid
from sweeps.models.sde.fused import portable
from sweeps.models.sde.fused.problem import Problem
from sweeps.models.sde.solvers import Scheme


class _Method(NamedTuple):
    scheme: Scheme
    backend: ModuleType
    keep: bool  # keep what a backward pass needs


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, method: _Method, *tensors: Tensor) -> Tensor:
        states, kept = method.backend.forward(Problem(*tensors), method.scheme, method.keep)
        ctx.method = method
        ctx.save_for_backward(kept, *tensors)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, state_grads: Tensor) -> tuple[Tensor | None, ...]:
        kept, *tensors = ctx.saved_tensors
        grads = ctx.method.backend.backward(Problem(*tensors), ctx.method.scheme, kept, state_grads)
        return None, *grads, None, None


@dataclass(frozen=True)
class FusedEngine:
    scheme: Scheme
    kernels: frozenset[str] = ON_CPU

    def solve(self, field: Field, y0: Tensor, grid: Grid, increments: Increments) -> Tensor:
        """The state at each observation, `[observations, state, rows]`, from `y0: [rows, state]`."""
        assert field.slope is not None
        chunks = list(increments.chunks(y0))
        problem = Problem(
            y0,
            field.inner,
            y0.new_empty(y0.shape[1], 0) if field.outer is None else field.outer,
            field.drift_bias,
            field.slope,
            field.diffusion_bias,
            grid.dt if isinstance(grid.dt, Tensor) else y0.new_full((grid.observations, len(y0)), grid.dt),
            chunks[0] if len(chunks) == 1 else torch.cat(chunks),
        )
        return _Solve.apply(_Method(self.scheme, self.backend(y0), keep=torch.is_grad_enabled()), *problem)

    def backend(self, like: Tensor) -> ModuleType:
        """Numba and Triton load only where they are used."""
        if like.dtype != torch.float32:
            return portable
        if like.is_cpu and "numba" in self.kernels:
            from sweeps.models.sde.fused import compiled

            return compiled
        if not like.is_cpu and "triton_solve" in self.kernels:
            from sweeps.models.gpu import sde

            return sde
        return portable
