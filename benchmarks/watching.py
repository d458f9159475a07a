"""Runs the command line, and watches its processes from outside."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", "sweeps", *map(str, words)]


def run_quietly(*words: object) -> None:
    subprocess.run(command(*words), check=True, stdout=subprocess.DEVNULL)


class Watched:
    def __init__(self, *arguments: object, log: Path, **options: Any) -> None:
        with log.open("a") as file:
            self.driver = psutil.Popen(command(*arguments), stdout=file, stderr=subprocess.STDOUT, **options)
        self.peaks: dict[psutil.Process, int] = {}

    def look(self) -> bool:
        """Notes each process's peak resident memory, and says whether the driver still runs. Linux only."""
        with contextlib.suppress(psutil.Error):
            for process in (self.driver, *self.driver.children(recursive=True)):
                with contextlib.suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    self.peaks[process] = 1024 * int(status.split("VmHWM:")[1].split()[0])
        return self.driver.poll() is None

    def survivors(self) -> list[psutil.Process]:
        """Those that outlive the driver by half a minute."""
        left = psutil.wait_procs([one for one in self.peaks if one is not self.driver], timeout=30)[1]
        return [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
