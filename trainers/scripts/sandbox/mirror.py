"""A view of the project at another path, for where overlayfs is not available, as in Docker.

Small files are copies. The rest are symbolic links, which the write filter has replaced before a write reaches them.
It mirrors the whole path to the working directory, so that `..` leads where the script expects.
"""

import os
import shutil
import subprocess
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from sweeps.trainers.scripts.sandbox.base import Sandbox, StartProcess, write_snapshot_file
from sweeps.trainers.scripts.sandbox.project import MAX_DIRECTORY_ENTRIES, is_tool_directory, list_directory
from sweeps.trainers.scripts.sandbox.write_filter import Write, call_with_write_filter

MAX_COPIED_FILE_BYTES, MAX_COPIED_BYTES = 8 << 20, 64 << 20
MAX_EXPANDED_ENTRIES = 10_000  # a write into a larger directory is denied, since each entry would need a link
_LINK_PREFIX = "/."  # tells our links from the script's own, wherever it has moved them


def _create_link(path: Path, target: str | Path) -> None:
    path.symlink_to(f"{_LINK_PREFIX}{target}")


def _get_link_target(path: Path) -> Path | None:
    """Return the real path, if `path` is one of our links."""
    text = os.readlink(path) if path.is_symlink() else ""  # noqa: PTH115 - a Path would drop the prefix
    return Path(text) if text.startswith(f"{_LINK_PREFIX}/") else None


class Mirror(Sandbox):
    def get_visible_path(self, real_path: Path) -> Path:
        return self.get_stored_path(real_path)

    def build(self, snapshot: Mapping[Path, bytes]) -> None:
        workdir = self.project.workdir
        self.get_stored_path(workdir).mkdir(parents=True)
        listings = [list_directory(workdir) or []]
        for ancestor in workdir.parents:
            entries = list_directory(ancestor, MAX_DIRECTORY_ENTRIES) or []
            listings.append([entry for entry in entries if not workdir.is_relative_to(entry.path)])
        self._populate(listings)
        for path, content in snapshot.items():
            write_snapshot_file(self._clear(path), content)
        for path in self.project.shared:
            if not any(map(self.project.is_shared, path.parents)) and self._expand_parents(path):
                _create_link(self._clear(path), path)

    def _populate(self, listings: Iterable[list[os.DirEntry[str]]]) -> None:
        """Copy what the limits allow of each listing in turn, breadth first, and link the rest."""
        entry_budget, byte_budget = MAX_DIRECTORY_ENTRIES, MAX_COPIED_BYTES
        for queue in map(deque, listings):
            while queue:
                entry = queue.popleft()
                stored_path = self.get_stored_path(path := Path(entry.path))
                is_copied = self.is_protected(path) and not entry.is_symlink() and os.access(path, os.R_OK)
                is_expanded = is_copied and entry.is_dir() and not is_tool_directory(path)
                if is_expanded and (children := list_directory(path, entry_budget)) is not None:
                    stored_path.mkdir()
                    queue += children
                    entry_budget -= len(children)
                elif is_copied and entry.is_file() and _try_copy(path, stored_path, byte_budget):
                    byte_budget -= max(stored_path.stat().st_size, MAX_COPIED_BYTES // MAX_DIRECTORY_ENTRIES)
                elif entry.name != "__pycache__":
                    _create_link(stored_path, path)

    def _expand_parents(self, real_path: Path, max_count: int | None = MAX_EXPANDED_ENTRIES) -> bool:
        """Make each of its parents a directory of the mirror. Return False if one is too large for that."""
        for parent in map(self.get_stored_path, reversed(real_path.parents)):
            if (target := _get_link_target(parent)) and not _expand_link(parent, target, max_count):
                return False
            parent.mkdir(exist_ok=True)
        return True

    def _clear(self, real_path: Path) -> Path:
        """Return its path in the mirror, with nothing there."""
        self._expand_parents(real_path, max_count=None)
        path = self.get_stored_path(real_path)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return path

    def start(self, start_process: StartProcess) -> subprocess.Popen[bytes]:
        start_process = partial(start_process, cwd=self.get_visible_path(self.project.workdir))
        if all(map(self.project.is_shared, self.project.roots)):
            return start_process()
        return call_with_write_filter(start_process, self._redirect_write)

    def _redirect_write(self, write: Write) -> bool:
        """Replace the links by which `write` would reach the project. Return False if it still does."""
        if not (real_path := self._get_protected_target(write)):
            return True
        if "__pycache__" in real_path.parts:
            return False
        self._replace_links(write)
        if real_path := self._get_protected_target(write):
            with (self.scratch / "denied").open("ab") as log:
                log.write(bytes(real_path) + b"\0")
        return not real_path

    def _get_protected_target(self, write: Write) -> Path | None:
        path = write.path
        if write.follows_link or path.name == "..":
            real_path = Path(os.path.realpath(path))
        else:
            real_path = Path(os.path.realpath(path.parent), path.name)
        moves_project = not write.follows_link and any(real_path in root.parents for root in self.project.roots)
        return real_path if self.is_protected(real_path) or moves_project else None

    def _replace_links(self, write: Write) -> None:
        directory = Path("/")
        for name in write.path.parts[1 : None if write.follows_link else -1]:
            path = directory / name
            if path.is_relative_to(self.root) and (target := _get_link_target(path)):
                if target.is_dir():
                    _expand_link(path, target, MAX_EXPANDED_ENTRIES)
                else:
                    path.unlink()
                    if target.exists():
                        _copy_file(target, path, write.keeps_content)
            directory = Path(os.path.realpath(path))

    def get_denied_paths(self) -> list[Path]:
        log = self.scratch / "denied"
        return [Path(os.fsdecode(path)) for path in log.read_bytes().split(b"\0")[:-1]] if log.exists() else []


def _try_copy(source: Path, destination: Path, byte_budget: int) -> bool:
    """Copy a file if it is small, and has not been removed meanwhile."""
    try:
        if source.stat().st_size > min(MAX_COPIED_FILE_BYTES, byte_budget):
            return False
        shutil.copy2(source, destination)
    except FileNotFoundError:
        destination.unlink(missing_ok=True)
        return False
    return True


def _copy_file(source: Path, destination: Path, keeps_content: bool) -> None:
    if keeps_content:
        shutil.copy2(source, destination)
    else:
        destination.touch(source.stat().st_mode & 0o777)


def _expand_link(link: Path, target: Path, max_count: int | None) -> bool:
    """Turn a link to a directory into a directory of links, unless it has over `max_count` entries."""
    if (entries := list_directory(target, max_count)) is None:
        return False
    draft = link.with_name(f".{link.name[:200]}.expanding")
    draft.mkdir()
    for entry in entries:
        if entry.name != "__pycache__":
            _create_link(draft / entry.name, entry.path)
    link.unlink()
    draft.rename(link)
    return True
