"""`sweeps.sdeint`: torchsde's call, with its arguments checked and its noise drawn."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from sweeps.models.noise import Increments, Noise, fresh_seed
from sweeps.models.sde.brownian import DrawnPath
from sweeps.models.sde.solve.adjoint import methods_back
from sweeps.models.sde.solve.backprop import adjoint_at, integrate
from sweeps.models.sde.solve.by_torchsde import brownian_tree, by_torchsde
from sweeps.models.sde.solve.compiled import Compiled
from sweeps.models.sde.solve.loop import Path, Solve
from sweeps.models.sde.solve.mesh import Mesh, Outputs, Scalar
from sweeps.models.sde.solve.methods import METHODS, first_state
from sweeps.models.sde.solve.terms import Terms, WithLogRatio
from sweeps.models.sde.solvers import SOLVERS, Backprop, NoiseType, SDEType

_ADJOINTS = {f"adjoint_{name}" for name in ("method", "adaptive", "rtol", "atol", "options", "params")}


@torch.compiler.disable  # within a compiled model, the loop would be unrolled whole
def sdeint(
    sde: Any,
    y0: Tensor,
    ts: Tensor | Sequence[float],
    bm: Any = None,
    method: str | None = None,
    dt: float | Tensor = 1e-3,
    adaptive: bool = False,
    rtol: float = 1e-5,
    atol: float = 1e-4,
    dt_min: float = 1e-5,
    options: Mapping[str, Any] | None = None,
    names: Mapping[str, str] | None = None,
    logqp: bool = False,
    extra: bool = False,
    extra_solver_state: Sequence[Tensor] | None = None,
    *,
    backprop: Backprop = "direct",
    compile: bool = False,
    **adjoint: Any,
) -> Any:
    """Solve an SDE as `torchsde.sdeint` does, with the same arguments, and the same values on the same `bm`.

    - `bm` defaults to increments that `torch.manual_seed` seeds, and that are the same on every device.
    - `backprop` is "direct"; "checkpoint", for the same gradients in memory that grows as the root of the steps; or
      "adjoint", for those of `torchsde.sdeint_adjoint`. Whatever the SDE reads gets its gradient.
    - `compile` runs the steps through `torch.compile`.
    - `adjoint` are the further arguments of `sdeint_adjoint`, such as `adjoint_method`. `adjoint_params` is not needed.
    """
    _check(sde, y0, ts, dt, backprop, adjoint)
    adjoint = adjoint if backprop == "adjoint" else {}
    like = ts.new_empty((), dtype=torch.result_type(ts, 1.0)) if isinstance(ts, Tensor) else y0.new_empty(())
    terms = (WithLogRatio if logqp else Terms)(sde, partial(_clock, like), names)
    solver: Any = method or ("midpoint" if not terms.ito else "euler" if terms.noise_type == "general" else "srk")
    back, padded = adjoint.get("adjoint_method"), torch.nn.functional.pad(y0, (0, 1)) if logqp else y0
    backs = ["adjoint_reversible_heun"] if solver == "reversible_heun" else methods_back(terms)
    if (
        adaptive
        or adjoint.get("adjoint_adaptive")
        or any([*(options or {}).values(), *(adjoint.get("adjoint_options") or {}).values()])
        or back not in (None, *backs)
        or solver not in SOLVERS  # then torchsde has the method, or the words to refuse it
        or not SOLVERS[solver].takes(sde.sde_type, sde.noise_type)
        or like.element_size() < 4
    ):
        given = {"method": solver, "dt": dt, "adaptive": adaptive, "rtol": rtol, "atol": atol, "dt_min": dt_min}
        given |= {"options": options}
        given |= {"ts": ts, "bm": bm or brownian_tree(terms, padded, ts, solver), "names": names, "logqp": logqp}
        *results, rest = by_torchsde(terms, (y0, *(extra_solver_state or ())), backprop, given, adjoint)
        return _packed(results, rest, extra)

    outputs = Outputs(_on_host(ts, like), float(dt))
    mesh, y0 = outputs.mesh, padded
    path = _path(terms, mesh, y0, bm, like, areas=solver == "srk")
    compiled = Compiled(terms, METHODS[solver], mesh, y0, like) if compile else None
    solve = Solve(terms, solver, mesh, path, compiled)
    state = first_state(solver, terms, mesh.times[0], y0, extra_solver_state)
    # Only a Brownian motion that was passed in can be asked for other steps than the forward ones.
    if backprop == "adjoint" and bm is not None and len(state) == 1 and mesh.lengths and torch.is_grad_enabled():
        return _returned(torch.stack([y0, *adjoint_at(solve, y0, outputs, back)]), (), logqp, extra)
    found, count = integrate(solve, state, backprop, back), len(mesh.kept)
    return _returned(torch.stack(outputs.states(y0, found[:count])), tuple(found[count:]), logqp, extra)


def _check(sde: Any, y0: Tensor, ts: Any, dt: Any, backprop: str, adjoint: Mapping[str, Any]) -> None:
    if unknown := adjoint.keys() - _ADJOINTS:
        warnings.warn(f"sdeint ignores the argument {', '.join(sorted(unknown))}.", stacklevel=4)
    if backprop not in get_args(Backprop):
        raise ValueError(f'backprop must be "direct", "checkpoint" or "adjoint", not {backprop!r}.')
    for name, kind in (("noise_type", NoiseType), ("sde_type", SDEType)):
        if getattr(sde, name, None) not in get_args(kind):
            raise ValueError(f"{type(sde).__name__}.{name} must be one of {', '.join(get_args(kind))}.")
    if not isinstance(y0, Tensor) or y0.ndim != 2:
        raise ValueError("y0 must be a tensor of shape [batch, state].")
    if any(isinstance(one, Tensor) and one.requires_grad for one in (ts, dt)):
        raise ValueError("ts and dt get no gradient, so they must not require one.")
    if not dt > 0:
        raise ValueError(f"dt must be above 0, not {dt}.")


def _clock(like: Tensor, t: Scalar) -> Tensor:
    """Where `ts` is, as in torchsde. The value goes as a kernel's argument, which is no copy."""
    return t if isinstance(t, Tensor) else like.new_full((), t)


def _on_host(ts: Tensor | Sequence[float], like: Tensor) -> np.ndarray:
    times = np.array(ts.tolist() if isinstance(ts, Tensor) else ts, f"f{like.element_size()}")
    if times.ndim != 1 or not (len(times) and np.isfinite(times).all() and (np.diff(times) > 0).all()):
        raise ValueError("ts must be a vector of finite times, strictly increasing.")
    return times


def _path(terms: Terms, mesh: Mesh, y0: Tensor, bm: Any, like: Tensor, areas: bool) -> Path:
    motions = terms.motions(mesh.times[0], y0, None if bm is None else bm.shape[-1])
    if bm is None:
        return DrawnPath(
            Increments(Noise(fresh_seed(y0.device), len(y0)), len(mesh.lengths), motions, paths=1), y0, areas
        )
    if tuple(bm.shape) != (len(y0), motions):
        raise ValueError(f"bm must have the shape {[len(y0), motions]}, not {list(bm.shape)}.")
    if areas and bm.levy_area_approximation == "none":
        raise ValueError('srk needs a bm with levy_area_approximation="space-time". Pass that, or another method.')
    clock = partial(_clock, torch.empty((), dtype=like.dtype, device="cpu"))

    def asked(mesh: Mesh, span: range) -> tuple[Tensor, ...]:
        """In the span's order, on which the path of a Brownian tree depends."""
        steps = ((clock(mesh.times[n]), clock(mesh.times[n + 1])) for n in span)
        found = [bm(*step, return_U=True) if areas else (bm(*step),) for step in steps]
        return tuple(torch.stack(part) for part in zip(*found, strict=True))

    return asked


def _returned(ys: Tensor, rest: tuple[Tensor, ...], logqp: bool, extra: bool) -> Any:
    return _packed([ys[..., :-1], ys[..., -1].diff(dim=0)] if logqp else [ys], rest, extra)


def _packed(results: Sequence[Tensor], rest: tuple[Tensor, ...], extra: bool) -> Any:
    return (*results, rest) if extra else tuple(results) if len(results) > 1 else results[0]
