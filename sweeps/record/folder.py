"""A sweep's folder. Nothing in it depends on where it is, so it can be moved or copied."""

import contextlib
import fcntl
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sweeps.errors import InputError
from sweeps.record import journal
from sweeps.record.events import REFIT
from sweeps.record.state import State, fold
from sweeps.record.trial import Trial
from sweeps.trainers.reports import FilePart


def get_mode(path: Path) -> int:
    """Return the permissions for a copy of that file, which are the owner's alone if it is gone."""
    return path.stat().st_mode & 0o777 if path.exists() else 0o600


def write_whole(path: Path, content: bytes, mode: int = 0o666) -> None:
    """The file is on disk, whole, when this returns, and is never there in part. The umask narrows `mode`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with _opened(path.parent) as folder:
        os.fsync(folder)


def store_part(folder: Path, part: FilePart) -> None:
    """The file appears with its last part."""
    path, draft = folder / part.path, folder.with_name("incoming.part")
    if part.content is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(draft, "ab" if part.offset else "wb", opener=partial(os.open, mode=0o600)) as file:
        file.write(part.content)
    if part.last:
        draft.chmod(part.mode)
        draft.replace(path)


@contextlib.contextmanager
def locking(folder: Path) -> Iterator[None]:
    """It waits for whoever has the lock."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Folder:
    path: Path  # as the user gave it
    converted: Path | None = None  # has the files of today's format, for a folder that could not be changed
    root: Path = field(init=False)  # as `path`, wherever a task in this process has moved the working folder

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", self.path.resolve())

    def stored(self, name: str) -> Path:
        """A file whose content depends on the format."""
        return self.converted / name if self.converted and (self.converted / name).exists() else self.root / name

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def spec(self) -> Path:
        return self.stored("spec.yaml")

    @property
    def environment(self) -> Path:
        return self.path / "environment.json"

    @property
    def code(self) -> Path:
        return self.root / "code"

    @property
    def database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def is_writable(self) -> bool:
        return os.access(self.root, os.W_OK) and bool(self.root.stat().st_mode & 0o222)  # root may write anywhere

    def restrict_to_readers(self, mode: int) -> None:
        """Close it to those who may not read a file of that mode, from which its report and exports are derived."""
        closed = sum(0o7 << shift for shift in (0, 3) if not mode & (0o4 << shift))
        if self.root.stat().st_mode & closed:
            self.root.chmod(self.root.stat().st_mode & 0o7777 & ~closed)

    def state(self) -> State:
        return fold(journal.read(self.stored(self.journal.name)))

    def tracking_uri(self, state: State) -> str:
        escaped = str(self.database).replace("%", "%25").replace("?", "%3F")
        return state.sweep.tracking_uri or f"sqlite:///{escaped}"

    def trial(self, trial: str) -> Path:
        return self.path / "trials" / trial

    def output(self, trial: str) -> Path:
        return self.root / "trials" / trial / "output.log"

    def files(self, trial: str) -> Path:
        return self.root / "trials" / trial / "files"

    def left_by_data(self, trial: str) -> Path:
        return self.stored(f"trials/{trial}/from-data.pt")

    def checkpoint(self, trial: str, epoch: int, repeat: int = 0) -> Path:
        return self.stored(f"trials/{trial}/{_prefix(repeat)}{epoch:04d}.pt")

    def latest_checkpoint(self, trial: Trial, repeat: int = 0) -> Path | None:
        """The one that the journal knows of. A later file may be there, from just before a crash."""
        epoch = trial.again(repeat).epoch if repeat else len(trial.epochs)
        if (path := self.checkpoint(trial.id, epoch, repeat)).exists():  # it may be from within the first epoch
            return path
        if epoch and not trial.from_scratch:
            raise InputError(
                f"The weights of trial {trial.id} are not in {self.path}. Only the best trials keep theirs: "
                "see search.keep."
            )
        return None

    def has_weights(self, trial: Trial) -> bool:
        return self.checkpoint(trial.id, len(trial.epochs)).exists()

    def drop_checkpoints(self, trial: str, but: Collection[int] = (), repeat: int = 0) -> None:
        kept = {self.checkpoint(trial, epoch, repeat).name for epoch in but}
        for path in self.trial(trial).glob(f"{_prefix(repeat)}*"):
            if path.name not in kept:
                path.unlink(missing_ok=True)

    def weights_of(self, trial: Trial, repeat: int = 0) -> Path:
        if not (trial.epochs and (path := self.latest_checkpoint(trial, repeat))):
            raise InputError(f"Trial {trial.id} has no weights: it did not finish an epoch.")
        return path


def _prefix(repeat: int) -> str:
    return {0: "epoch-", REFIT: "refit-epoch-"}.get(repeat, f"repeat-{repeat}-epoch-")
