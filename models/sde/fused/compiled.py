"""Hands float32 host tensors to the Numba kernels."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from sweeps.models.kernels import arrays
from sweeps.models.kernels import sde as kernel
from sweeps.models.kernels.simd import WIDTH
from sweeps.models.sde.fused.problem import Problem
from sweeps.models.sde.solvers import Scheme


def _whole_tiles(array: np.ndarray) -> np.ndarray:
    """Pads the last axis, which is rows, with zeros."""
    missing = -array.shape[-1] % WIDTH
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)]) if missing else array


def _scratch(state: int, width: int) -> np.ndarray:
    return torch.empty(kernel.scratch_length(state, width), WIDTH).numpy()  # torch aligns it to a cache line


def forward(problem: Problem, scheme: Scheme, keep: bool) -> tuple[Tensor, Tensor]:
    """The states at the observations, and the tape."""
    *parts, dt, noise = arrays(*problem)
    dt, noise, width = _whole_tiles(dt), _whole_tiles(noise), len(parts[1])
    steps, state, rows = noise.shape
    states = torch.empty(state, len(dt), rows).numpy()
    tape = torch.empty(rows * steps * scheme.stages * kernel.record_length(state, width) if keep else 0)
    kernel.forward((*parts, dt, noise), tuple(scheme), states, tape.numpy(), _scratch(state, width))
    return torch.from_numpy(np.ascontiguousarray(states[..., : len(parts[0])]).swapaxes(0, 1)), tape


def backward(problem: Problem, scheme: Scheme, tape: Tensor, state_grads: Tensor) -> list[Tensor]:
    y0, inner, outer, drift_bias, slope, diffusion_bias, dt = arrays(*problem[:-1])
    weights = np.ascontiguousarray(inner.T), np.ascontiguousarray(outer.T), slope
    incoming = np.ascontiguousarray(_whole_tiles(state_grads.numpy().swapaxes(0, 1)))
    grads = [np.zeros(part.shape, np.float32) for part in (y0, inner, outer.T, drift_bias, slope, diffusion_bias)]
    scratch = _scratch(*weights[0].shape)
    kernel.backward(weights, _whole_tiles(dt), tuple(scheme), tape.numpy(), incoming, tuple(grads), scratch)
    grads[2] = grads[2].T
    return [torch.from_numpy(grad) for grad in grads]


@cache
def load() -> None:
    """Compile the kernels, or read them from the disk cache, now and not within a step's time limit."""
    problem = Problem(*(torch.zeros([1] * axes) for axes in (2, 2, 2, 2, 1, 2, 2, 3)))
    states, tape = forward(problem, Scheme(1.0), keep=True)
    backward(problem, Scheme(1.0), tape, states)
