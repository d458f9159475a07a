"""Run as a script: starts a command, and ends all that descends from it once it exits or the worker is gone.

    keeper.py SANDBOX_FILE INPUT_FD OUTPUT_FD COMMAND...

Each byte on standard input is a signal for the command's group, and its end is the order to clear up. It prints a line
that is blank unless the sandbox is unavailable, and then the command's exit status.
It is nobody's child, so that whoever kills a worker's tree leaves it to do its work.
"""

import contextlib
import ctypes
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
NOT_FOUND = 127  # as a shell has it


def _children() -> list[int]:
    """Linux gives this process the orphans among its descendants, even those that began a session."""
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.parent.name))
    return found


def _signal_group(command: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(command.pid, number)


def _answer(text: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"{text}\n".encode(errors="replace"))


def _run(sandbox: Any, words: list[str], given: int, output: int) -> int:
    from sweeps.trainers.scripts.sandbox.base import SandboxUnavailableError

    start_process = partial(subprocess.Popen, words, stdin=given, stdout=output, stderr=output, start_new_session=True)
    try:
        command = sandbox.start(start_process)
    except SandboxUnavailableError as error:
        _answer(error)
        return NOT_FOUND
    except OSError as error:
        _answer("")
        os.write(output, os.fsencode(f"{words[0]} cannot be run: {error.strerror}.\n"))
        return NOT_FOUND
    _answer("")
    while command.poll() is None:
        if select.select([0], [], [], 0.02)[0]:
            _signal_group(command, (os.read(0, 1) or [signal.SIGKILL])[0])
    _signal_group(command, signal.SIGKILL)
    while orphans := _children():
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    return command.returncode


def _main(sandbox_file: str, given: str, output: str, *words: str) -> None:
    if os.fork():
        return
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    sys.path.append(str(Path(__file__).parents[3]))  # the directory that has this package
    sandbox = pickle.loads(Path(sandbox_file).read_bytes())
    status = _run(sandbox, list(words), int(given), int(output))
    os.close(int(output))
    _answer(status)
    while os.read(0, 1):  # the worker has yet to take the trial's files
        pass
    shutil.rmtree(sandbox.scratch, ignore_errors=True)
    if sandbox.scratch.exists():  # overlayfs leaves a directory that its owner may not read, and so may a script
        subprocess.run(["chmod", "-R", "u+rwX", sandbox.scratch], check=False)
        shutil.rmtree(sandbox.scratch, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
