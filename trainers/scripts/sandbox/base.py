"""What each mechanism provides."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sweeps.trainers.scripts.sandbox.project import Project

StartProcess = Callable[..., subprocess.Popen[bytes]]  # takes further keywords of Popen


class SandboxUnavailableError(Exception):
    """This kernel, or this project, does not allow the mechanism. The script has not started."""


@dataclass(frozen=True)
class Sandbox(ABC):
    """One run's view of the project."""

    project: Project
    scratch: Path

    @property
    def root(self) -> Path:
        """The directory that stands for `/`, under which the trial's writes are stored."""
        return self.scratch / "root"

    def get_stored_path(self, real_path: Path) -> Path:
        return self.root / real_path.relative_to("/")

    def get_real_path(self, path: Path) -> Path:
        """Return the user's path for which a stored or visible one stands."""
        return "/" / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def is_protected(self, real_path: Path) -> bool:
        return self.project.is_protected(real_path) and not real_path.is_relative_to(self.scratch)

    @abstractmethod
    def get_visible_path(self, real_path: Path) -> Path:
        """Return the path by which the script reaches its own version of a file."""

    @abstractmethod
    def build(self, snapshot: Mapping[Path, bytes]) -> None:
        """Prepare the view, with the sweep's copies in place of the files at those real paths."""

    @abstractmethod
    def start(self, start_process: StartProcess) -> subprocess.Popen[bytes]:
        """Start the script within the view. The keeper calls this."""

    def get_denied_paths(self) -> list[Path]:
        """Return the real paths of the writes that could not be redirected, in order."""
        return []


def write_snapshot_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if content.startswith(b"#!") or path.suffix == ".sh" else 0o644)  # only we can enter `scratch`
