"""Our own Brownian increments: for our solver, and as torchsde's `bm`."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
import torchsde
from torch import Tensor

from sweeps.models.noise import Increments, Noise
from sweeps.models.sde.solve.mesh import Mesh

TICKS = 32  # in a step of the grid; a power of two


class DrawnPath:
    """Serves a mesh's steps, holding one chunk of them at a time. `like` has a row for each path."""

    def __init__(self, increments: Increments, like: Tensor, areas: bool = False) -> None:
        self._increments, self._like, self._areas = increments, like.detach(), areas
        self._chunk_steps, self._held = increments.chunk_steps, dict[str, tuple[int, Tensor]]()

    def __call__(self, mesh: Mesh, span: range) -> tuple[Tensor, ...]:
        if span.step < 0:
            return tuple(part.flip(0) for part in self(mesh, span[::-1]))
        numbers = range(mesh.first + span.start, mesh.first + span.stop)
        dt = self._stacked(mesh.lengths[span.start : span.stop])
        dW = self.normals(numbers) * (root := dt.sqrt())
        return (dW, (dW / 2 + self.normals(numbers, "area") * root / 12**0.5) * dt) if self._areas else (dW,)

    def normals(self, steps: range, stream: str = "brownian") -> Tensor:
        """`[steps, rows, motions]`."""
        parts, size = [], self._chunk_steps
        for index in range(steps.start // size, -(-steps.stop // size)):
            if stream not in self._held or self._held[stream][0] != index:
                self._held[stream] = index, self._increments.chunk(index, self._like, stream)
            parts.append(self._held[stream][1][max(0, steps.start - index * size) : steps.stop - index * size])
        return torch.cat(parts).transpose(1, 2).contiguous()

    def _stacked(self, lengths: Sequence[Any]) -> Tensor:
        """`[steps, rows or 1, 1]`. A number reaches a device as a kernel's argument, which is no copy."""
        if isinstance(lengths[0], Tensor):
            return torch.stack(list(lengths))
        return torch.cat([self._like.new_full((len(list(run)), 1, 1), dt) for dt, run in groupby(lengths)])


class TimedBrownian(torchsde.BaseBrownian):
    """One path on the user's own clock, over the grid `t0, t0 + dt, ..., t1`, whose last step may be short.

    A time is rounded to a `TICKS`-th of a step, which absorbs the solver's rounding. The adjoint leaves the grid
    when `ts` does, so between its points the path is filled in by Brownian bridges.
    """

    levy_area_approximation = "foster"  # so that every solver starts, and the error below is the one that is seen

    def __init__(self, noise: Noise, t0: float, t1: float, dt: float, size: int, like: Tensor) -> None:
        if not (t1 > t0 and dt > 0 and size >= 1):
            raise ValueError(f"step.brownian needs t0 < t1, dt > 0 and size >= 1, not {t0}, {t1}, {dt} and {size}.")
        steps = max(1, math.ceil((t1 - t0) / dt - 0.5 / TICKS))
        self._increments, self._like = Increments(noise, steps, size, paths=1), like.detach()
        self._path, self._t0, self._t1, self._dt = DrawnPath(self._increments, like), t0, t1, dt

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._like), self._increments.motions

    @property
    def dtype(self) -> torch.dtype:
        return self._like.dtype

    @property
    def device(self) -> torch.device:
        return self._like.device

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"

    def __call__(self, ta: Any, tb: Any = None, return_U: bool = False, return_A: bool = False) -> Tensor:
        if return_U or return_A:
            raise ValueError(
                "This solver needs a Lévy area, which step.brownian lacks. torchsde's default, srk, is one such. "
                'Pass method="euler" or "milstein" for an Ito SDE, and "midpoint" or "reversible_heun" otherwise.'
            )
        start, stop = (0, self._tick(ta)) if tb is None else (self._tick(ta), self._tick(tb))
        parts = [
            self._until(step, min(TICKS, stop - step * TICKS)) for step in range(start // TICKS, -(-stop // TICKS))
        ]
        if start % TICKS:
            parts.append(-self._until(*divmod(start, TICKS)))
        return sum(parts[1:], parts[0]) if parts else self._like.new_zeros(self.shape)

    def _length(self, step: int) -> float:
        return self._dt if step < self._increments.steps - 1 else self._t1 - self._t0 - step * self._dt

    def _tick(self, time: Any) -> int:
        elapsed, steps = float(time) - self._t0, self._increments.steps
        if not -self._dt / 2 <= elapsed <= self._t1 - self._t0 + self._dt / 2:
            raise ValueError(f"step.brownian was made for {self._t0:g} to {self._t1:g}, not for {float(time):g}.")
        step = min(max(0, int(elapsed / self._dt)), steps - 1)
        return step * TICKS + min(max(0, round(TICKS * (elapsed - step * self._dt) / self._length(step))), TICKS)

    def _until(self, step: int, tick: int) -> Tensor:
        """How far the path has moved from the start of `step` to its `tick`, found by bisection."""
        length = self._length(step)
        low, high, at_low, at_high = 0, TICKS, None, self._path.normals(range(step, step + 1))[0] * length**0.5
        while high != tick:
            middle = (low + high) // 2
            draw = self._increments.noise.normal(("bridge", step, middle), self.shape[1], like=self._like).T
            mean = at_high / 2 if at_low is None else (at_low + at_high) / 2
            at_middle = mean + draw * (length * (high - low) / TICKS / 4) ** 0.5
            if tick <= middle:
                high, at_high = middle, at_middle
            else:
                low, at_low = middle, at_middle
        return at_high
