"""What a worker is asked to do."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from sweeps.trainers.config import Config
from sweeps.trainers.reports import Failure, Fingerprint
from sweeps.trainers.settings import Metric
from sweeps.trainers.user_code.local_imports import LocalModule
from sweeps.trainers.user_code.opened_files import Files

AttemptKind = Literal["train", "replay", "experiment", "isolate", "continue", "repeat", "test", "refit", "preflight"]


@dataclass(frozen=True)
class Changes:
    """Triage's departures from a trial's own settings. None of them alters what a step computes."""

    cudnn_off: bool = False
    full_precision: bool = False
    kernels_off: bool = False  # our own kernels and graphs, and the fused engine
    micro_batch: int | None = None  # the most items in one forward pass


@dataclass(frozen=True)
class Until:
    """Where a replay or an experiment has passed the failure that it is about."""

    step: int
    validation: bool = False
    from_start: bool = False  # and not from the last checkpoint, which may lack some of the code's state
    traced: bool = False  # whether a replay follows that step's values operation by operation


@dataclass(frozen=True)
class IsolationTarget:
    """What a module must do, when it runs alone, to be the one that fails."""

    failure: Failure | None  # None for gradients that only differ
    fatal: bool = False  # it ends the process, or spoils the device's context
    fits_cpu: bool = True  # whether the whole step can run there


@dataclass(frozen=True)
class KnownData:
    """What a task's data has been so far."""

    fingerprints: tuple[Fingerprint, ...] = ()  # some of its block's, of which the first is the first ever
    files: Files = field(default_factory=dict)


@dataclass(frozen=True)
class Verification:
    score: float  # on validation, as training reported it
    tolerance: float  # relative


@dataclass(frozen=True)
class Attempt:
    kind: AttemptKind
    config: Config
    metric: Metric = field(default_factory=Metric)
    seed: int = 0
    device: str = "cpu"
    changes: Changes = field(default_factory=Changes)
    until: Until | None = None
    change: str | None = None  # the experiment that it is, or that it goes on with
    target: IsolationTarget | None = None  # in an attempt to isolate
    time_limit: float | None = None  # seconds
    last_step: int | None = None  # a time limit, as the step at which it ended the trial's first seed
    last_epoch: int | None = None  # of a refit, which has nothing left to validate on: the trial's best
    known_data: KnownData | None = None  # None leaves the data unchecked
    sweeps_batch_size: bool = False  # in a preflight, which then checks that its trials can be compared
    imports: dict[str, LocalModule] = field(default_factory=dict, repr=False)  # the sweep's copies
    added_code: dict[str, bytes] = field(default_factory=dict, repr=False)  # stored since the driver started
    verification: Verification | None = None  # in a test, which then runs in a new process
    kernels: tuple[str, ...] | None = None  # those that the trial has chosen, if it has
    memory_share: float = 1.0  # of the device's memory, which it is held to
    log_every: int = 10
    step_time_limit: float = 600
    interactive: bool = False  # its process has the terminal's input, and a debugger where it fails
    in_child: bool = False  # the program starts a process for it, and the worker keeps off the device
    checkpoint_every: float = 120  # seconds, within an epoch
    audit: bool = True
    watch_transfers: bool = True
    setup: tuple[str, ...] = ()  # files in the code folder to import first
    workdir: str | None = None  # the working folder, where the worker has it
    checkpoint: bytes | None = field(default=None, repr=False)


@contextlib.contextmanager
def working_in(folder: str | None) -> Iterator[None]:
    """The modules there can be imported, unless an installed package has the name."""
    if not (folder and os.access(folder, os.X_OK)):
        yield
        return
    sys.path.append(folder)
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        with contextlib.suppress(ValueError):  # the user's code may have taken it off
            sys.path.remove(folder)
