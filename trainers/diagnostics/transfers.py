"""Counts what crosses between the host and the device during a step."""

import re
import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from sweeps.trainers.attempt import Attempt
from sweeps.trainers.diagnostics.frames import line_of
from sweeps.trainers.reports import Alert, TransferSite
from sweeps.trainers.worker import Worker

WATCHED_STEPS = (2, 3)  # not the first, where a model may fill its caches once
_aten = torch.ops.aten
_WORDS = {"to_host": "copies to the host", "to_device": "copies to the device", "scalar_read": "scalar reads"}
_LIBRARIES = re.compile(
    r"torchsde|sweeps(?=\.models\.sde\.solve\.)|torch(?=\.distributions|\.nn\.(?!modules\.module))"
)  # `Module.to` is the user's doing
_OUTERMOST = ("sweeps.trainers.loop", "sweeps.trainers.learner", "sweeps.trainers.scripts.inside.watch")


class TransferWatch(TorchDispatchMode):
    """It follows the backward pass onto autograd's thread, so all its state is on the object."""

    def __init__(self, worker: Worker, attempt: Attempt) -> None:
        super().__init__()
        self.worker, self.attempt = worker, attempt
        self._seen: list[TransferSite] = []  # one for each transfer
        self._lengths: dict[int, int] = {}  # by their number: the latest whole numbers to reach the host, in `_seen`
        self._seed: Tensor | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # guarding against the compiler costs time at every operation

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():  # a `Time` claims to be on the device
            self._note(func, args, result)
        return result

    def _note(self, func: Any, args: Any, result: Any) -> None:
        if func is _aten._to_copy.default:
            self._copied(args[0], result)
        elif func is _aten.copy_.default:
            self._copied(args[1], args[0])
        elif func is _aten.random_.default:  # each time that we seed, cuDNN draws and reads a seed for its dropout
            self._seed = args[0] if args[0].ndim == 0 else None
        elif func is _aten._local_scalar_dense.default and not args[0].is_cpu and args[0] is not self._seed:
            self._count("scalar_read", args[0])
        elif func is _aten._pack_padded_sequence.default and (turn := self._lengths.get(len(args[1]))) is not None:
            self._seen[turn] = replace(self._seen[turn], library="torch")  # which takes lengths only on the host

    def sites(self) -> list[TransferSite]:
        alike: dict[TransferSite, list[int]] = {}
        for one in self._seen:
            alike.setdefault(replace(one, bytes=0), []).append(one.bytes)
        return [replace(site, count=len(sizes), bytes=sum(sizes)) for site, sizes in alike.items()]

    def _copied(self, source: Any, target: Tensor) -> None:
        if isinstance(source, Tensor) and (source.device.type == "cpu") != (target.device.type == "cpu"):
            self._count("to_host" if target.device.type == "cpu" else "to_device", source)

    def _count(self, kind: Any, tensor: Tensor) -> None:
        phase = self.worker.position.read().phase
        if phase != "data" and (origin := self._origin()):
            where, library = origin
            if kind == "to_host" and tensor.ndim == 1 and not (tensor.is_floating_point() or library):
                self._lengths[len(tensor)] = len(self._seen)
            self._seen.append(TransferSite(kind, phase, where, 1, tensor.numel() * tensor.element_size(), library))

    def _origin(self) -> tuple[str | None, str | None] | None:
        """The line behind it, and the library. None for our own traffic: noise, norms, the ranks' exchange."""
        frame: Any = sys._getframe()
        library = None
        while frame and (module := frame.f_globals.get("__name__", "")) not in _OUTERMOST:
            file = frame.f_code.co_filename
            if self.worker.is_users(file, self.attempt):
                return line_of(frame), library
            if module in ("sweeps.models.noise", "sweeps.models.sde.brownian"):
                return None
            if match := _LIBRARIES.match(module):
                library = library or match[0]
            elif module.startswith("sweeps.models."):
                return line_of(frame), library
            frame = frame.f_back
        # With no model code on the stack, only the gradient of one of its copies is the model's doing.
        node = torch._C._current_autograd_node()
        return (None, library) if node is not None and "Copy" in node.name() else None


def warn_of(sites: list[TransferSite]) -> list[Alert]:
    """A site with no line is the backward twin of one that has it."""
    return [
        Alert(
            "transfer",
            f"{_WORDS[site.kind].capitalize()} in the {site.phase} pass: {site.count} a step, {site.bytes:,} bytes.",
            site.where,
        )
        for site in sites
        if site.where and not site.library
    ]
