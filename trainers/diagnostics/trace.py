"""Follows each value that is not finite from the operation that made it, through a forward and a backward pass.

The first such value is often harmless, like a mask's minus infinity. What counts is the one that reaches the loss.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from sweeps.trainers.batches import named_tensors
from sweeps.trainers.diagnostics import frames
from sweeps.trainers.diagnostics.origin import Origin, Site, first_bad, is_finite, of_data, of_operation, of_unknown

_UNREAD = re.compile(r"(copy|fill|zero|normal|uniform|bernoulli)_|\w+_like|new_\w+")  # their first argument's values
_UNWRITTEN = re.compile(r"(new_)?empty\w*|resize_|set_")


class Trace(TorchDispatchMode):
    def __init__(self, is_users: frames.IsUsers, sees_batches: bool = True) -> None:
        """Unless it `sees_batches`, it takes for data whatever no traced operation has made and no module holds."""
        super().__init__()
        self.is_users, self.sees_batches = cache(is_users), sees_batches
        self.preparing = not sees_batches  # the data, into which the code may put NaNs for what is missing
        self.latest: Origin | None = None
        self.drew = False
        self.losses: list[object] = []  # which its user adds
        self.order: dict[nn.Module, None] = {}  # in which the modules began
        self._origins: Any = WeakIdKeyDictionary()
        self._sites: dict[int, Site] = {}  # of autograd's nodes, by their number

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def origin(self, tensors: Iterable[object] = ()) -> Origin | None:
        """Of the first of those that has one, or else of the latest value that was not finite."""
        return next((self._origins[one] for one in tensors if self._knows(one)), self.latest)

    def take_batch(self, batch: object, items: Sequence[int], split: str | None) -> None:
        for name, tensor in named_tensors(batch):
            if not is_finite(tensor):
                rows = (row for row, size in zip(first_bad(tensor)[0], tensor.shape, strict=True) if size == len(items))
                item = next((f"item {items[row]}" for row in rows), "the batch")
                self._origins[tensor] = of_data(name, tensor, Site(), f"{item} of {split}" if split else item)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        operands = tree_leaves(
            [args[1:] if _UNREAD.fullmatch(name) else args, [one for key, one in kwargs.items() if key != "out"]]
        )
        if name.endswith("_") and operands and isinstance(operands[0], Tensor) and operands[0] is args[0]:
            operands[0] = self._as_it_is(args[0])
        result = func(*args, **kwargs)
        if (number := torch.autograd._get_sequence_nr() - 1) not in self._sites:
            self._sites[number] = self._site()
        if torch.Tag.nondeterministic_seeded in func.tags and "dropout" not in str(func._schema.arguments):
            self.drew = True
        with torch._C.DisableTorchFunctionSubclass():
            for output in () if _UNWRITTEN.fullmatch(name) else tree_leaves(result):
                if isinstance(output, Tensor) and not is_finite(output):
                    self._note(output, self._origin(func, operands, output))
        return result

    def _knows(self, value: object) -> bool:
        return isinstance(value, Tensor) and value in self._origins

    def _as_it_is(self, tensor: Tensor) -> Tensor:
        """Before it is changed in place."""
        copy = tensor.detach().clone()
        if not is_finite(tensor):
            self._origins[copy] = self._carried(tensor)
        return copy

    def _note(self, output: Tensor, origin: Origin) -> None:
        if not (origin.constant and self.preparing):
            self.latest = self._origins[output] = origin
            if output._base is not None:
                self._origins[output._base] = origin

    def _origin(self, func: Any, operands: list[Any], output: Tensor) -> Origin:
        node = torch._C._current_autograd_node()
        name, site = func.overloadpacket.__name__.strip("_"), self._site()
        # An adjoint runs the model's forward code within a backward pass.
        if backward := node is not None and not site.where:
            assert node is not None
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", node.name().partition("Backward")[0]).strip("_").lower()
            site = self._sites.get(node._sequence_nr(), site)
        # A number that the code writes arrives as a tensor of no dimensions.
        operands = [one.item() if self._is_number(one) else one for one in operands]
        carried = [self._carried(one) for one in operands if isinstance(one, Tensor) and not is_finite(one)]
        if not carried:
            return of_operation(name, operands, output, torch.Tag.pointwise in func.tags, site, backward)
        first = min(carried, key=lambda origin: origin.precedence)
        return first.turned_to_nan(name, site) if not first.nan and output.isnan().any() else first

    def _is_number(self, one: object) -> bool:
        return isinstance(one, Tensor) and not (one.ndim or one.requires_grad or is_finite(one) or one in self._origins)

    def _carried(self, tensor: Tensor) -> Origin:
        if known := next((self._origins[one] for one in (tensor, tensor._base) if self._knows(one)), None):
            return known
        site = self._site()
        for module in site.modules[-1:]:
            plain = ((f"{path}.{key}", one) for path, part in module.named_modules() for key, one in vars(part).items())
            for name, held in itertools.chain(module.named_parameters(), module.named_buffers(), plain):
                if any(one is tensor for one in tree_leaves(held)):
                    return of_unknown(name.lstrip("."), tensor, site)
        variables = frames.variables(frames.users(frames.stack(), self.is_users))
        named = (name for name, one in variables.items() if one is tensor)
        if self.sees_batches or tensor.requires_grad:
            return of_unknown(next(named, None), tensor, site)
        return of_data(next(named, f"A tensor of shape {list(tensor.shape)}"), tensor, site)

    def _site(self) -> Site:
        """Within the latest backward pass, if one is under way."""
        stack = [*itertools.takewhile(lambda frame: frame.f_code.co_name != "_engine_run_backward", frames.stack())]
        modules = [frame.f_locals["self"] for frame in stack if frame.f_code is nn.Module._call_impl.__code__]
        self.order |= dict.fromkeys(reversed(modules))
        return Site(next(map(frames.line_of, frames.users(stack, self.is_users)), None), modules)
