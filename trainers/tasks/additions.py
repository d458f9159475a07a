"""What a method such as `data` adds to a module, so that a new module can have it with no second call."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn

from sweeps.trainers.state.attributes import TORCHS_OWN, Key
from sweeps.trainers.state.portable import checksum

SMALL = 1 << 20  # bytes of a container that are checked for a change in place


@dataclass
class Additions:
    attributes: dict[Key, object] = field(default_factory=dict)  # shared by every module
    layers: dict[Key, nn.Module | nn.Parameter] = field(default_factory=dict)  # copied for each
    buffers: dict[Key, tuple[Tensor, bool]] = field(default_factory=dict)  # likewise, and whether they are persistent

    def __bool__(self) -> bool:
        return bool(self.attributes or self.layers or self.buffers)

    @contextlib.contextmanager
    def noting(self, root: nn.Module) -> Iterator[None]:
        modules = dict(root.named_modules())
        before = {key: (value, _contents(value)) for key, value in _members(modules)}
        yield
        for key, value in _members(modules):
            if key in before and before[key][0] is value and before[key][1] == _contents(value):
                continue
            owner, name = modules[key[0]], key[1]
            if name in vars(owner):
                self.attributes[key] = value
            elif isinstance(value, nn.Module | nn.Parameter):
                self.layers[key] = copy.deepcopy(value)
            elif isinstance(value, Tensor):
                self.buffers[key] = value.clone(), name in owner.state_dict()

    def add_to(self, root: nn.Module) -> None:
        modules = dict(root.named_modules())
        for (path, name), value in self.attributes.items():
            vars(modules[path])[name] = value
        for (path, name), layer in self.layers.items():
            setattr(modules[path], name, copy.deepcopy(layer))
        for (path, name), (buffer, persistent) in self.buffers.items():
            vars(modules[path]).pop(name, None)
            modules[path].register_buffer(name, buffer.clone(), persistent)


def _members(modules: dict[str, nn.Module]) -> Iterator[tuple[Key, object]]:
    for path, module in modules.items():
        plain = [(name, value) for name, value in vars(module).items() if name not in TORCHS_OWN]
        registered = *module.named_children(), *module.named_parameters("", False), *module.named_buffers("", False)
        yield from (((path, name), value) for name, value in (*plain, *registered))


def _contents(value: object) -> object:
    """Enough to see that a container was filled, or that a helper such as a scaler was fitted."""
    if isinstance(value, Tensor | np.ndarray):
        return checksum(value)
    if isinstance(value, dict | list | set):
        return len(value), checksum(value, SMALL)
    parts = {} if isinstance(value, nn.Module) else getattr(value, "__dict__", {})
    return [(id(part), len(part) if isinstance(part, dict | list | set) else 0) for part in parts.values()]
