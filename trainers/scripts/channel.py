"""What passes between a worker and the processes of its script. It goes through files, which outlive a shell."""

import json
import mmap
import os
import pickle
import struct
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.trainers.attempt import Attempt
from sweeps.trainers.position import SIZE, Position
from sweeps.trainers.reports import (
    Alert,
    Diagnosis,
    Failure,
    Isolated,
    Measured,
    Reproduction,
    Respelt,
    SavedOutside,
    StepLog,
    Transfers,
)
from sweeps.trainers.scripts.sandbox.base import Sandbox

VARIABLE = "SWEEPS_TRIAL"  # names the channel's folder
OUTPUT_VARIABLE = "SWEEPS_OUTPUT_INODE"  # identifies the pipe from which the worker reads what is printed
# In place of the time of a backward pass, before a process has imported torch and after.
NO_BACKWARD_EXPECTED, NO_BACKWARD_YET = -1.0, 0.0
CLOCK_REALTIME_COARSE = 5  # the clock of a file's modification time
_LENGTH = struct.Struct("q")
_FIRST, _LATEST = 0, 1  # indices of the times of backward passes


@dataclass(frozen=True)
class Orders:
    attempt: Attempt  # with the absolute paths of its `setup` files
    sandbox: Sandbox
    start_time: float  # a file that is older is not of this trial
    device_index: int
    port: int  # a free one, for ranks that the script starts itself
    last_step: int | None  # after which it is to stop
    draws: Path | None = None  # a file of random numbers, which an accelerator writes and the CPU takes its own from


class Moment(NamedTuple):
    step: int  # the number that are done
    backward_time: float  # of the latest backward pass or update, which identifies the weights
    time: float


@dataclass(frozen=True)
class Scalars:
    source: str  # the library
    values: dict[str, float]
    moment: Moment
    step: int | None = None  # as the script numbers it
    process_id: int = 0


@dataclass(frozen=True)
class Save:
    """The script is about to write a file that may hold weights."""

    path: Path  # where the worker finds it
    time: float
    weights_time: float  # the `backward_time` of those weights
    holds_weights: bool | None = None  # None if only the name is known


@dataclass(frozen=True)
class FileRead:
    """The script has read code or a configuration file of the project's."""

    path: Path


@dataclass(frozen=True)
class SummaryDeclared:
    summary: str  # of the metric, as W&B's `define_metric` takes it


@dataclass(frozen=True)
class Dependency:
    """The script has used something that only a sweep gives it, so its command alone would not repeat the trial."""


@dataclass(frozen=True)
class Norms:
    step: int
    by_layer: dict[str, float]
    saved_bytes: int | None = None  # for the first step's backward pass


@dataclass(frozen=True)
class Taken:
    """Settings that the script has read. Any process that is watched begins with one that has none."""

    names: frozenset[str]


@dataclass(frozen=True)
class Evidence:
    """A failure, and what came of repeating its step alone, if that made it fail again."""

    failure: Failure
    outcomes: dict[str, Failure | None] = field(default_factory=dict)  # by experiment, and "replay" for the CPU
    isolated: Isolated = field(default_factory=Isolated)
    reproduction: Reproduction = field(default_factory=lambda: Reproduction({}))

    def dump(self) -> bytes:
        """As the sweep's folder keeps it."""
        return json.dumps(asdict(self), default=lambda content: content.decode("latin-1")).encode()

    @staticmethod
    def load(content: bytes) -> "Evidence":
        def failure(fields: dict[str, Any]) -> Failure:
            found = fields.get("diagnosis")
            return replace(Failure(**fields), log=StepLog(**fields["log"]), diagnosis=found and Diagnosis(**found))

        stored = json.loads(content)
        return Evidence(
            failure(stored["failure"]),
            {name: outcome and failure(outcome) for name, outcome in stored["outcomes"].items()},
            Isolated(**stored["isolated"]),
            Reproduction({name: text.encode("latin-1") for name, text in stored["reproduction"]["files"].items()}),
        )


@dataclass(frozen=True)
class Stop:
    """The script is to be ended: it has failed a check of ours, or has got as far as it need."""

    evidence: Evidence | None = None


News = Scalars | Save | FileRead | SummaryDeclared | Dependency | Norms | Taken | Evidence | Stop
Forwarded = Measured | Alert | Transfers | SavedOutside | Respelt  # to the driver


class Channel:
    def __init__(self, folder: Path) -> None:
        self.folder, self.stacks, self._read = folder, folder / "stacks", 0
        with (folder / "position").open("r+b") as file:
            self.position = Position(mmap.mmap(file.fileno(), 0))
        with (folder / "backward-times").open("r+b") as file:
            self._backward_times = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    @staticmethod
    def create(folder: Path, orders: Orders) -> "Channel":
        times = struct.pack("dd", NO_BACKWARD_EXPECTED, NO_BACKWARD_EXPECTED)
        files = {"orders": pickle.dumps(orders), "position": bytes(SIZE), "backward-times": times, "news": b""}
        for name, content in files.items():
            (folder / name).write_bytes(content)
        (channel := Channel(folder)).position.mark("setup", 0)
        channel.stacks.touch()
        return channel

    @property
    def steps_done(self) -> int:
        mark = self.position.read()
        return mark.step - 1 if mark.phase in ("forward", "backward") else mark.step

    @property
    def backward_time(self) -> float:
        return self._backward_times[_LATEST]

    @property
    def first_backward_time(self) -> float:
        return self._backward_times[_FIRST]

    def expect_backward(self) -> None:
        self._backward_times[_LATEST] = max(self.backward_time, NO_BACKWARD_YET)

    def record_backward(self) -> None:
        now = time.time()
        if self.first_backward_time < 0:
            self._backward_times[_FIRST] = now
        self._backward_times[_LATEST] = now

    def get_moment(self) -> Moment:
        return Moment(self.steps_done, self.backward_time, time.time())

    def allocate_process_index(self, rank: int) -> int:
        """Return the number of earlier calls with this `rank`, in any of the script's processes."""
        with (self.folder / f"processes-{rank}").open("ab", buffering=0) as counter:
            counter.write(b".")  # appending is atomic
            return counter.tell() - 1

    def orders(self) -> Orders:
        return pickle.loads((self.folder / "orders").read_bytes())

    def send(self, news: News | Forwarded) -> None:
        """In one write, so that several processes do not mix theirs."""
        content = pickle.dumps(news)
        os.write(self._news, _LENGTH.pack(len(content)) + content)

    @cached_property
    def _news(self) -> int:
        return os.open(self.folder / "news", os.O_WRONLY | os.O_APPEND)

    def receive(self) -> list[News | Forwarded]:
        found = []
        with (self.folder / "news").open("rb") as file:
            file.seek(self._read)
            while len(head := file.read(_LENGTH.size)) == _LENGTH.size:
                (size,) = _LENGTH.unpack(head)
                if len(content := file.read(size)) < size:
                    break
                found.append(pickle.loads(content))
                self._read = file.tell()
        return found
