"""What carries attempts, and what it asks of whoever decides on them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sweeps.cluster.demand import Demand, Node
from sweeps.trainers.attempt import Attempt, working_in
from sweeps.trainers.reports import (
    Accelerator,
    Backlog,
    Began,
    Epoch,
    KernelsChosen,
    Message,
    Stepped,
    ends_attempt,
    unpacked,
)

if TYPE_CHECKING:  # a supervisor does not import torch
    from sweeps.trainers.run import Program

FIXED_HASHES = {"PYTHONHASHSEED": "0"}  # so that a set of words has the same order in every process


class ClusterError(Exception):
    """The cluster cannot be reached, or cannot do what was asked of it."""


@dataclass(frozen=True)
class Job:
    name: str  # unique in the sweep, and shown in the Ray dashboard
    attempt: Attempt
    demand: Demand
    variables: dict[str, str] = field(default_factory=dict)  # set before the process imports torch
    fresh_process: bool = False  # its processes serve no other job, before it or after


@dataclass(frozen=True)
class Code:
    """The user's files."""

    files: dict[str, bytes]

    @staticmethod
    def pack(folder: Path) -> Code:
        files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return Code({str(path.relative_to(folder)): path.read_bytes() for path in files})

    def unpack(self, under: Path) -> Path:
        for name, content in self.files.items():
            (under / name).parent.mkdir(parents=True, exist_ok=True)
            (under / name).write_bytes(content)
        return under


@dataclass(frozen=True)
class SharedInputs:
    """The same for every job. It goes into the object store once, and ranks read its arrays in place."""

    program: Program
    code: Code


class Director(Protocol):
    def next_job(self) -> Job | None:
        """A job to start now, if there is one."""

    def idle(self) -> bool:
        """Whether no job is under way. If there is none to start either, the run is over."""

    def receive(self, name: str, reports: list[Message]) -> bool:
        """Take a job's reports, and say whether it should go on."""

    def tick(self) -> None:
        """Called often. It may raise to end the run."""


class Runner(Protocol):
    dashboard: str | None  # how to open it

    def nodes(self) -> list[Node]:
        """What there is to run on, now."""

    def accelerator(self, code: Path, setup: list[str], tick: Callable[[], None]) -> Accelerator:
        """What a node's GPU is to torch, once the `setup` files have run. While it waits, it calls `tick`."""

    def run(self, director: Director, program: Program, code: Path) -> None:
        """Carry the director's jobs until it has no more. `code` is the folder of the user's files."""


def next_reports(attempt: Attempt, reports: Iterator[Message]) -> list[Message]:
    """Let an attempt work up to the next report that the director should act on."""
    batch: list[Message] = []
    with working_in(attempt.workdir):
        for report in reports:
            batch += unpacked([report])
            if isinstance(report, Began | KernelsChosen | Stepped | Epoch | Backlog) or ends_attempt(report):
                break
    return batch


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
