"""The adjoint SDE of Li et al. 2020, solved backwards in time. Its gradients are those of `torchsde.sdeint_adjoint`.

With a the gradient of the loss by y, a step back takes f dt + g dW from y. It adds that change's vector-Jacobian
products with a to a and to the weights' gradients. All the products of a stage are found in one backward pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sweeps.models.sde.solve.compiled import CHUNK
from sweeps.models.sde.solve.loop import Solve
from sweeps.models.sde.solve.mesh import Scalar
from sweeps.models.sde.solve.methods import Step, double_integral, euler, midpoint
from sweeps.models.sde.solve.reads import Gradients, added, leaves, pull
from sweeps.models.sde.solve.terms import Terms, plus


def methods_back(sde: Terms) -> list[str]:
    """Those that we have. The first is torchsde's default."""
    if not sde.ito:
        return ["midpoint"]
    return ["milstein", "euler"] if sde.noise_type == "diagonal" else ["euler"]


class _Point(NamedTuple):
    y: Tensor
    a: Tensor
    totals: Gradients  # of what the SDE reads


@dataclass(frozen=True)
class _Adjoint:
    """Its time is the forward one, negated."""

    sde: Terms
    reads: Sequence[Tensor]
    milstein: bool

    def advance(self, base: _Point, t: Scalar, at: _Point, dt: Scalar, dW: Tensor) -> _Point:
        sde, (y,) = self.sde, leaves([at.y])
        with torch.enable_grad():
            if not sde.ito or sde.noise_type == "additive":
                change = sde.advance(torch.zeros_like(y), -t, y, dt, dW)
                by_y, *by_reads = pull([change], [at.a], [y, *self.reads])
            else:
                corrected = self._diagonal if sde.noise_type == "diagonal" else self._general
                change, (by_y, *by_reads) = corrected(*sde.f_and_g(-t, y), y, at.a, dt, dW)
        return _Point(base.y - change, base.a if by_y is None else base.a + by_y, added(base.totals, by_reads))

    def _diagonal(self, f: Tensor, g: Tensor, y: Tensor, a: Tensor, dt: Scalar, dW: Tensor) -> tuple[Tensor, Gradients]:
        """Reversing time in an Ito SDE takes g g' from its drift."""

        def slope(vector: Tensor, graph: bool = False) -> Tensor:
            (found,) = pull([g], [vector], [y], graph)
            assert found is not None
            return found

        plain, a_dt = g.detach(), a * dt
        change, by_g = torch.addcmul(f.detach() * dt, plain, dW), a * dW
        (correction,) = pull([g], [g], [y], graph=True)
        outputs, vectors = [f, correction], [a_dt, -a_dt]
        if correction is not None:
            change, by_g = plus(change, correction.detach(), -dt), by_g + slope(a_dt)
            if self.milstein:
                twice, ones = double_integral(self.sde, dt, dW), torch.ones_like(plain)
                change, by_g = change - slope(twice * plain), by_g + a * twice * slope(ones)
                outputs, vectors = [*outputs, slope(a * twice * plain, graph=True)], [*vectors, -ones]
        return change, pull([g, *outputs], [by_g, *vectors], [y, *self.reads])

    def _general(self, f: Tensor, g: Tensor, y: Tensor, a: Tensor, dt: Scalar, dW: Tensor) -> tuple[Tensor, Gradients]:
        """The same for each column of g. The product is linear in a, so its gradient by a is the change in y."""
        (a,) = leaves([a])
        product = a * self.sde.add_product(f * dt, g, dW)
        for column in g.unbind(2):
            if (slope := pull([column], [a], [y], graph=True)[0]) is not None:
                product = plus(product, slope * column.detach(), -dt)
        change, *gradients = pull([product], [torch.ones_like(product)], [a, y, *self.reads])
        assert change is not None
        return change, gradients


def solve_back(
    solve: Solve, method: str, ys: Sequence[Tensor], gradients: Gradients, reads: Sequence[Tensor]
) -> Gradients:
    """From the states at the kept points and their gradients, to the gradients of y0 and of what the SDE reads."""
    adjoint, stored = _Adjoint(solve.sde, reads, method == "milstein"), dict(zip(solve.mesh.kept, ys, strict=True))
    arriving = dict(zip(solve.mesh.kept, gradients, strict=True))
    point = _Point(ys[-1], torch.zeros_like(ys[-1]), [None] * len(reads))
    for span in reversed(solve.spans(CHUNK)):
        for number, step in zip(span[::-1], solve.steps(span[::-1]), strict=True):
            if (end := number + 1) in stored:  # which also keeps y from straying
                gradient = arriving[end]
                point = _Point(stored[end], point.a if gradient is None else point.a + gradient, point.totals)
            back = Step(-step.end, step.dt, -step.t, step.dW)
            (point,) = (midpoint if method == "midpoint" else euler)(adjoint, (point,), back)
    return [point.a, *point.totals]
