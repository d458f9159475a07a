"""The times that a solve steps through, and how the times that were asked for lie among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

Scalar = float | Tensor  # a tensor in a compiled graph, or `[rows, 1]` where each row has its own times


@dataclass(frozen=True)
class Mesh:
    times: Sequence[Scalar]  # of its points; step n goes from point n to point n + 1
    lengths: Sequence[Scalar]  # of its steps
    kept: Sequence[int]  # the points after the first whose states are wanted, in order; the last is one
    first: int = 0  # the number that its first step has in the noise

    @staticmethod
    def through(times: np.ndarray, kept: Iterable[int]) -> "Mesh":
        return Mesh(times.tolist(), np.diff(times).tolist(), sorted(set(kept) - {0}))


class Outputs:
    """The mesh for the times `ts`, and their states from its own. Both are rounded just as torchsde rounds them.

    That matters: a drift that looks its time up in a table may get another row from a time one bit away.
    """

    def __init__(self, ts: np.ndarray, dt: float) -> None:
        self.ts, self.dt = ts, ts.dtype.type(dt)
        times = np.array(_points(ts[0], ts[-1], self.dt))
        after = np.searchsorted(times, ts)
        self._around: list[tuple[int, int, float, float]] = []  # for each of `ts`, two points and their weights
        for t, late in zip(ts, after.tolist(), strict=True):
            if times[late] == t:
                self._around.append((late, late, 0.0, 1.0))
            else:
                start, end = times[late - 1 : late + 1]
                weights = (end - t) / (end - start), (t - start) / (end - start)
                self._around.append((late - 1, late, float(weights[0]), float(weights[1])))
        self.mesh = Mesh.through(times, (point for around in self._around for point in around[:2]))

    def states(self, y0: Tensor, kept: Sequence[Tensor]) -> list[Tensor]:
        at = {0: y0} | dict(zip(self.mesh.kept, kept, strict=True))
        return [
            at[late] if early == late else torch.add(at[early] * first, at[late], alpha=second)
            for early, late, first, second in self._around
        ]

    def mesh_back(self) -> Mesh:
        """The one that torchsde's adjoint goes back on, starting anew from each of `ts`."""
        times, kept = [self.ts[0]], []
        for early, late in pairwise(self.ts):
            times += [-time for time in reversed(_points(-late, -early, self.dt)[:-1])]
            kept.append(len(times) - 1)
        return Mesh.through(np.array(times), kept)


def _points(first: np.floating, last: np.floating, dt: np.floating) -> list[np.floating]:
    times = [first]
    while times[-1] < last:
        times.append(min(times[-1] + dt, last))
        if not times[-1] > times[-2]:
            raise ValueError(f"dt={dt:g} is lost in rounding at t={times[-1]:g}. Use a larger dt, or `ts` in float64.")
    return times
