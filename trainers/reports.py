"""What an attempt reports: the whole protocol between a worker and the driver. The journal stores the reports."""

import bisect
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from sweeps.models.settings import Values
from sweeps.trainers.user_code.local_imports import LocalModule
from sweeps.trainers.user_code.opened_files import Files

Scores = dict[str, float | None]
Split = Literal["train", "val", "test"]
EndedBy = Literal["epochs", "early_stopping", "time_limit"]
Cause = Literal[
    "exception",
    "non_finite",
    "audit",
    "crash",
    "hang",
    "out_of_time",
    "lost",
    "unplaced",
    "restart",
    "install",
    "data",
    "usage",  # the program and its spec do not fit each other
    "refused",  # the same, in a way that would spoil every trial
    "no_replay",  # a replay that could not tell
]
# How a script's epochs make its score. "saved" is the best epoch whose weights exist.
ScoreRule = Literal["best", "last", "mean", "worst", "assigned", "saved"]
Phase = Literal["setup", "data", "forward", "backward", "optimizer", "validation"]

_COMMUNICATION = re.compile(r"DistBackendError|DistNetworkError|DistStoreError|gloo/transport|NCCL", re.IGNORECASE)
MAX_MESSAGE, MAX_TRACEBACK = 4_000, 20_000  # characters of a failure
ECHO_GRACE = 5.0  # seconds to wait for the real cause, when all that is known is a broken connection
CONTEXT_BYTES = 768 << 20  # allowed for what a process holds on a GPU besides torch's tensors


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    details: Values = field(default_factory=dict)  # which only its kind reads


@dataclass(frozen=True)
class StepLog:
    """The losses and the gradient norms before clipping, at the steps that were logged."""

    steps: list[int] = field(default_factory=list)
    series: dict[str, list[float | None]] = field(default_factory=dict)  # None where a step lacks it

    def add(self, step: int, values: dict[str, float]) -> None:
        for name in dict.fromkeys([*self.series, *values]):
            series = self.series.setdefault(name, [None] * len(self.steps))
            series.append(float(f"{values[name]:.6g}") if name in values else None)
        self.steps.append(step)

    def after(self, step: int) -> "StepLog":
        first = bisect.bisect(self.steps, step)
        return StepLog(self.steps[first:], {name: values[first:] for name, values in self.series.items()})

    def points(self, name: str) -> list[tuple[int, float]]:
        pairs = zip(self.steps, self.series.get(name, []), strict=False)
        return [(step, value) for step, value in pairs if value is not None]


@dataclass(frozen=True)
class GPU:
    name: str
    capability: str


@dataclass(frozen=True)
class Accelerator:
    kind: str | None  # the device type that torch can use, if there is one
    torch: str  # which torch that is, in words


@dataclass(frozen=True)
class Card:
    """One GPU of a cluster."""

    node_id: str
    gpu: str  # its id on that node
    node: str = field(compare=False)

    def __str__(self) -> str:
        return f"GPU {self.gpu} of {self.node}"


@dataclass(frozen=True)
class Place:
    """Where a rank runs. It is empty in the driver's own process."""

    node: str | None = None
    node_id: str | None = None
    pid: int | None = None
    gpus: list[str] = field(default_factory=list)  # their ids on that node

    @property
    def card(self) -> Card | None:
        return Card(self.node_id or "", self.gpus[0], self.node or "") if self.gpus else None


Environment = dict[str, str | int | list[GPU] | None]  # versions, by component


@dataclass(frozen=True)
class Began:
    environment: Environment
    places: list[Place]  # by rank
    parameters: int
    engine: str | None = None
    candidates: list[str] = field(default_factory=list)  # our own kernels and graphs, which it is about to check
    optimizers: Values = field(default_factory=dict)  # a task's own, as the settings of `train` that they replace
    from_scratch: bool = False  # it keeps no checkpoint, so its training replaces any earlier attempt's
    step_alone: bool = False  # it repeats only the modules' part of the failing step
    type: Literal["began"] = "began"


@dataclass(frozen=True)
class Measured:
    """What `Began` could not know of a process that had yet to start."""

    environment: Environment
    parameters: int
    type: Literal["measured"] = "measured"


@dataclass(frozen=True)
class KernelsChosen:
    """The candidates that passed their checks, and that the attempt uses."""

    kernels: list[str]
    type: Literal["kernels_chosen"] = "kernels_chosen"


@dataclass(frozen=True)
class Alert:
    kind: str
    message: str
    where: str | None = None
    cure: str | None = None  # the experiment under which it goes away
    type: Literal["alert"] = "alert"


@dataclass(frozen=True)
class TransferSite:
    kind: Literal["to_host", "to_device", "scalar_read"]
    phase: str
    where: str | None
    count: int
    bytes: int
    library: str | None = None  # torch, torchsde or our `sdeint`, if that makes it or demands it


@dataclass(frozen=True)
class Transfers:
    step: int
    sites: list[TransferSite]
    type: Literal["transfers"] = "transfers"


@dataclass(frozen=True)
class Memory:
    """Of an accelerator, in bytes."""

    reserved: int  # the most that torch has held in this attempt
    total: int


@dataclass(frozen=True)
class Stepped:
    """News from within a long epoch."""

    step: int
    epoch_steps: int  # 0 if that is not known
    log: StepLog  # since the last such news
    saved: bool = False  # whether a checkpoint came with it
    type: Literal["stepped"] = "stepped"


@dataclass(frozen=True)
class Epoch:
    epoch: int
    step: int
    val: Evaluation
    improved: bool
    log: StepLog = field(default_factory=StepLog)
    train_seconds: float = 0.0
    val_seconds: float = 0.0
    saved_bytes: int | None = None  # what a step keeps for its backward pass
    peak_bytes: int | None = None  # the device's peak allocation
    memory: Memory | None = None
    ended_by: EndedBy | None = None
    partial: bool = False  # a time limit cut it short. The checkpoint of the epoch before it has the steps so far.
    type: Literal["epoch"] = "epoch"


@dataclass(frozen=True)
class Logged:
    """Numbers that the user's code has logged."""

    points: list[tuple[str, float, int]]  # each one's name, value and step
    type: Literal["logged"] = "logged"


@dataclass(frozen=True)
class Ended:
    """From a program that cannot know of an epoch that it is the last."""

    ended_by: EndedBy
    type: Literal["ended"] = "ended"


@dataclass(frozen=True)
class Scored:
    """A script's score, in place of its best epoch's."""

    epoch: int
    score: float
    rule: ScoreRule
    has_weights: bool  # of any epoch
    was_killed: bool
    has_backward: bool
    weights: str | None = None  # the file that has that score: among the trial's files, or absolute
    type: Literal["scored"] = "scored"


@dataclass(frozen=True)
class Standalone:
    """The script's command repeats the trial outside a sweep, with these environment variables."""

    variables: dict[str, str]
    type: Literal["standalone"] = "standalone"


@dataclass(frozen=True)
class Verified:
    """Whether the module, restored in a new process, gives the validation score that it had in training."""

    mismatch: str | None = None
    type: Literal["verified"] = "verified"


@dataclass(frozen=True)
class SavedOutside:
    """A file that the trial wrote where other trials can see it."""

    path: str
    type: Literal["saved_outside"] = "saved_outside"


@dataclass(frozen=True)
class Respelt:
    """A word of the trial's command line, as the program's own parser would have it typed."""

    word: str
    typed: list[str]
    type: Literal["respelt"] = "respelt"


@dataclass(frozen=True)
class Passed:
    """A replay or an experiment got past the failure."""

    objection: str | None = None  # to going on with its change
    drew: bool = False  # random numbers, which on another device would have been others
    type: Literal["passed"] = "passed"


@dataclass(frozen=True)
class Tested:
    test: Evaluation | None  # None if the task has no test split
    type: Literal["tested"] = "tested"


@dataclass(frozen=True)
class Isolated:
    """The smallest module that fails alone, if one does."""

    module: str | None = None  # as in `named_modules`, so the whole model is ""
    kind: str = ""  # its class
    shapes: list[list[int]] = field(default_factory=list)  # of the smallest inputs on which it was seen to fail
    files: list[str] = field(default_factory=list)  # `repro.py` and what it reads, if such a script failed alike
    holds_data: bool = False  # whether those may hold some of the user's
    where: str | None = None  # the user's line that calls it, or else that of its `forward`
    type: Literal["isolated"] = "isolated"


def without_figures(text: str) -> str:
    return re.sub(r"0x[0-9a-f]+|[-+]?\d[\d.e+-]*|\b(cpu|cuda)(:\d+)?\b", "#", text, flags=re.IGNORECASE)


@dataclass(frozen=True)
class Diagnosis:
    """Where a value stopped being finite, or where the memory went."""

    kind: Literal["data", "weights", "overflow", "domain", "elsewhere", "growth", "graphs"]
    sentence: str
    operation: str = ""


@dataclass(frozen=True)
class Failure:
    """`install` ends the sweep, and so does `data`, which has changed."""

    cause: Cause
    message: str
    exception: str = ""
    traceback: str = ""
    phase: Phase = "setup"
    step: int = 0  # counted from 1; 0 is before training
    layer: str | None = None
    where: str | None = None
    shapes: dict[str, list[int]] = field(default_factory=dict)
    rank: int = 0
    at: float = 0.0
    log: StepLog = field(default_factory=StepLog)
    keeps_best: bool = False  # the driver's decision that the epochs before it still count
    diagnosis: Diagnosis | None = None
    type: Literal["failure"] = "failure"

    @property
    def blameless(self) -> bool:
        """Its node or process was taken away or must be replaced, or it could not get the GPU that it asked for."""
        return self.cause in ("lost", "unplaced", "restart")

    @property
    def is_echo(self) -> bool:
        """Whether this is only what the other ranks see when one of them goes."""
        return bool(_COMMUNICATION.search(self.headline))

    @property
    def headline(self) -> str:
        return f"{self.exception}: {self.message}" if self.exception else self.message

    @property
    def signature(self) -> str:
        """The same for failures that differ only in their numbers and devices."""
        return without_figures(self.headline.partition("\n")[0])[:200]

    @property
    def when(self) -> str:
        if self.step:
            return f"at step {self.step}"
        return "while starting" if self.phase == "setup" else "in the gradient audit"


def root_cause(failures: list[Failure]) -> Failure:
    return min(failures, key=lambda failure: (failure.is_echo, failure.at))


@dataclass(frozen=True)
class Checkpoint:
    """Goes to disk before the epoch that follows it goes to the journal."""

    epoch: int  # the last that has ended; it may hold steps of the next
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Reproduction:
    """`repro.py` and what it reads, by their paths in its folder."""

    files: dict[str, bytes] = field(repr=False)


@dataclass(frozen=True)
class Sample:
    """Of a split. A sum stands for a hash, since another CPU may round the same data otherwise."""

    items: int
    total: float | None  # of some items' values, each with a weight of its own; None if they differ at each reading
    terms: int


@dataclass(frozen=True)
class Fingerprint:
    """Of the data that a task gives with those options."""

    options: Values
    samples: dict[str, Sample]  # by split
    files: Files = field(default_factory=dict)  # those that the sweep has not seen before
    seed: int = 0  # of the module


@dataclass(frozen=True)
class LeftByData:
    """What a task's `data` added to its module, to be kept beside the weights."""

    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Imported:
    """Modules of the user's that the sweep has no copy of yet."""

    modules: dict[str, LocalModule] = field(repr=False)


@dataclass(frozen=True)
class Output:
    """What the attempt printed."""

    text: str


@dataclass(frozen=True)
class FilePart:
    """Of a file that the trial has written. The parts come in order."""

    path: str  # within the trial's files
    offset: int
    content: bytes | None = field(repr=False)  # None if the file is gone
    last: bool = True
    mode: int = 0o600


@dataclass(frozen=True)
class CodeFile:
    """A copy of one of the user's files, for the sweep's code directory."""

    name: str
    content: bytes = field(repr=False)
    mode: int


@dataclass(frozen=True)
class Backlog:
    """Reports from a program that does not wait for the director, to travel together."""

    messages: list["Message"]


Progress = Began | Measured | KernelsChosen | Alert | Transfers | Stepped | Epoch | Logged | SavedOutside | Respelt
Report = Progress | Scored | Standalone | Verified | Ended | Passed | Isolated | Tested | Failure
# Only the reports go into the journal as they are.
Content = Checkpoint | Reproduction | LeftByData | Imported | CodeFile | FilePart
Message = Report | Content | Fingerprint | Output | Backlog
Messages = Generator[Message, None, None]


def unpacked(messages: Iterable[Message]) -> Iterator[Message]:
    return (one for message in messages for one in (message.messages if isinstance(message, Backlog) else [message]))


def ends_attempt(report: Message) -> bool:
    if isinstance(report, Epoch):
        return bool(report.ended_by)
    return isinstance(report, Ended | Passed | Isolated | Tested | Failure)
