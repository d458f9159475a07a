"""One step of each method. `solvers.SOLVERS` says which SDEs each takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sweeps.models.sde.solve.mesh import Mesh, Scalar
from sweeps.models.sde.solve.reads import pull
from sweeps.models.sde.solve.terms import Terms, plus
from sweeps.models.sde.solvers import SolverName

State = tuple[Tensor, ...]  # y, and then whatever else the method carries from step to step


class Step(NamedTuple):
    t: Scalar
    dt: Scalar
    end: Scalar  # t + dt, as the mesh has rounded it
    dW: Tensor
    area: Tensor | None = None  # the integral of W - W(t) over the step, for `srk`


@dataclass(frozen=True)
class Steps:
    """Some steps of a mesh, forwards or backwards."""

    mesh: Mesh
    span: range
    noise: tuple[Tensor, ...]  # dW, and the area if that is needed, each `[steps, rows, motions]`

    def __iter__(self) -> Iterator[Step]:
        times, lengths = self.mesh.times, self.mesh.lengths
        for n, *noise in zip(self.span, *self.noise, strict=True):
            yield Step(times[n], lengths[n], times[n + 1], *noise)

    def __getitem__(self, some: slice) -> "Steps":
        return Steps(self.mesh, self.span[some], tuple(part[some] for part in self.noise))


Method = Callable[[Terms, State, Step], State]


def euler(sde: Any, state: Any, step: Step) -> Any:
    """This and `midpoint` ask only for `advance`, so the adjoint goes back by them too."""
    (y,) = state
    return (sde.advance(y, step.t, y, step.dt, step.dW),)


def midpoint(sde: Any, state: Any, step: Step) -> Any:
    (y,) = state
    middle = sde.advance(y, step.t, y, step.dt / 2, step.dW / 2)
    return (sde.advance(y, step.t + step.dt / 2, middle, step.dt, step.dW),)


def heun(sde: Terms, state: State, step: Step) -> State:
    (y,) = state
    guess = sde.advance(y, step.t, y, step.dt, step.dW)
    return (sde.advance(y.lerp(guess.to(y.dtype), 0.5), step.end, guess, step.dt / 2, step.dW / 2),)


def euler_heun(sde: Terms, state: State, step: Step) -> State:
    (y,) = state
    guess, drift = sde.diffuse(y, step.t, y, step.dW), sde.f(step.t, y)
    return (sde.diffuse(plus(y.lerp(guess.to(y.dtype), 0.5), drift, step.dt), step.end, guess, step.dW / 2),)


def reversible_heun(sde: Terms, state: State, step: Step) -> State:
    """Kidger et al. 2021. The same step with its times and its noise reversed undoes it."""
    y, f, g, z = state
    z = sde.add_product(plus(2 * y - z, f, step.dt), g, step.dW)
    next_f, next_g = sde.f_and_g(step.end, z)
    return sde.add_product(plus(y, f + next_f, step.dt / 2), g + next_g, step.dW / 2), next_f, next_g, z


def milstein(sde: Terms, state: State, step: Step) -> State:
    """As in torchsde, g's Jacobian is transposed, which is the same where each entry sees only its own coordinate."""
    if sde.noise_type == "additive":
        return euler(sde, state, step)
    (y,) = state
    drift = sde.f(step.t, y)
    g, slope = _linearised(lambda y: sde.g(step.t, y).flatten(1), y)
    return (torch.addcmul(plus(y, drift, step.dt), g, step.dW) + slope(g * double_integral(sde, step.dt, step.dW)),)


def double_integral(sde: Terms, dt: Scalar, dW: Tensor) -> Tensor:
    """Of dW dW, over a step."""
    return (dW * dW - dt if sde.ito else dW * dW) / 2


def _linearised(function: Callable[[Tensor], Tensor], y: Tensor) -> tuple[Tensor, Callable[[Tensor], Scalar]]:
    """Its value, and its vector-Jacobian product."""
    # `func.vjp` is slower and takes fewer layers, but neither Dynamo nor inference mode allows `autograd.grad`.
    if torch.compiler.is_compiling() or torch.is_inference_mode_enabled():
        value, vjp = torch.func.vjp(function, y)[:2]
        return value, lambda vector: vjp(vector)[0]
    with torch.enable_grad():
        y = y if y.requires_grad else y.detach().requires_grad_()
        value = function(y)

    def product(vector: Tensor) -> Scalar:
        (found,) = pull([value], [vector], [y], graph=torch.is_grad_enabled())
        return 0.0 if found is None else found

    return value, product


def srk(sde: Terms, state: State, step: Step) -> State:
    """Rößler 2010, with the coefficients that torchsde calls SRID2, or SRA1 for additive noise."""
    (y,), (t, dt, end, dW, area) = state, step
    assert area is not None
    mean, root, f0 = area / dt, dt**0.5, sde.f(t, y)
    if sde.noise_type == "additive":
        f1 = sde.f(t + 0.75 * dt, sde.diffuse(plus(y, f0, 0.75 * dt), end, y, 1.5 * mean))
        return (sde.diffuse(sde.diffuse(_sum(y, (f0, dt / 3), (f1, 2 * dt / 3)), end, y, dW - mean), t, y, mean),)

    def g(time: Scalar, *terms: tuple[Tensor, Scalar]) -> Tensor:
        return sde.g(time, _sum(y, *terms)).flatten(1)

    g0, f1 = g(t), sde.f(end, plus(y, f0, dt))
    g1 = g(t + dt / 4, (f0, dt / 4), (g0, -root / 2))
    f2 = sde.f(t + dt / 2, torch.addcmul(plus(y, f0 + f1, dt / 4), plus(g0, g1, 0.5), mean))
    g2 = g(end, (f0, dt), (g0, root))
    g3 = g(t + dt / 4, (f2, dt / 4), (g0, 2 * root), (g1, -root), (g2, root / 2))

    squared = dW * dW
    twice, thrice = (squared - dt) / (2 * root), (squared - 3 * dt) * dW / (6 * dt)
    y = _sum(y, (f0 + f1, dt / 6), (f2, 2 * dt / 3))
    for diffusion, weights in zip((g0, g1, g2), _SRID2, strict=True):
        y = torch.addcmul(
            y, diffusion, _sum(weights[0] * dW, (twice, weights[1]), (mean, weights[2]), (thrice, weights[3]))
        )
    return (torch.addcmul(y, g3, thrice),)


_SRID2 = ((-1, 1, 2, -2), (4 / 3, -4 / 3, -4 / 3, 5 / 3), (2 / 3, 1 / 3, -2 / 3, -2 / 3))


def _sum(y: Tensor, *terms: tuple[Tensor, Scalar]) -> Tensor:
    for rate, weight in terms:
        y = plus(y, rate, weight)
    return y


METHODS: dict[SolverName, Method] = {
    "euler": euler,
    "heun": heun,
    "midpoint": midpoint,
    "reversible_heun": reversible_heun,
    "euler_heun": euler_heun,
    "milstein": milstein,
    "srk": srk,
}


def first_state(method: SolverName, sde: Terms, t: Scalar, y0: Tensor, extra: Sequence[Tensor] | None = None) -> State:
    if method != "reversible_heun":
        return (y0,)
    return (y0, *sde.f_and_g(t, y0), y0) if extra is None else (y0, *extra)
