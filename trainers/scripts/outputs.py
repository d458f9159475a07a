"""The files that a trial has made or changed in its sandbox, on their way to the sweep's directory."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sweeps.trainers.reports import FilePart
from sweeps.trainers.scripts.sandbox.base import Sandbox

OUTSIDE = "_outside"  # among a trial's files: those outside its working directory, under their absolute paths
PART_BYTES = 32 << 20
SETTLE_SECONDS = 0.2  # since a running script last wrote to a file
TIME_SHARE = 0.1  # of a running script's time, that sending its files may take


class FileVersion(NamedTuple):
    modified_ns: int
    changed_ns: int
    size: int
    mode: int


def _get_version(path: Path) -> FileVersion | None:
    """Return None unless it is a regular file. overlayfs records a deletion as a device."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := path.lstat()).st_mode):
            return FileVersion(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_mode & 0o777)
    return None


class Outputs:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._versions = self._list_files()  # as they were at the start, or were last sent
        self.sent_paths: set[Path] = set()
        self._next_scan_time = 0.0

    def read_changes(self, is_running: bool) -> Iterator[FilePart]:
        """Yield what has changed since the last call."""
        if is_running and time.monotonic() < self._next_scan_time:
            return
        start_time, versions = time.monotonic(), self._list_files()
        for path in self.sent_paths - versions.keys():
            self.sent_paths.remove(path)
            yield FilePart(self.get_name(path), 0, None)
        for path, version in versions.items():
            is_settled = not is_running or time.time() - version.changed_ns / 1e9 > SETTLE_SECONDS
            if version != self._versions.get(path) and is_settled:
                with contextlib.suppress(FileNotFoundError):
                    yield from self._read(path, version)
        self._next_scan_time = start_time + (time.monotonic() - start_time) / TIME_SHARE

    def _read(self, path: Path, version: FileVersion) -> Iterator[FilePart]:
        """A file that changes meanwhile gets no last part, and so is not kept."""
        with path.open("rb") as file:
            for offset in range(0, max(1, version.size), PART_BYTES):
                content = file.read(PART_BYTES)
                if _get_version(self._follow_link(path)) != version:
                    return
                yield FilePart(self.get_name(path), offset, content, offset + PART_BYTES >= version.size, version.mode)
        self._versions[path] = version
        self.sent_paths.add(path)

    def _follow_link(self, path: Path) -> Path:
        """Return the file to which a link such as `last.ckpt` leads, if that is one of the trial's own."""
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        return target if target.is_relative_to(self.sandbox.root) else path

    def _list_files(self) -> dict[Path, FileVersion]:
        versions = {}
        for directory, subdirectories, names in self.sandbox.root.walk():
            subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
            for name in names:
                if version := _get_version(self._follow_link(directory / name)):
                    versions[directory / name] = version
        return versions

    def get_name(self, path: Path) -> str:
        """Return its path among the trial's files."""
        real_path, workdir = self.sandbox.get_real_path(path), self.sandbox.project.workdir
        return str(real_path.relative_to(workdir)) if real_path.is_relative_to(workdir) else f"{OUTSIDE}{real_path}"
