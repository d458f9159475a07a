"""The fused solve in torch operations, for any device. `problem` has the formulas."""

import torch
from torch import Tensor

from sweeps.models.sde.fused.problem import Problem
from sweeps.models.sde.solvers import Scheme


def _rows_last(*parts: Tensor) -> list[Tensor]:
    """As the noise is."""
    return [part.T.contiguous() for part in parts]


def _per_step(problem: Problem) -> tuple[int, Tensor, Tensor]:
    """Steps per observation, then each step's dt `[steps, 1, rows]` and dW `[steps, state, rows]`."""
    steps = len(problem.noise) // len(problem.dt)
    dt = problem.dt[:, None, None].expand(-1, steps, 1, -1).flatten(0, 1)
    return steps, dt, problem.noise * dt.sqrt()


def forward(problem: Problem, scheme: Scheme, keep: bool) -> tuple[Tensor, Tensor]:
    """The states at the observations, and the points where d was evaluated, `[steps * stages, state, rows]`."""
    y, inner, outer, drift_bias, slope, diffusion_bias, *_ = problem
    y, drift_bias, diffusion_bias = _rows_last(y, drift_bias, diffusion_bias)
    steps, dts, dws = _per_step(problem)
    slope = slope.unsqueeze(1)
    states, points = [], []

    def increment(point: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        if keep:
            points.append(point)
        hidden = torch.addmm(drift_bias, inner, point).tanh_()
        drift = outer @ hidden if outer.numel() else hidden
        return torch.addcmul(diffusion_bias, slope, point).sigmoid_().mul_(dw).addcmul_(drift, dt)

    for step, (dt, dw) in enumerate(zip(dts, dws, strict=True), start=1):
        change = increment(y, dt, dw)
        if scheme.second:
            y = y.add(increment(y.add(change, alpha=scheme.reach), dt, dw), alpha=scheme.second)
        y = y.add(change, alpha=scheme.first)
        if step % steps == 0:
            states.append(y)
    return torch.stack(states), torch.stack(points) if keep else y.new_empty(0)


def backward(problem: Problem, scheme: Scheme, points: Tensor, state_grads: Tensor) -> list[Tensor]:
    """Only the chain through time is a loop. All else is done for every step at once."""
    _, inner, outer, drift_bias, slope, diffusion_bias, *_ = problem
    drift_bias, diffusion_bias = _rows_last(drift_bias, diffusion_bias)
    steps, dts, dws = _per_step(problem)
    stages = scheme.stages
    points = points.unflatten(0, (-1, stages))
    dts, dws, slope = dts.unsqueeze(1), dws.unsqueeze(1), slope.unsqueeze(1)
    hidden = (inner @ points).add_(drift_bias).tanh_()
    gate = torch.addcmul(diffusion_bias, slope, points).sigmoid_()
    # These start as the factors in a and e that do not depend on v, and `pull` completes them in place.
    a, e = (1 - hidden.square()).mul_(dts), (1 - gate).mul_(gate).mul_(dws)
    pulled = []

    def pull(v: Tensor, step: int, stage: int) -> Tensor:
        pulled.append(v)
        through_drift = a[step, stage].mul_(outer.T @ v if outer.numel() else v)
        return torch.addmm(e[step, stage].mul_(v) * slope, inner.T, through_drift)

    grad = torch.zeros_like(state_grads[0])
    for step in reversed(range(len(points))):
        if (step + 1) % steps == 0:
            grad = grad + state_grads[step // steps]
        if scheme.second:
            late = pull(grad * scheme.second, step, 1)
            grad = grad + late + pull((grad * scheme.first).add_(late, alpha=scheme.reach), step, 0)
        else:
            grad = grad + pull(grad, step, 0)

    u = torch.stack(pulled[::-1]).view_as(points) * dts
    return [
        grad.T,
        (a @ points.mT).sum((0, 1)),
        (u @ hidden.mT).sum((0, 1)) if outer.numel() else torch.zeros_like(outer),
        a.sum((0, 1)).T,
        (e * points).sum((0, 1, 3)),
        e.sum((0, 1)).T,
    ]
