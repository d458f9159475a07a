"""Sets a script's process up, before its first line runs."""

import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.trainers.scripts.channel import VARIABLE, Taken
from sweeps.trainers.scripts.inside import arguments, loggers, process_seeds, wandb_stub
from sweeps.trainers.scripts.inside.files import FileMonitor
from sweeps.trainers.scripts.inside.link import Link, find_user_line
from sweeps.trainers.scripts.inside.patching import on_import, wrap, wrap_on_import

_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_MIN_TORCH = "2.11"
_BAD_OVERRIDE = ("ConfigCompositionException", "OverrideParseException", "MissingConfigException")  # Hydra's


def start() -> None:
    link = Link(Path(os.environ[VARIABLE]))
    link.send(Taken(frozenset()))
    stacks = os.open(link.channel.stacks, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGURG, stacks, all_threads=False)
    _report_errors(link)
    _require_main_guard(link)
    # The GPUs are Ray's to give.
    wrap(type(os.environ), "__setitem__", lambda put, own, name, value: name in _VISIBLE or put(own, name, value))
    for part in (process_seeds, arguments, loggers, wandb_stub):
        part.install(link)
    (files := FileMonitor(link)).install()
    on_import("torch", lambda _: _with_torch(link, files))


def _require_main_guard(link: Link) -> None:
    """Stop at once where multiprocessing detects a missing guard: a `Pool` would restart its workers for ever."""

    def check_guard(check_not_importing_main: Callable[[], None]) -> None:
        try:
            check_not_importing_main()
        except RuntimeError:
            location = find_user_line(traceback.extract_stack()) or "The script"
            link.refuse(
                "usage",
                f"{location} starts a process, which imports the script and so runs it again: Python 3.14 no longer "
                'forks by default. Put the code that trains under `if __name__ == "__main__":`.',
            )

    wrap_on_import("multiprocessing.spawn", "_check_not_importing_main", check_guard)


def _report_errors(link: Link) -> None:
    """Hydra and torch's `spawn` catch an exception, and exit within the handler."""

    def report(error: BaseException) -> None:
        if type(error).__name__ in _BAD_OVERRIDE:
            link.refuse("usage", f"The script rejects its arguments: {' '.join(str(error).split())}")
        if link.attempt.interactive:
            import pdb

            pdb.post_mortem(error.__traceback__)
        link.explain(error)

    def uncaught(show: Any, kind: Any, error: BaseException, frames: Any) -> None:
        show(kind, error, frames)
        report(error)

    def exit_(leave: Any, status: Any = None) -> None:
        if status not in (None, 0, 2) and isinstance(error := sys.exception(), Exception):  # 2 is for bad arguments
            report(error)
        leave(status)

    wrap(sys, "excepthook", uncaught)
    wrap(sys, "exit", exit_)


def _with_torch(link: Link, files: FileMonitor) -> None:
    version = sys.modules["torch"].__version__
    if version < f"{_MIN_TORCH}.0a0":
        link.refuse("install", f"The script's Python has torch {version}. A sweep needs {_MIN_TORCH} or later.")
    from sweeps.trainers.scripts.inside import with_torch

    with_torch.install(link, files)
