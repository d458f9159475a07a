"""A torchsde module's drift and diffusion, through whichever of its methods it has."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from sweeps.models.sde.solve.mesh import Scalar

Clock = Callable[[Scalar], Tensor | None]  # makes the `t` that the module gets
_NAMES = {
    "drift": "f",
    "diffusion": "g",
    "prior_drift": "h",
    "diffusion_prod": "g_prod",
    "drift_and_diffusion": "f_and_g",
    "drift_and_diffusion_prod": "f_and_g_prod",
}
_SMALLEST_DIFFUSION = 1e-7  # that `logqp` divides by


def plus(y: Tensor, rate: Tensor, dt: Scalar) -> Tensor:
    """y + rate dt."""
    return y + rate * dt if isinstance(dt, Tensor) else torch.add(y, rate, alpha=dt)


class Terms:
    """`y: [rows, state]` and `dW: [rows, motions]`. g is `[rows, state]` if diagonal, else `[rows, state, motions]`."""

    def __init__(self, sde: Any, clock: Clock, names: Mapping[str, str] | None = None) -> None:
        self.module, self.clock = sde, clock
        self.noise_type, self.ito = sde.noise_type, sde.sde_type == "ito"
        found = {name: getattr(sde, (names or {}).get(role, name), None) for role, name in _NAMES.items()}
        self.methods = {name: method for name, method in found.items() if method is not None}

    def f(self, t: Scalar, y: Tensor) -> Tensor:
        return self._call("f", t, y) if "f" in self.methods else self._call("f_and_g", t, y)[0]

    def g(self, t: Scalar, y: Tensor) -> Tensor:
        return self._call("g", t, y) if "g" in self.methods else self._call("f_and_g", t, y)[1]

    def f_and_g(self, t: Scalar, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._call("f_and_g", t, y) if "f_and_g" in self.methods else (self.f(t, y), self.g(t, y))

    def advance(self, base: Tensor, t: Scalar, y: Tensor, dt: Scalar, dW: Tensor) -> Tensor:
        """base + f(t, y) dt + g(t, y) dW."""
        if "f_and_g_prod" in self.methods:
            f, noise = self._call("f_and_g_prod", t, y, dW)
            return plus(base, f, dt) + noise
        if "f" in self.methods and "g_prod" in self.methods:
            return self.diffuse(plus(base, self.f(t, y), dt), t, y, dW)
        f, g = self.f_and_g(t, y)
        return self.add_product(plus(base, f, dt), g, dW)

    def diffuse(self, base: Tensor, t: Scalar, y: Tensor, dW: Tensor) -> Tensor:
        """base + g(t, y) dW."""
        if "g_prod" in self.methods:
            return base + self._call("g_prod", t, y, dW)
        return self.add_product(base, self.g(t, y), dW)

    def add_product(self, base: Tensor, g: Tensor, dW: Tensor) -> Tensor:
        """base + g dW."""
        if g.ndim == 2:
            return torch.addcmul(base, g, dW)
        return base + (g * dW.unsqueeze(1)).sum(2)  # `bmm` is slower for matrices this small

    def _call(self, name: str, t: Scalar, *tensors: Tensor) -> Any:
        if name not in self.methods:
            raise TypeError(f"{type(self.module).__name__} needs the methods f and g, or f_and_g.")
        return self.methods[name](self.clock(t), *tensors)

    def motions(self, t: Scalar, y: Tensor, given: int | None = None) -> int:
        """How many Brownian motions drive it. Every method is tried, since a wrong shape might broadcast unseen."""
        drifts, diffusions = self._samples(t, y)
        if given is None and not diffusions and self.noise_type != "diagonal":
            raise ValueError("The number of Brownian motions is unknown. Define `g` or `f_and_g`, or pass `bm`.")
        count = {"diagonal": y.shape[1], "scalar": 1}.get(self.noise_type) or given or diffusions[0].shape[-1]
        if "g_prod" in self.methods:
            drifts.append(self._call("g_prod", t, y, y.new_zeros(len(y), count)))
        if "f_and_g_prod" in self.methods:
            drifts += self._call("f_and_g_prod", t, y, y.new_zeros(len(y), count))
        matrix = y.shape if self.noise_type == "diagonal" else (*y.shape, count)
        for what, found, shape in (("drift, and g_prod,", drifts, y.shape), ("diffusion", diffusions, matrix)):
            if wrong := [list(one.shape) for one in found if one.shape != shape]:
                raise ValueError(
                    f"With {self.noise_type} noise and y of shape {list(y.shape)}, the {what} must have the shape "
                    f"{list(shape)}, not {wrong[0]}."
                )
        return count

    def _samples(self, t: Scalar, y: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        drifts, diffusions = ([self._call(name, t, y)] if name in self.methods else [] for name in "fg")
        if "f_and_g" in self.methods:
            f, g = self._call("f_and_g", t, y)
            return [*drifts, f], [*diffusions, g]
        return drifts, diffusions


class WithLogRatio(Terms):
    """For `logqp`. One more column of y integrates |u|² / 2, where g u = f - h and h is the prior's drift."""

    def __init__(self, sde: Any, clock: Clock, names: Mapping[str, str] | None = None) -> None:
        super().__init__(sde, clock, names)
        if missing := [name for name in "fgh" if name not in self.methods]:
            raise AttributeError(f"logqp needs the methods f, g and h. {type(sde).__name__} lacks {missing[0]}.")
        self.methods = {name: self.methods[name] for name in "fgh"}

    def f(self, t: Scalar, y: Tensor) -> Tensor:
        return self.f_and_g(t, y)[0]

    def g(self, t: Scalar, y: Tensor) -> Tensor:
        return _with_a_silent_row(self._call("g", t, y[:, :-1]))

    def f_and_g(self, t: Scalar, y: Tensor) -> tuple[Tensor, Tensor]:
        y = y[:, :-1]
        f, g, h = self._call("f", t, y), self._call("g", t, y), self._call("h", t, y)
        if self.noise_type == "diagonal":
            size = g.detach()
            u = (f - h) / torch.where(size.abs() > _SMALLEST_DIFFUSION, g, size.sign() * _SMALLEST_DIFFUSION)
        else:
            u = (g.pinverse() @ (f - h).unsqueeze(2)).squeeze(2)
        return torch.cat([f, u.square().sum(1, keepdim=True) / 2], dim=1), _with_a_silent_row(g)

    def _samples(self, t: Scalar, y: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        f, g = self.f_and_g(t, y)
        return [f], [g]


def _with_a_silent_row(g: Tensor) -> Tensor:
    return torch.cat([g, g.new_zeros(len(g), 1, *g.shape[2:])], dim=1)
