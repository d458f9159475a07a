"""Runs a script, to see that it passes on the CPU and then fails as it should."""

import contextlib
import importlib
import io
import os
import runpy
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from sweeps.trainers import torch_settings
from sweeps.trainers.isolation.script import CPU_PASSED, NAME, Script
from sweeps.trainers.reports import without_figures

MAX_SECONDS = 120  # for one script


@dataclass(frozen=True)
class Verifier:
    deadline: float  # by `time.monotonic`
    prefers_this_process: bool = False

    def fails_alike(self, script: Script, device_is_usable: bool) -> bool:
        if time.monotonic() > self.deadline:
            return False
        with tempfile.TemporaryDirectory(prefix="sweeps-repro-") as scratch:
            folder = Path(scratch)
            for name, content in script.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            here = self.prefers_this_process and device_is_usable
            code, printed = _in_this_process(folder) if here else self._in_another(folder)
        last = without_figures(printed.partition(CPU_PASSED)[2])
        return CPU_PASSED in printed and (code < 0 if script.error is None else code > 0 and script.error in last)

    def _in_another(self, folder: Path) -> tuple[int, str]:
        command = [sys.executable, NAME]
        variables = os.environ | {"CUDA_LAUNCH_BLOCKING": "1"}
        seconds = min(MAX_SECONDS, self.deadline - time.monotonic())
        try:
            done = subprocess.run(
                command, cwd=folder, env=variables, timeout=seconds, capture_output=True, errors="replace"
            )
        except subprocess.TimeoutExpired:
            return 0, ""
        unindented = [line for line in done.stderr.splitlines() if not line.startswith(" ")]  # no quoted source
        return done.returncode, "\n".join([done.stdout, *unindented])


def _in_this_process(folder: Path) -> tuple[int, str]:
    """The files beside it stand in for any modules of the same names, which are put back afterwards."""
    names = [file.stem for file in folder.glob("*.py")]
    hidden, printed = {name: sys.modules.pop(name) for name in names if name in sys.modules}, io.StringIO()
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        with torch_settings.applied({}), contextlib.redirect_stdout(printed):
            runpy.run_path(str(folder / NAME), run_name="__main__")
    except (Exception, SystemExit) as error:
        return 1, "".join([printed.getvalue(), *traceback.format_exception_only(error)])
    finally:
        sys.path.remove(str(folder))
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
    return 0, printed.getvalue()
