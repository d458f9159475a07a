"""Sees which files a script's Python reads and writes. The sandbox, and not this, keeps the project unchanged."""

import contextlib
import errno
import os
import shutil
import sys
import threading
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from sweeps.trainers.reports import SavedOutside
from sweeps.trainers.scripts.channel import FileRead
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.patching import wrap, wrap_on_import
from sweeps.trainers.scripts.sandbox.project import CODE_SUFFIXES, CONFIG_SUFFIXES
from sweeps.trainers.scripts.script import Script
from sweeps.trainers.scripts.weights_files import may_hold_weights
from sweeps.trainers.user_code.local_imports import is_library

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NATIVE_WRITERS = {"safetensors.torch": "save_file", "torch.export": "save"}  # each takes the path second


class FileMonitor(threading.local):
    is_busy = False

    def __init__(self, link: Link) -> None:
        self.link, self.sandbox = link, link.orders.sandbox
        self._sweep_start_time = Script.of(link.attempt.config).sweep_start_time or link.orders.start_time
        self._read_paths: set[Path] = set()

    def install(self) -> None:
        sys.addaudithook(self._handle_event)
        wrap(SourceFileLoader, "get_code", self._get_code)
        for name in ("rename", "replace"):
            wrap(os, name, _rename_across_file_systems)
        for module, name in _NATIVE_WRITERS.items():
            wrap_on_import(module, name, self._call_native_writer)

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "cpython.run_file", "shutil.rmtree") or self.is_busy:
            return
        if not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        name, self.is_busy = os.fsdecode(arguments[0]), True
        try:
            if event == "shutil.rmtree":
                with contextlib.suppress(OSError):  # it refuses a link, which a mirror replaces at any write
                    os.utime(name, dir_fd=arguments[1])
            elif event == "open" and arguments[2] & _WRITE_FLAGS:
                if ".." in Path(name).parts:
                    self._check_overwrite(name)
                if may_hold_weights(name):
                    self.link.report_save(self._get_stored_path(name))
            elif name.endswith((*CODE_SUFFIXES, *CONFIG_SUFFIXES)) and not is_library(name):
                self._report_read(name, is_from_snapshot=False)
        finally:
            self.is_busy = False

    def _get_stored_path(self, name: str) -> Path:
        """Return where the worker will find a file that the script writes."""
        real_path = self.sandbox.get_real_path(Path(os.path.realpath(name)))
        return self.sandbox.get_stored_path(real_path) if self.sandbox.is_protected(real_path) else real_path

    def _check_overwrite(self, name: str) -> None:
        """Stop a write outside the project, to a file from before the sweep."""
        path = Path(os.path.realpath(name))
        is_inside = self.sandbox.is_protected(path) or path.is_relative_to(self.sandbox.scratch)
        if is_inside or self.sandbox.project.is_shared(path):
            return
        if path.is_file() and path.stat().st_mtime < self._sweep_start_time:
            self.link.refuse(
                "refused",
                f"The script was about to overwrite {path}, which is outside project_root. Set project_root to a "
                f"directory that contains it, or to write there in place, add this to the block: shared: [{path}]",
            )

    def report_weights(self, name: str, holds_weights: bool, weights_time: float | None = None) -> None:
        """Report that the script is about to save to that path, by a function that is known to save tensors."""
        self._check_overwrite(name)
        path = self._get_stored_path(name)
        self.link.report_save(path, holds_weights, weights_time)
        is_private = path.is_relative_to(self.sandbox.scratch) or path.is_relative_to("/dev")
        if not (is_private or self.link.muted or self.sandbox.project.is_shared(path)):
            self.link.send(SavedOutside(str(path)))

    def _call_native_writer(self, write: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(target := args[1] if len(args) > 1 else kwargs.get("filename"), str | os.PathLike):
            self.report_weights(os.fsdecode(target), holds_weights=True)
        return write(*args, **kwargs)

    def _report_read(self, name: str, is_from_snapshot: bool) -> None:
        path = Path(os.path.realpath(name))
        real_path = self.sandbox.get_real_path(path)
        if real_path in self._read_paths or not self.sandbox.is_protected(real_path):
            return
        self._read_paths.add(real_path)
        self.link.send(FileRead(real_path))
        copy = self._get_bypassed_copy(path)
        if copy and not is_from_snapshot and path.is_file() and copy.read_bytes() != path.read_bytes():
            self.link.refuse(
                "refused",
                f"{path} has changed since the sweep began, and the script reads it by its absolute path. "
                "Restore it and resume, or launch a new sweep.",
            )

    def _get_bypassed_copy(self, path: Path) -> Path | None:
        """Return the mirror's copy of a file that the script reaches by its real path."""
        copy = self.sandbox.get_visible_path(path)
        is_bypassed = copy != path and self.sandbox.is_protected(path)
        return copy if is_bypassed and copy.is_file() and not copy.is_symlink() else None

    def _get_code(self, get_code: Any, loader: SourceFileLoader, name: str) -> CodeType:
        """Import the sweep's copy even by an absolute path, as an editable install has one."""
        if is_library(loader.path):
            return get_code(loader, name)
        self._report_read(loader.path, is_from_snapshot=True)
        if copy := self._get_bypassed_copy(Path(os.path.realpath(loader.path))):
            return loader.source_to_code(copy.read_bytes(), loader.path)
        return get_code(loader, name)


def _rename_across_file_systems(rename: Any, source: Any, destination: Any, **directories: Any) -> None:
    """overlayfs cannot rename a directory of the project's, nor a temporary file into the project."""
    try:
        rename(source, destination, **directories)
    except OSError as error:
        if error.errno != errno.EXDEV or directories or sys._getframe(2).f_globals is vars(shutil):
            raise
        draft = f"{os.fsdecode(destination).rstrip('/')}.{os.getpid()}.part"
        shutil.move(os.fsdecode(source), draft)
        rename(draft, destination)
