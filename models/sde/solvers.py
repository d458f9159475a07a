"""Which solver takes which SDE. The spec, the search, the engines and the docs all read this table."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

SDEType = Literal["ito", "stratonovich"]
NoiseType = Literal["diagonal", "additive", "general", "scalar"]
Backprop = Literal["direct", "checkpoint", "adjoint"]
SolverName = Literal["euler", "milstein", "srk", "heun", "midpoint", "euler_heun", "reversible_heun"]


class Scheme(NamedTuple):
    """A Runge-Kutta step. With d(y) = f(y) dt + g(y) dW, it is y + first d(y) + second d(y + reach d(y))."""

    first: float
    second: float = 0.0
    reach: float = 0.0

    @property
    def stages(self) -> int:
        return 2 if self.second else 1


@dataclass(frozen=True)
class Solver:
    sde_types: tuple[SDEType, ...]
    noises: tuple[NoiseType, ...] = ("diagonal", "additive", "general", "scalar")
    scheme: Scheme | None = None  # for the solvers that the fused engine has

    def takes(self, sde_type: SDEType, noise: NoiseType) -> bool:
        return sde_type in self.sde_types and noise in self.noises


SOLVERS: dict[SolverName, Solver] = {
    "euler": Solver(("ito",), scheme=Scheme(1.0)),
    "heun": Solver(("stratonovich",), scheme=Scheme(0.5, 0.5, 1.0)),
    "midpoint": Solver(("stratonovich",), scheme=Scheme(0.0, 1.0, 0.5)),
    "reversible_heun": Solver(("stratonovich",)),
    "euler_heun": Solver(("stratonovich",)),
    "milstein": Solver(("ito", "stratonovich"), ("diagonal", "additive", "scalar")),
    "srk": Solver(("ito",), ("diagonal", "additive", "scalar")),
}


def choose_solver(solver: SolverName | None, sde_type: SDEType | None, noise: NoiseType) -> tuple[SolverName, SDEType]:
    """Fill in what is left open, or raise a ValueError that names a combination that works."""
    sde_type = sde_type or SOLVERS[solver or "euler"].sde_types[0]
    fitting = [name for name, row in SOLVERS.items() if row.takes(sde_type, noise)]
    if solver is None or solver in fitting:
        return solver or fitting[0], sde_type
    row, instead = SOLVERS[solver], " or ".join(f'"{name}"' for name in fitting)
    if noise not in row.noises:
        raise ValueError(f'solver: "{solver}" does not take {noise} noise. Use {instead}, or set noise to "diagonal".')
    raise ValueError(
        f'solver: "{solver}" solves {row.sde_types[0].title()} SDEs, but sde_type is "{sde_type}". '
        f'Use {instead}, or set sde_type to "{row.sde_types[0]}".'
    )


def fused_obstacle(solver: SolverName, noise: NoiseType, backprop: str, dynamics: str | None) -> str | None:
    """Why the fused engine cannot run this combination, or None if it can."""
    if dynamics:
        return "runs only the built-in dynamics"
    if backprop != "direct":
        return 'needs backprop "direct"'
    if noise != "diagonal":
        return 'needs noise "diagonal"'
    if SOLVERS[solver].scheme is None:
        return "needs solver " + " or ".join(f'"{name}"' for name, row in SOLVERS.items() if row.scheme)
    return None
