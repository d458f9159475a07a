"""What we have no faster way to do, such as adaptive steps."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torchsde
from torch import Tensor

from sweeps.models.noise import fresh_seed
from sweeps.models.sde.solve.conditions import Conditions
from sweeps.models.sde.solve.deferred import Deferred
from sweeps.models.sde.solve.methods import State
from sweeps.models.sde.solve.reads import detached, read_by
from sweeps.models.sde.solve.terms import Terms
from sweeps.models.sde.solve.verification import PROBE_TIME, Probe, check_same_values, guard_state
from sweeps.models.sde.solvers import Backprop

_AREAS = {"srk": "space-time", "log_ode": "foster"}


def brownian_tree(terms: Terms, y0: Tensor, ts: Tensor | Sequence[float], method: str) -> Any:
    """torchsde's default, but for its seed, which it would take from NumPy."""
    first, last = torch.as_tensor(ts, dtype=None if isinstance(ts, Tensor) else y0.dtype)[[0, -1]].tolist()
    size, seed = (len(y0), terms.motions(first, y0)), int(fresh_seed(y0.device))
    return torchsde.BrownianInterval(
        first, last, size, y0.dtype, y0.device, seed, levy_area_approximation=_AREAS.get(method, "none")
    )


def by_torchsde(
    terms: Terms, state: State, backprop: Backprop, options: Mapping[str, Any], adjoint: Mapping[str, Any]
) -> tuple[Any, ...]:
    """What torchsde returns with `extra=True`."""
    sde = terms.module

    def solve(state: State, function: Any = torchsde.sdeint, **more: Any) -> list[Tensor]:
        *results, rest = function(sde, state[0], extra=True, extra_solver_state=state[1:] or None, **options, **more)
        return [*results, *rest]

    if backprop == "checkpoint":
        warnings.warn('torchsde runs this solve, so backprop="checkpoint" takes the memory of "direct".', stacklevel=4)
    if backprop == "adjoint" and torch.is_grad_enabled():
        # torchsde's adjoint must be told what the SDE reads, which only a whole solve shows.
        start = Conditions(sde, state[0].device)
        y0 = torch.nn.functional.pad(state[0], (0, 1)) if options["logqp"] else state[0]
        first_time, last_time = float(options["ts"][0]), float(options["ts"][-1])
        probe = Probe(terms, start, first_time + PROBE_TIME * (last_time - first_time), y0, options["bm"].shape[-1])
        probe.check_deterministic()
        with torch.no_grad(), start.autocast():
            outputs, reads = read_by(lambda: detached(solve(detached(state))))
        with start.autocast():  # what the SDE stored during that solve has no graph, and so no guard
            probe.evaluate_at(*guard_state((probe.y,), reads))

        def check(stored: Sequence[Tensor], recomputed: Sequence[Tensor]) -> None:
            step_count = math.ceil((last_time - first_time) / float(options["dt"]))
            check_same_values([probe.evaluate_again(), recomputed[0]], [probe.value, *stored], step_count)

        again = partial(solve, function=torchsde.sdeint_adjoint, **{**adjoint, "adjoint_params": reads})
        found = Deferred(start, reads, again, check).attach(state, outputs, outputs[:1])
    else:
        found = solve(state)
    count = 2 if options["logqp"] else 1
    return (*found[:count], tuple(found[count:]))
