"""What an object holds, and what a tensor's graph does."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch._C._autograd import SavedTensor
from torch.utils._pytree import tree_leaves

TORCHS_OWN = frozenset([*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"])  # of a module's attributes


def held_by(root: object, closed: tuple[type, ...] = ()) -> Iterator[object]:
    """Itself, and all that is in its containers and attributes, the nearest first. It opens nothing `closed`."""
    seen, waiting = set(), deque([root])
    while waiting:
        if id(one := waiting.popleft()) in seen:
            continue
        seen.add(id(one))
        yield one
        if not isinstance(one, (Tensor, type, ModuleType, FunctionType, *closed)):
            waiting += one.values() if isinstance(one, dict) else ()
            waiting += one if isinstance(one, list | tuple | set | deque) else ()
            waiting += getattr(one, "__dict__", {}).values()


def graph_of(tensors: Iterable[Tensor], short_of: Collection[Any] = ()) -> Iterator[Any]:
    """The nodes that a backward pass from them would meet, if it stopped `short_of` those."""
    seen, waiting = {None, *short_of}, list[Any](tensor.grad_fn for tensor in tensors)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node


def leaves_of(nodes: Iterable[Any]) -> set[Tensor]:
    return {node.variable for node in nodes if hasattr(node, "variable")}


def saved_bytes(outputs: Iterable[Tensor], weights: Iterable[Tensor]) -> int | None:
    """What their graph keeps for its backward pass, besides the weights. None where torch does not show that.

    Hooks on saved tensors would count it too, but they break torch.func.
    """
    if not hasattr(SavedTensor, "data"):
        return None
    views: dict[int, dict[tuple[int, int], Tensor]] = {}
    for node in graph_of(outputs):
        kind: type = type(node)
        held = tree_leaves([getattr(node, name) for name in _slots(kind)])
        for tensor in (saved.data for saved in held if saved is not None):
            if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
                views.setdefault(_storage(tensor), {})[int(tensor.storage_offset()), tensor.numel()] = tensor
    for weight in weights:
        views.pop(_storage(weight), None)
    return sum(
        min(sum(view.nbytes for view in some.values()), next(iter(some.values())).untyped_storage().nbytes())
        for some in views.values()
    )


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


@cache
def _slots(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
