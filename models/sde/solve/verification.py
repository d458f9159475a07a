"""Checks that the backward pass of a `checkpoint` or `adjoint` solve differentiates the function that was solved."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from sweeps.models.sde.solve.conditions import Conditions
from sweeps.models.sde.solve.mesh import Scalar
from sweeps.models.sde.solve.methods import State
from sweeps.models.sde.solve.reads import leaves, read_by
from sweeps.models.sde.solve.terms import Terms

PROBE_TIME = 0.382  # as a fraction of the solve; far from any simple ratio, where a periodic term could be zero
PROBE_OFFSET = 0.01
MIN_TOLERANCE = 16  # in units of the dtype's epsilon; each step adds one, for kernels that are not deterministic

_CHANGED = (
    "The SDE has changed since it was solved, so its backward pass would be wrong. Its own attributes and those of its "
    "modules may change, but not another object's, a variable that its methods close over, a cache, or a tensor in "
    'place. Nor may it draw from a generator other than torch\'s. Call backward first, or use backprop="direct".'
)
_SIDE_OUTPUT = (
    "The loss depends on a tensor that the SDE stored during the solve, such as a penalty that its drift accumulates. "
    'Only backprop="direct" keeps the graph for that. Use it, or integrate the term as one more column of y.'
)
_RANDOM = (
    'The SDE draws random numbers, as dropout does, and backprop="adjoint" would draw others in the backward pass. '
    'Use backprop="checkpoint", which repeats them.'
)


class _SideOutputGuard(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state_size: int, *tensors: Tensor) -> State:
        return tuple(tensor.detach() for tensor in tensors[:state_size])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(_SIDE_OUTPUT)


def guard_state(state: State, reads: Sequence[Tensor]) -> State:
    """Return `state` as the start of a graph that is to be dropped. A gradient that reaches it raises an error.

    The node depends on `reads`, so that autograd runs it whichever of their gradients are requested.
    """
    return _SideOutputGuard.apply(len(state), *leaves(state), *reads)


def check_same_values(recomputed: Sequence[Tensor], stored: Sequence[Tensor], step_count: int) -> None:
    """Raise if a result of `step_count` steps differs by more than rounding. This reads one value from the device."""
    pairs = [(new.detach(), old) for new, old in zip(recomputed, stored, strict=True)]
    first = pairs[0][1]
    if first.is_cpu and all(torch.equal(new, old) for new, old in pairs):
        return
    if first.is_cuda and torch.cuda.is_current_stream_capturing():
        return  # a CUDA graph replays no Python, and its eager warm-up has been checked
    differences = []
    for new, old in pairs:
        tolerance = (MIN_TOLERANCE + step_count) * torch.finfo(old.dtype).eps
        new, old = new.nan_to_num(0, 0, 0), old.nan_to_num(0, 0, 0)
        size = old.abs()
        differences.append(((new - old).abs() > tolerance * (size + size.mean())).any())
    if torch.stack(differences).any():
        raise RuntimeError(_CHANGED)


class Probe:
    """The drift and the diffusion at a point off the path.

    A path that stays at a fixed point has the same values after a change that alters its gradient.
    """

    def __init__(self, sde: Terms, conditions: Conditions, t: Scalar, y: Tensor, motion_count: int) -> None:
        self.sde, self.conditions, self.t = sde, conditions, t
        self.y = (1 - PROBE_OFFSET) * y.detach() + PROBE_OFFSET / 2  # which keeps a state in (0, 1) there
        self.dW = self.y.new_ones(len(y), motion_count)
        (self.value, self.is_random), self.reads = read_by(self._evaluate)

    def evaluate_at(self, y: Tensor) -> Tensor:
        return self.sde.advance(torch.zeros_like(y), self.t, y, 1.0, self.dW)

    def _evaluate(self) -> tuple[Tensor, bool]:
        with self.conditions.restored(), torch.enable_grad():
            return self.evaluate_at(*leaves([self.y])).detach(), self.conditions.has_random_state_changed()

    def check_deterministic(self) -> None:
        if self.is_random:
            raise RuntimeError(_RANDOM)

    def evaluate_again(self) -> Tensor:
        """Return the value as it is now. Raise if the SDE now reads other tensors that need a gradient."""
        (value, _), reads = read_by(self._evaluate)
        if {id(tensor) for tensor in reads} - {id(tensor) for tensor in self.reads}:
            raise RuntimeError(_CHANGED)
        return value
