"""The `t` that a user's dynamics get on an accelerator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_READS = "__array__ __bool__ __float__ __format__ __index__ __int__ __repr__ cpu item numpy tolist"
_FILLS = "fill fill_ full full_like masked_fill masked_fill_ new_full"
_TAKE_A_NUMBER = frozenset(f"{_READS} {_FILLS}".split())


class Time(Tensor):
    """A scalar that acts as if it were on the device, and yet is read without waiting for it.

    It stays on the host, as does a scalar that is worked out from it alone. Where it meets the device, or gains a
    dimension, its value is written there as a kernel's argument, which is no copy.
    """

    place: torch.device

    @staticmethod
    def of(scalar: Tensor, place: torch.device) -> Tensor:
        if place.type == "cpu":
            return scalar
        time = scalar.as_subclass(Time)
        time.place = place
        return time

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = tree_leaves((args, kwargs))
        place = next(leaf.place for leaf in leaves if isinstance(leaf, Time))
        name = getattr(func, "__name__", "")

        def on(device: torch.device | str) -> Any:
            def plain(time: Time) -> Tensor:
                with torch._C.DisableTorchFunctionSubclass():
                    return torch.full((), time.item(), dtype=time.dtype, device=device)

            arguments, options = tree_map_only(Time, plain, (args, kwargs or {}))
            return func(*arguments, **options)

        if name in _TAKE_A_NUMBER or (name == "__getitem__" and not isinstance(args[0], Time)):
            return on("cpu")
        if name == "cuda" or any(_is_on(leaf, place) for leaf in leaves if not isinstance(leaf, Time)):
            return on(place)
        result = on("cpu")
        if isinstance(result, Tensor) and result.ndim == 0:
            return Time.of(result, place)
        on_host = any(isinstance(leaf, Tensor) and not isinstance(leaf, Time) and leaf.ndim for leaf in leaves)
        return result if on_host else on(place)


def _is_on(value: object, place: torch.device) -> bool:
    """Whether it is a tensor on that device, or names the device."""
    device = value.device if isinstance(value, Tensor) else value
    return isinstance(device, torch.device | str) and str(device).partition(":")[0] == place.type
