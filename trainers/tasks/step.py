"""The `step` that a user's task is given."""

import torch
from torch import Tensor

from sweeps.models.noise import Noise, derive_seed
from sweeps.models.sde.brownian import TimedBrownian
from sweeps.trainers.objective import MicroBatch


class Step:
    """An item's draws depend on the seed, the step, the order of the calls and its place in the whole batch."""

    def __init__(self, micro: MicroBatch, dtype: torch.dtype) -> None:
        self.number, self.progress = micro.step, micro.progress
        self._micro, self._dtype, self._calls, self._over = micro, dtype, 0, False

    def __repr__(self) -> str:
        return f"Step(number={self.number}, progress={self.progress:.3g})"

    def randn(self, *shape: int) -> Tensor:
        """Standard normals `[items, *shape]`, on the device. As in torch, the shape may be one tuple."""
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        return self._noise().by_row(*sizes, like=self._like())

    def brownian(self, t0: float, t1: float, dt: float, size: int) -> TimedBrownian:
        """A Brownian motion of shape `[items, size]` on that grid, for torchsde's `bm=`."""
        return TimedBrownian(self._noise(), float(t0), float(t1), float(dt), int(size), self._like())

    def end(self) -> None:
        self._over = True

    def _noise(self) -> Noise:
        if self._over:  # it would get other numbers, and so a wrong gradient
            raise RuntimeError(
                "step.randn or step.brownian was called in the backward pass, or after it. Activation checkpointing "
                "and the adjoint run your code again there: draw before that code, and pass the numbers in."
            )
        self._calls += 1
        return Noise(derive_seed(self._micro.seed, self._calls), len(self._micro.items), self._micro.rows)

    def _like(self) -> Tensor:
        return torch.empty(len(self._micro.own_items), 0, dtype=self._dtype, device=self._micro.device)
