"""Which local files the user's code reads, and what state they are in."""

import contextlib
import hashlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from sweeps.trainers.user_code.local_imports import is_library

MAX_FILES = 2_000
MAX_HASHED = 200_000_000  # bytes in all
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/share/", "/usr/lib/")


@dataclass(frozen=True)
class FileState:
    size: int
    modified: int  # seconds since 1970
    node: str  # a copy on another has a time of its own
    sha256: str | None = None

    def difference(self, now: "FileState") -> str | None:
        if self.size != now.size:
            return f"has {now.size:,} bytes, and had {self.size:,}"
        if self.sha256 and now.sha256:
            return "has other contents" if self.sha256 != now.sha256 else None
        if self.node == now.node and self.modified != now.modified:
            return f"was written to (if it holds what it did, `touch -d @{self.modified}` gives it its time back)"
        return None


Files = dict[str, FileState]  # by path, which is relative if it lies in the working folder


@dataclass(eq=False)
class Opened:
    others: set[int | None]  # the threads that have other work
    read: dict[str, None] = field(default_factory=dict)
    written: dict[str, None] = field(default_factory=dict)

    def files(self) -> Files:
        """Not one that the code wrote too, such as a cache or a log."""
        return states([path for path in self.read if path not in self.written and _may_be_data(path)][:MAX_FILES])


_watching: list[Opened] = []


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so there is one for good."""

    def note(event: str, arguments: tuple) -> None:
        if _watching and event in ("open", "sqlite3.connect") and isinstance(arguments[0], str | bytes | os.PathLike):
            writes = event == "open" and arguments[2] & (os.O_CREAT | os.O_WRONLY)
            for opened in _watching:
                if threading.get_ident() not in opened.others:
                    path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - it must not follow links
                    (opened.written if writes else opened.read)[path] = None

    sys.addaudithook(note)


@contextlib.contextmanager
def watching() -> Iterator[Opened]:
    """It sees what Python opens, and not what a C library does by itself."""
    _listen()
    _watching.append(opened := Opened({thread.ident for thread in threading.enumerate()} - {threading.get_ident()}))
    try:
        yield opened
    finally:
        _watching.remove(opened)


def _shown(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")


def _may_be_data(path: str) -> bool:
    """Libraries keep their settings and caches in hidden folders. A name that is not UTF-8 cannot be journalled."""
    shown = _shown(path)
    elsewhere = is_library(path) or shown.startswith(_SYSTEM) or "/." in f"/{shown}"
    return not elsewhere and not path.endswith((".py", ".pyc", ".origin")) and shown.isprintable()


def unwritten_since(time: float, files: Files) -> Files:
    """A library may write a cache unseen, as `torch.save` does. A file's clock may lag by a tick."""
    return {path: state for path, state in files.items() if Path(path).stat().st_ctime < time - 0.02}


def states(paths: list[str]) -> Files:
    """Of those that are files."""
    found, budget = {}, MAX_HASHED
    for path in (Path(one).absolute() for one in paths):
        with contextlib.suppress(OSError):
            if path.is_file():
                stat, sha256 = path.stat(), None
                if stat.st_size <= budget:
                    sha256, budget = _sha256(path, stat.st_size, stat.st_ctime_ns), budget - stat.st_size
                found[_shown(str(path))] = FileState(stat.st_size, int(stat.st_mtime), socket.gethostname(), sha256)
    return found


@lru_cache(maxsize=MAX_FILES)
def _sha256(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
