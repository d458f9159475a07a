"""The directories that a trial must not change."""

import itertools
import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

CODE_SUFFIXES = (".py", ".sh")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
MAX_DIRECTORY_ENTRIES = 2_000  # a directory with more holds data, and is not searched
MAX_WALKED_ENTRIES = 20_000
_TOOL_MARKERS = frozenset(("pyvenv.cfg", "conda-meta", "journal.jsonl"))
_KERNEL_DIRECTORIES = (Path("/dev"), Path("/proc"), Path("/sys"))


def list_directory(directory: Path, max_count: int | None = None) -> list[os.DirEntry[str]] | None:
    """Return its entries by name, or None if it has more than `max_count` or cannot be read."""
    try:
        with os.scandir(directory) as listing:
            entries = list(itertools.islice(listing, None if max_count is None else max_count + 1))
    except OSError:
        return None
    if max_count is not None and len(entries) > max_count:
        return None
    return sorted(entries, key=lambda entry: entry.name)


def is_tool_directory(directory: Path) -> bool:
    """Return whether it belongs to a tool, a virtual environment or a sweep."""
    if directory.name.startswith(".") or directory.name in ("__pycache__", "node_modules"):
        return True
    return any(os.access(directory / marker, os.F_OK) for marker in _TOOL_MARKERS)


def walk_nearest_first(directories: Iterable[Path], excluded: Iterable[Path] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield a bounded number of the entries under each directory in turn, breadth first, without following links."""
    visited, entry_count = set(excluded), 0
    for directory in directories:
        queue = deque([(directory, MAX_WALKED_ENTRIES)])
        while queue and entry_count < MAX_WALKED_ENTRIES:
            path, max_count = queue.popleft()
            if path in visited or (path != directory and is_tool_directory(path)):
                continue
            visited.add(path)
            for entry in list_directory(path, max_count) or ():
                entry_count += 1
                if entry.is_dir(follow_symlinks=False):
                    queue.append((Path(entry.path), MAX_DIRECTORY_ENTRIES))
                else:
                    yield entry


def _get_home() -> Path:
    return Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 - Path.home raises for a user who has none


def _is_too_general(directory: Path) -> bool:
    """Return whether it is or contains the home directory or a temporary one, where every program writes."""
    general = (_get_home(), Path(tempfile.gettempdir()).resolve(), *map(Path, ("/tmp", "/var/tmp", "/dev/shm")))
    return any(path.is_relative_to(directory) for path in general)


def find_project_root(workdir: Path, spec_directory: Path | None = None) -> Path:
    """Return the default `project_root`."""
    candidates = [path for path in (workdir, *workdir.parents) if not _is_too_general(path)]
    if work_tree := next((path for path in candidates if (path / ".git").exists()), None):
        return work_tree
    return next((path for path in reversed(candidates) if path in (workdir.parent, spec_directory)), workdir)


@dataclass(frozen=True)
class Project:
    workdir: Path
    roots: tuple[Path, ...]  # none lies within another
    shared: tuple[Path, ...]  # where trials write in place

    @classmethod
    def find(cls, workdir: Path, directories: Iterable[Path], shared: Iterable[Path]) -> Self:
        """Protect `directories`, and what their symbolic links lead to, such as checkpoints on another disk."""
        directories, shared = [workdir, *directories], list(shared)
        links = (entry.path for entry in walk_nearest_first(directories, shared) if entry.is_symlink())
        targets = {Path(os.path.realpath(link)) for link in links}
        targets = {path for path in targets if (path.is_file() or path.is_dir()) and not _is_too_general(path)}
        paths = {*directories, *targets}
        roots = tuple(sorted(path for path in paths if paths.isdisjoint(path.parents)))
        home_caches = [path for path in _get_home().glob(".*") if path.is_dir()]
        for path in (Path(tempfile.gettempdir()).resolve(), *_KERNEL_DIRECTORIES, *home_caches):
            if not (workdir.is_relative_to(path) or set(roots).isdisjoint(path.parents)):
                shared.append(path)
        return cls(workdir, roots, tuple(shared))

    def is_shared(self, path: Path) -> bool:
        return any(path.is_relative_to(shared) for shared in self.shared)

    def is_protected(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.roots) and not self.is_shared(path)

    def create_shared_directories(self) -> None:
        """Create each that is missing. A path with a suffix is taken to be a file."""
        for path in self.shared:
            (path.parent if path.suffix or path.exists() else path).mkdir(parents=True, exist_ok=True)
