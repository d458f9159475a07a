"""The failures of a script that it does not report itself."""

import re
import signal
import time
from dataclasses import replace
from pathlib import Path

from sweeps.trainers.position import Mark
from sweeps.trainers.reports import Cause, Failure
from sweeps.trainers.user_code.local_imports import is_library

_USAGE = (2, 126, 127)  # a parser's status for bad arguments, and a shell's for a command that it cannot run
MAX_NAMES = 30


def failure_at(mark: Mark, cause: Cause, message: str, traceback: str = "") -> Failure:
    return Failure(cause, message, traceback=traceback, phase=mark.phase, step=mark.step, at=time.time() - mark.age)


def with_stacks(mark: Mark, cause: Cause, message: str, stacks: str) -> Failure:
    """`stacks` are as faulthandler writes them, the innermost call first."""
    lines = re.findall(r'File "([^"<]+)", line (\d+)', stacks)
    where = next((f"{Path(file).name}:{line}" for file, line in lines if not is_library(file)), None)
    return replace(failure_at(mark, cause, message, stacks), where=where)


def by_status(status: int, mark: Mark, stacks: str, printed: str) -> Failure:
    """`printed` is the end of its output."""
    number = -status if status < 0 else status - 128  # as a shell reports its child's signal
    if number in tuple(signal.Signals):
        hint = " The kernel sends that when memory runs out." if number == signal.SIGKILL else ""
        return with_stacks(mark, "crash", f"The script died of {signal.Signals(number).name}.{hint}", stacks or printed)
    lines = printed.splitlines()
    said = next((line for line in reversed(lines) if re.search(r"(?i)error", line)), lines[-1] if lines else "")
    message = f"The script exited with status {status}" + (f": {said.strip()}" if said else ".")
    return failure_at(mark, "usage" if status in _USAGE else "exception", message, printed)


def without_metric(metric: str, logged: list[str], has_pattern: bool) -> str:
    names = ", ".join(logged[:MAX_NAMES]) + (", ..." if len(logged) > MAX_NAMES else "")
    if has_pattern:
        advice = f"No line of its output has a number where printed.{metric} looks for one."
    elif logged:
        advice = "Set metric to one of those, or give a regular expression for it under `printed`."
    else:
        advice = f"If it prints its score, give a regular expression such as printed: {{{metric}: 'loss (\\S+)'}}."
    return f'The script ended without the metric "{metric}". It logged {names or "nothing"}. {advice}'


def ignoring(names: list[str]) -> str:
    return (
        f"The script ignores {', '.join(names)}, so its trials would not differ: no parser of its own takes that, and "
        "it does not read it from wandb.config. Correct the name, or leave it out."
    )


def describe_denied_write(path: Path) -> str:
    return (
        f"The script tried to write to {path}, and nothing was changed. Without overlayfs, a write cannot be "
        "redirected if it is by an absolute path, or into a very large directory. To let trials write there in place, "
        f"add this to the block: shared: [{path}]"
    )
