"""A kind of work, as the driver and the commands see it. Its `Program` is the same for a worker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from sweeps.errors import InputError
from sweeps.record.events import Baseline, Event, Facts
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.schema import Spec
from sweeps.views.subject import Subject

if TYPE_CHECKING:  # `status` waits for none of these
    from torch import nn

    from sweeps.report.page import PageParts
    from sweeps.run.options import Options
    from sweeps.trainers.attempt import Attempt
    from sweeps.trainers.reports import Message
    from sweeps.trainers.run import Program


@dataclass(frozen=True)
class Kind:
    """A row of the table in `sweeps.kinds`."""

    name: str  # in the journal, and the key by which a block says that it is one
    spec: type[Spec]
    workload: Callable[[], type[Workload]]  # a function, since it imports torch
    subject: Callable[[Folder, State], Subject]
    page: Callable[[Folder, State], PageParts] | None = None

    def write_report(self, folder: Folder, state: State) -> Path:
        from sweeps.report.page import write_report

        return write_report(folder, state, self.subject(folder, state), self.page and self.page(folder, state))


@dataclass(frozen=True)
class Workload(ABC):
    """One sweep's work."""

    spec: Spec  # with nothing left to a default that may change
    has_preflight: ClassVar[bool] = False  # whether it brings data and optimisers that only a worker can check

    @classmethod
    def new(cls, spec: Any, table: Any = None) -> Workload:
        if table is not None:
            raise InputError("data: this kind of sweep brings its own. Leave out the table.")
        return cls(spec)

    @classmethod
    def reopen(cls, spec: Any, folder: Folder, table: Path | None) -> Workload:
        return cls.new(spec, table)

    @staticmethod
    def module(folder: Folder, state: State, trial: Trial) -> nn.Module:
        raise InputError("This kind of sweep keeps no module.")

    @property
    @abstractmethod
    def program(self) -> Program: ...

    @property
    def workdir(self) -> str | None:
        return None

    @property
    def remarks(self) -> Sequence[str]:
        """What this driver has found, beyond the sweep's own notes."""
        return ()

    def facts(self) -> Facts:
        """For the journal. Its `notes` are shown at the start."""
        return {}

    def plan(self) -> dict[str, str]:
        """The first lines of a dry run, by their labels."""
        return {}

    def baselines(self, say: Callable[[str], None]) -> dict[str, Baseline]:
        return {}

    def store_data(self, folder: Folder) -> Spec:
        """Keep what it needs of the data in a new sweep's folder. Returns the spec to store there."""
        return self.spec

    def resolved(self, spec: Any, folder: Folder) -> Spec:
        """Another spec for this sweep, with its defaults filled in. Raises `differs` if it has other data."""
        return self.new(spec).spec

    def other_code(self, spec: Any, files: Mapping[str, bytes], folder: Folder) -> str | None:
        """The first of that spec's files that is not as the sweep has kept it."""
        kept = {name: folder.code / name for name in files}
        return next(
            (path.name for name, path in kept.items() if not path.is_file() or path.read_bytes() != files[name]), None
        )

    def adapt_attempt(self, state: State, trial: Trial, attempt: Attempt) -> Attempt:
        """Return it with what only this kind needs a worker to know."""
        return attempt

    def refusal(self, state: State, trial: Trial, messages: Sequence[Message]) -> str | None:
        """Why the sweep cannot go on, after a trial's latest messages."""
        return None

    def is_concluded(self, state: State) -> bool:
        """If not, `resume` lets a finished sweep `conclude` again."""
        return True

    def conclude(self, folder: Folder, state: State, options: Options) -> Iterable[Sequence[Event]]:
        """Once the winners are tested. Each group of events is journalled as one, before the next is asked for."""
        return ()

    def export(self, folder: Folder, state: State) -> None:  # noqa: B027
        """Write the model of a sweep that has a winner."""


def differs(what: str) -> InputError:
    return InputError(
        f"--spec: it differs from the sweep in its {what}, so new trials could not be compared with the old. "
        "Put that back, or launch a new sweep."
    )
