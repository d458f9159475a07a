"""A solve: a method's step, repeated over a mesh."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from sweeps.models.sde.solve.compiled import CHUNK, Compiled
from sweeps.models.sde.solve.mesh import Mesh
from sweeps.models.sde.solve.methods import METHODS, State, Steps
from sweeps.models.sde.solve.terms import Terms
from sweeps.models.sde.solvers import SolverName

Path = Callable[[Mesh, range], tuple[Tensor, ...]]  # the noise of those steps, which is the same each time


@dataclass(frozen=True)
class Solve:
    sde: Terms
    method: SolverName
    mesh: Mesh
    path: Path
    compiled: Compiled | None = None
    is_pure: bool = False  # whether the SDE is known to have no side effects, randomness or outside state

    @cached_property
    def kept(self) -> frozenset[int]:
        return frozenset(self.mesh.kept)

    def spans(self, length: int) -> list[range]:
        """The numbers of its steps, so many at a time."""
        count = len(self.mesh.lengths)
        return [range(start, min(start + length, count)) for start in range(0, count, length)]

    def steps(self, span: range) -> Steps:
        return Steps(self.mesh, span, self.path(self.mesh, span))

    def run(self, state: State, steps: Steps) -> tuple[list[Tensor], State]:
        """The y at the kept points among those steps, and the state after the last."""
        ys, state = self.compiled.run(state, steps) if self.compiled else ([], state)
        for step in steps[len(ys) :]:
            state = METHODS[self.method](self.sde, state, step)
            ys.append(state[0])
        return [y for number, y in zip(steps.span, ys, strict=True) if number + 1 in self.kept], state

    def direct(self, state: State) -> list[Tensor]:
        """The y at every kept point, and then the rest of the last state. Autograd records each step."""
        kept: list[Tensor] = []
        for span in self.spans(8 * CHUNK):
            ys, state = self.run(state, self.steps(span))
            kept += ys
        return [*kept, *state[1:]]
