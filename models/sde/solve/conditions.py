"""What a step depends on besides its arguments, so that the backward pass can take it again."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


class Conditions:
    """The random state, autocast, and the attributes and buffers of an SDE and of the modules that it holds.

    A script may give its model the next batch's context, or call `eval`, between a solve and its backward pass.
    """

    def __init__(self, sde: object, device: torch.device, earlier: "Conditions | None" = None) -> None:
        self.device = device
        self._autocast = device.type, torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)
        self._random = self._random_state()
        self._tables: list[dict[str, Any]] = earlier._tables if earlier else _tables(sde)
        self._contents = list(map(_copy_table, self._tables))
        # Buffers change in place. One that has not since the earlier conditions were taken shares their copy.
        shared = earlier._buffers if earlier else {}
        self._buffers: dict[tuple[int, str, int, int], tuple[dict[str, Any], Tensor, Tensor]] = {}
        for table in (own["_buffers"] for own in self._tables if isinstance(own.get("_buffers"), dict)):
            for name, buffer in table.items():
                if buffer is not None and not buffer.requires_grad:
                    key = id(table), name, id(buffer), buffer._version
                    self._buffers[key] = shared.get(key) or (table, buffer, buffer.clone())

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """What happens within leaves no trace: a batch norm's statistics are not updated a second time."""
        random, contents = self._random_state(), [table.copy() for table in self._tables]
        self._put(self._random, list(map(_copy_table, self._contents)))
        for (_, name, *_), (table, _, copy) in self._buffers.items():
            table[name] = copy.clone()
        try:
            with self.autocast():
                yield
        finally:
            self._put(random, contents)

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        """With no cache, which would put a weight's cast in the place of the weight."""
        if self._autocast[2] or torch.is_autocast_enabled(self.device.type):
            return torch.autocast(*self._autocast, cache_enabled=False)
        return contextlib.nullcontext()

    def has_random_state_changed(self) -> bool:
        return not all(map(torch.equal, self._random, self._random_state()))

    def _random_state(self) -> list[Tensor]:
        devices = [] if self.device.type == "cpu" else [torch.get_device_module(self.device).get_rng_state(self.device)]
        return [torch.get_rng_state(), *devices]

    def _put(self, random: list[Tensor], contents: list[dict[str, Any]]) -> None:
        torch.set_rng_state(random[0])
        if self.device.type != "cpu":
            torch.get_device_module(self.device).set_rng_state(random[1], self.device)
        for table, content in zip(self._tables, contents, strict=True):
            table.clear()
            table.update(content)


def _copy_table(table: dict[str, Any]) -> dict[str, Any]:
    """Copy its lists too, so that what a drift appends in a repeated step is dropped."""
    return {name: value.copy() if type(value) is list else value for name, value in table.items()}


def _tables(sde: object) -> list[dict[str, Any]]:
    own = getattr(sde, "__dict__", {})
    modules = {part for held in (sde, *own.values()) if isinstance(held, nn.Module) for part in held.modules()}
    tables = [own, *(table for part in modules for table in (vars(part), part._parameters, part._buffers))]
    return list({id(table): table for table in tables if isinstance(table, dict) and table}.values())
