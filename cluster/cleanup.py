"""Ends a private Ray's processes and removes its folder when the driver is gone, however it went.

After a SIGKILL most of Ray follows its parent, but its agents linger for a minute or more.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import psutil

_KEEP = "keep"


def end_processes(processes: list[psutil.Process]) -> None:
    """psutil checks that an id still belongs to the process that it was taken from."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def end_children() -> None:
    """But for a cleaner, whose work begins when this process has gone."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if __file__ not in child.cmdline():
                child.kill()


class Cleaner:
    """Runs this file as a script, which reads its orders until the driver's end of the pipe closes."""

    def __init__(self, folder: Path) -> None:
        command = [sys.executable, "-P", __file__, str(folder)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)

    @contextlib.contextmanager
    def adopting(self) -> Iterator[None]:
        """The processes that are started within."""
        others = set(psutil.Process().children(recursive=True))
        try:
            yield
        finally:
            for process in set(psutil.Process().children(recursive=True)) - others:
                self._tell(process.pid)

    def keep_folder(self) -> None:
        self._tell(_KEEP)

    def _tell(self, order: object) -> None:
        print(order, file=self.process.stdin, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


def _main(folder: str) -> None:
    processes, keep = [], False
    for order in sys.stdin:
        with contextlib.suppress(psutil.NoSuchProcess):
            if order.strip() == _KEEP:
                keep = True
            else:
                processes.append(psutil.Process(int(order)))
    for process in list(processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += process.children(recursive=True)
    end_processes(processes)
    if not keep:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(sys.argv[1])
