"""This process's end of the channel."""

import contextlib
import fcntl
import math
import os
import signal
import sys
import termios
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from sweeps.trainers.reports import MAX_MESSAGE, MAX_TRACEBACK, Cause, Failure
from sweeps.trainers.scripts.channel import (
    CLOCK_REALTIME_COARSE,
    OUTPUT_VARIABLE,
    Channel,
    Dependency,
    Evidence,
    Save,
    Scalars,
    Stop,
    Taken,
)
from sweeps.trainers.scripts.endings import failure_at
from sweeps.trainers.scripts.script import dotted
from sweeps.trainers.user_code.local_imports import is_library

RANK_VARIABLE = "SWEEPS_RANK"  # which a rank's subprocesses inherit, and which outlasts its process group
MAX_OUTPUT_WAIT, POLL_SECONDS = 1.0, 1e-4


class Link:
    def __init__(self, folder: Path) -> None:
        self.channel = Channel(folder)
        self.orders, self.send, self.position = self.channel.orders(), self.channel.send, self.channel.position
        self.attempt, self.settings = self.orders.attempt, self.orders.attempt.config["model"]
        self.muted = False  # while the code that runs is ours, or a copy of the script's
        # Once there is torch, its watch takes these over.
        self.before_score: Callable[[], None] = lambda: None
        self.explain: Callable[[BaseException], None] = lambda error: self.send(Evidence(self._described(error)))
        self._taken: set[str] = set()
        self._output_descriptor = next(filter(_is_workers_pipe, (1, 2)), None)

    @property
    def rank(self) -> int:
        distributed = sys.modules.get("torch.distributed")
        if distributed and hasattr(distributed, "get_rank") and distributed.is_initialized():
            return distributed.get_rank()
        ranks = (os.environ.get(name, "") for name in (RANK_VARIABLE, "RANK", "LOCAL_RANK"))
        return int(next(filter(str.isdigit, ranks), 0))

    def _wait_until_output_is_read(self) -> None:
        """Wait, so that the worker orders what was printed before what happens next."""
        deadline = time.monotonic() + MAX_OUTPUT_WAIT
        with contextlib.suppress(OSError):  # the script may have closed or redirected it
            while self._output_descriptor and any(fcntl.ioctl(self._output_descriptor, termios.FIONREAD, bytes(4))):
                if time.monotonic() > deadline or not _is_workers_pipe(self._output_descriptor):
                    return
                time.sleep(POLL_SECONDS)

    def record_backward(self) -> None:
        """Record that the weights are about to change, which ends an epoch."""
        if not self.rank:
            self._wait_until_output_is_read()
            self.channel.record_backward()

    def report_save(self, path: Path, holds_weights: bool | None = None, weights_time: float | None = None) -> None:
        if self.muted or self.rank:
            return
        self._wait_until_output_is_read()
        now = time.time()
        self.send(Save(path, now, weights_time or self.channel.backward_time, holds_weights))
        while 0 <= now - time.clock_gettime(CLOCK_REALTIME_COARSE) < 1:  # or the file would seem to be older
            time.sleep(POLL_SECONDS)

    def report_dependency(self) -> None:
        self.send(Dependency())

    def score(self, library: str, values: Mapping[Any, Any], step: Any = None) -> None:
        """Of `values`, those that are numbers."""
        if self.muted or self.rank:
            return
        self.before_score()
        numbers = {name: number for name, value in dotted(values) if (number := _number(value)) is not None}
        step = _number(step)
        logged_step = int(step) if step is not None and math.isfinite(step) else None
        if numbers:
            self.send(Scalars(library, numbers, self.channel.get_moment(), logged_step, os.getpid()))

    def took(self, names: Iterable[Any]) -> None:
        if new := (self.settings.keys() & set(names)) - self._taken:
            self._taken |= new
            self.send(Taken(frozenset(new)))

    def refuse(self, cause: Cause, message: str) -> NoReturn:
        self.stop(Evidence(failure_at(self.position.read(), cause, message)))

    def stop(self, evidence: Evidence | None = None) -> NoReturn:
        """No exception would do, since a script may catch it. It waits to be killed with the rest."""
        self.send(Stop(evidence))
        while True:
            signal.pause()

    def as_the_user_has_it(self, text: str) -> str:
        return text.replace(str(self.orders.sandbox.root), "")

    def _described(self, error: BaseException) -> Failure:
        text = self.as_the_user_has_it("".join(traceback.format_exception(error)))[-MAX_TRACEBACK:]
        return replace(
            failure_at(self.position.read(), "exception", str(error).strip()[:MAX_MESSAGE], text),
            exception=type(error).__name__,
            where=find_user_line(traceback.extract_tb(error.__traceback__)),
            at=time.time(),
        )


def _is_workers_pipe(descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        return str(os.fstat(descriptor).st_ino) == os.environ.get(OUTPUT_VARIABLE)
    return False


def find_user_line(frames: traceback.StackSummary) -> str | None:
    """Return `file:line` of the innermost of `frames` that is not a library's."""
    user_frames = (frame for frame in reversed(frames) if not is_library(frame.filename))
    return next((f"{Path(frame.filename).name}:{frame.lineno}" for frame in user_frames), None)


def _number(value: Any) -> float | None:
    """A tensor or an array of one value counts."""
    try:
        return None if isinstance(value, str | bytes) else float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
