"""What a replay of the whole script runs under: the record of its random numbers, and the trace of its values."""

import os
import pickle
from pathlib import Path

import torch
from torch import Tensor

from sweeps.trainers.diagnostics.tape import Draws
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.worker import Worker

MAX_BYTES = 1 << 30


class _Recording(Draws):
    """To a file as it goes, since the process is killed where it fails."""

    def __init__(self, link: Link, path: Path) -> None:
        super().__init__()
        self.link, self.file, self.size = link, os.open(path, os.O_WRONLY | os.O_APPEND), 0

    def _draw(self, name: str, tensors: list[Tensor]) -> None:
        self.size += os.write(self.file, pickle.dumps((name, [one.detach().cpu().clone() for one in tensors])))
        if self.size > MAX_BYTES:
            self.link.stop()


def _recorded(path: Path) -> Draws:
    draws = Draws()
    with path.open("rb") as file:
        while file.peek(1):
            draws._draw(*pickle.load(file))
    return draws


class Replaying:
    """Its modes span the script's own lines, so no `with` can hold them."""

    def __init__(self, link: Link, device: torch.device, worker: Worker) -> None:
        attempt, path, on_cpu = link.attempt, link.orders.draws, device.type == "cpu"
        self.draws = (Draws(_recorded(path)) if on_cpu else _Recording(link, path)) if path else None
        until = attempt.until if on_cpu and attempt.kind == "replay" else None
        self.trace = worker.tracing(attempt, sees_batches=False) if until and until.traced else None
        # The failure may have been seen only at the next step that was logged.
        self.trace_from = until.step - attempt.log_every - 2 if until else 0
        self.tracing = False
        if self.draws:
            self.draws.__enter__()
        self._trace(True)  # the data is made before the first step
        os.register_at_fork(after_in_child=self.exit_modes)

    def before_call(self) -> None:
        if self.trace:
            self.trace.preparing = False

    def after_backward(self, step: int) -> None:
        self._trace(step >= self.trace_from)

    def _trace(self, wanted: bool) -> None:
        if self.trace and wanted != self.tracing:
            self.tracing = wanted
            self.trace.__enter__() if wanted else self.trace.__exit__(None, None, None)

    def exit_modes(self) -> None:
        """Stop recording and tracing, in a worker process: it has random numbers of its own."""
        self._trace(False)
        if self.draws:
            self.draws.__exit__(None, None, None)
        self.draws = self.trace = None
