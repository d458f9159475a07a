"""A copy-on-write view of the project at its own path: overlayfs, in a mount namespace of the script's own."""

import ctypes
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sweeps.trainers.scripts.sandbox.base import Sandbox, SandboxUnavailableError, StartProcess, write_snapshot_file

MAX_ROOTS = 32
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000


class Overlay(Sandbox):
    def get_visible_path(self, real_path: Path) -> Path:
        return real_path

    def _get_layer(self, name: str, real_path: Path) -> Path:
        return self.scratch / name / real_path.relative_to("/")

    def _get_bound_paths(self) -> list[Path]:
        """Return the paths under the roots that bypass the overlay."""
        paths = (*self.project.shared, self.scratch)
        return [path for path in paths if any(path.is_relative_to(root) for root in self.project.roots)]

    def _find_obstacle(self) -> str | None:
        roots = self.project.roots
        if len(roots) > MAX_ROOTS or not all(path.is_dir() for path in (*roots, *self._get_bound_paths())):
            return "it can mount only a few directories, and no single file"
        if any((root.stat().st_uid, root.stat().st_gid) != (os.getuid(), os.getgid()) for root in roots):
            return "a user namespace cannot copy up the files of another user or group"
        if any(root in path.parents for path in _get_mount_points() for root in roots):
            return "it would hide a file system that is mounted within the project"
        try:
            os.setxattr(self.scratch, "user.sweeps", b"")
        except OSError:
            return f"{self.scratch.parent} does not support extended attributes"
        return None

    def build(self, snapshot: Mapping[Path, bytes]) -> None:
        if obstacle := self._find_obstacle():
            raise SandboxUnavailableError(f"overlayfs: {obstacle}")
        for root in self.project.roots:
            for name in ("snapshot", "root", "work"):
                self._get_layer(name, root).mkdir(parents=True)
        for path, content in snapshot.items():
            write_snapshot_file(self._get_layer("snapshot", path), content)

    def start(self, start_process: StartProcess) -> subprocess.Popen[bytes]:
        try:
            return start_process(preexec_fn=self._enter)
        except subprocess.SubprocessError:
            raise SandboxUnavailableError("overlayfs: this user may not mount it") from None

    def _enter(self) -> None:
        _unshare_mounts()
        # Paths are opened first, since a mount hides them and its options cannot hold every character.
        bound = {path: _open_as_path(path) for path in self._get_bound_paths()}
        layers = {
            root: list(
                map(_open_as_path, [root, *(self._get_layer(name, root) for name in ("snapshot", "root", "work"))])
            )
            for root in self.project.roots
        }
        for root, (lower, snapshot, upper, work) in layers.items():
            options = f"lowerdir={snapshot}:{lower},upperdir={upper},workdir={work},userxattr"
            _mount("overlay", root, "overlay", options=options)
        for path, source in bound.items():
            _mount(source, path, flags=MS_BIND | MS_REC)
        os.chdir(self.project.workdir)


def _get_mount_points() -> list[Path]:
    escaped = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), path))) for path in escaped]


def _unshare_mounts() -> None:
    user_id, group_id = os.getuid(), os.getgid()
    try:
        os.unshare(os.CLONE_NEWNS)
    except PermissionError:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
        maps = {"setgroups": "deny", "uid_map": f"{user_id} {user_id} 1", "gid_map": f"{group_id} {group_id} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    _mount("none", Path("/"), flags=MS_REC | MS_SLAVE)  # or the mounts would reach the user's namespace


def _open_as_path(path: Path) -> str:
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _mount(source: str, target: Path, file_system: str = "", flags: int = 0, options: str = "") -> None:
    arguments = source.encode(), bytes(target), file_system.encode(), ctypes.c_ulong(flags), options.encode()
    if ctypes.CDLL(None, use_errno=True).mount(*arguments):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")
