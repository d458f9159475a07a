"""The autograd node of a solve that has kept no graph."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sweeps.models.sde.solve.conditions import Conditions
from sweeps.models.sde.solve.methods import State
from sweeps.models.sde.solve.reads import Gradients, cut_at, detached, pull


@dataclass(frozen=True)
class Deferred:
    start: Conditions
    reads: Sequence[Tensor]
    again: Callable[[State], Sequence[Tensor]]  # the whole solve, with a graph; second derivatives need that
    check: Callable[[Sequence[Tensor], Sequence[Tensor]], None]  # takes the stored tensors and the outputs of `again`
    # From the stored tensors and the outputs' gradients, to those of the first state and of `reads`.
    backward: Callable[[Sequence[Tensor], Gradients], Gradients] | None = None

    def attach(self, state: State, outputs: Sequence[Tensor], stored: Sequence[Tensor] = ()) -> list[Tensor]:
        if not any(tensor.requires_grad for tensor in (*state, *self.reads)):
            return list(outputs)
        return list(_Solve.apply(self, (outputs, stored), *state, *self.reads))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, deferred: Deferred, results: tuple[Sequence[Tensor], ...], *inputs: Tensor) -> State:
        outputs, stored = results
        ctx.deferred, ctx.inputs = deferred, len(inputs)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *stored)  # so that torch notices a weight which is changed in place
        return detached(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Gradients:
        deferred, saved, graph = ctx.deferred, ctx.saved_tensors, torch.is_grad_enabled()
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.deferred = None  # it may hold an earlier solve's result, and through that every one before
        if deferred.backward and not graph:
            with own_saved_tensors(), cut_at(deferred.reads):
                return None, None, *deferred.backward(saved[ctx.inputs :], gradients)
        with torch.enable_grad(), deferred.start.restored():
            state = tuple(_with_own_gradient(part) for part in saved[: ctx.inputs - len(deferred.reads)])
            outputs = deferred.again(state)
        with own_saved_tensors():
            deferred.check(saved[ctx.inputs :], outputs)
        with cut_at([*state, *deferred.reads]):
            return None, None, *pull(outputs, gradients, [*state, *deferred.reads], graph)


def _with_own_gradient(tensor: Tensor) -> Tensor:
    """Even if the drift reads it too."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


@contextlib.contextmanager
def own_saved_tensors() -> Iterator[None]:
    """For a graph that is dropped at once. Hooks from outside would keep, move or count its tensors."""
    hooked = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach) if hooked else contextlib.nullcontext():
        yield
