"""The tensors that a drift and a diffusion read, and that need a gradient: weights, or an encoder's context."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._python_dispatch import TorchDispatchMode

Gradients = Sequence[Tensor | None]
T = TypeVar("T")


class _Watch(TorchDispatchMode):
    """Unlike a function mode, it sees into TorchScript."""

    def __init__(self) -> None:
        super().__init__()
        self.seen = weakref.WeakValueDictionary[int, Tensor]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():  # a subclass has had its turn, and must not get a second
            for argument in (*args, *(kwargs or {}).values()):
                for one in argument if isinstance(argument, list | tuple) else (argument,):
                    if isinstance(one, Tensor) and one.requires_grad:
                        self.seen[id(one)] = one
            return func(*args, **(kwargs or {}))


def read_by(work: Callable[[], T]) -> tuple[T, list[Tensor]]:
    """Its result, which must hold no graph, and what it read. What it made itself is told apart by being gone."""
    with _Watch() as watch:
        result = work()
    return result, list(watch.seen.values())


def reaches_past(outputs: Iterable[Tensor], known: Iterable[Tensor]) -> bool:
    """Whether their graph leads to a weight by a way that passes none of the known tensors."""
    ends = {get_gradient_edge(tensor)[:2] for tensor in known if tensor.requires_grad}
    waiting: list[Any] = [get_gradient_edge(tensor)[:2] for tensor in outputs if tensor.requires_grad]
    seen: set[Any] = {None}
    while waiting:
        node, _ = edge = waiting.pop()
        if node not in seen and edge not in ends:
            if not (earlier := node.next_functions) and hasattr(node, "variable"):
                return True
            seen.add(node)
            waiting += earlier
    return False


@contextlib.contextmanager
def cut_at(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Within, a gradient stops at each of them, and their hooks do not see it.

    Otherwise a weight that both the drift and the context's encoder use would get the encoder's part twice.
    """

    def stop(place: int, gradients: Gradients) -> Gradients:
        return (*gradients[:place], None, *gradients[place + 1 :])

    with contextlib.ExitStack() as stack:
        for tensor in tensors:
            if tensor.grad_fn:
                stack.callback(tensor.grad_fn.register_prehook(partial(stop, tensor.output_nr)).remove)
            if hooks := tensor._backward_hooks:
                stack.callback(hooks.update, hooks.copy())
                hooks.clear()
        yield


def pull(outputs: Gradients, gradients: Gradients, inputs: Sequence[Tensor], graph: bool = False) -> Gradients:
    """The vector-Jacobian product, where None is zero. The graph is retained, since a part of it may be the user's."""
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if output is not None and gradient is not None and output.requires_grad
    ]
    if not pairs:
        return [None] * len(inputs)
    ends, vectors = zip(*pairs, strict=True)
    return torch.autograd.grad(ends, inputs, vectors, retain_graph=True, create_graph=graph, allow_unused=True)


def added(totals: Gradients, more: Gradients) -> list[Tensor | None]:
    return [b if a is None else a if b is None else a + b for a, b in zip(totals, more, strict=True)]


def leaves(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.detach().requires_grad_() for tensor in tensors)


def detached(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.detach() for tensor in tensors)
