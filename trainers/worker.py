"""What an attempt runs with, on one rank."""

import contextlib
import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from sweeps.trainers import memory
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.diagnostics.growth import Growth
from sweeps.trainers.diagnostics.layers import Layers
from sweeps.trainers.diagnostics.origin import Origin
from sweeps.trainers.diagnostics.trace import Trace
from sweeps.trainers.group import Group
from sweeps.trainers.position import Position
from sweeps.trainers.reports import Alert
from sweeps.trainers.user_code.local_imports import is_library


@dataclass
class Worker:
    code: Path = field(default_factory=Path)  # the folder of the user's files
    group: Group = field(default_factory=Group)
    position: Position = field(default_factory=Position)
    join: Callable[[torch.device], None] | None = None  # connects the ranks, once the device is set
    device: torch.device | None = None  # once it is known to work
    # For a failure's record: the layers of the module at work, and the shapes of the batch in hand.
    layers: Layers | None = None
    shapes: Callable[[], dict[str, list[int]]] = dict
    trace: Trace | None = None  # and what was seen on the way to it
    growth: Growth | None = None
    on_device: WeakValueDictionary[int, Tensor] = field(default_factory=WeakValueDictionary)  # weights, by id

    def is_users(self, file: str, attempt: Attempt) -> bool:
        """Whether that file is the user's code. A setup file stands for the backend, not for the model."""
        path = Path(file)
        inside = bool(attempt.config.source) and path.is_relative_to(self.code)
        return inside and str(path.relative_to(self.code)) not in attempt.setup

    def tracing(self, attempt: Attempt, sees_batches: bool = True) -> Trace:
        """A new trace, to be entered."""
        self.trace = Trace(partial(self.is_users, attempt=attempt), sees_batches)
        return self.trace

    def origin(self, tensors: Iterable[object] = ()) -> Origin | None:
        return self.trace.origin(tensors) if self.trace else None

    def after_step(self, step: int, device: torch.device, attempt: Attempt) -> list[Alert]:
        self.growth = self.growth or Growth(
            device,
            attempt.memory_share,
            partial(self.is_users, attempt=attempt),
            lambda: self.layers.modules if self.layers else {},
        )
        return list(self.growth.after_step(step))

    def free_weights(self) -> None:
        """All but those at work. A reference cycle, such as torchsde makes, would hold them on the device for long."""
        if len(self.on_device) > (len(self.layers.weights) if self.layers else 0):
            gc.collect()

    def release(self) -> None:
        """When the attempt is over. After a fatal error every call to the device raises again (pytorch#25873)."""
        self.layers, self.shapes, self.trace, self.growth = None, dict, None, None
        self.free_weights()
        if self.device:
            with contextlib.suppress(Exception):
                memory.give_back(self.device)


class CallersWorker(Worker):
    """For code that runs where it lies, as in a notebook or a script."""

    def is_users(self, file: str, attempt: Attempt) -> bool:
        return not (is_library(file) or file in attempt.setup)
