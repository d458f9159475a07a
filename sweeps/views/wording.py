"""Small pieces of text that several views share."""

import math
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

from sweeps.record.folder import Folder
from sweeps.record.trial import Trial


def format_command(*arguments: str) -> str:
    """Return a `sweeps` command line. It names this interpreter, so it needs no activated environment."""
    return shlex.join([sys.executable, "-m", "sweeps", *arguments])


def command(name: str, folder: Folder, *rest: str) -> str:
    """Return a command on that sweep, which works from any directory."""
    return format_command(name, str(folder.root), *rest)


def on_simulation(devices: Iterable[str]) -> list[str]:
    return ["sim is a simulated device, which runs on the CPU. No GPU was involved."] if "sim" in devices else []


def listed(trials: Sequence[Trial], most: int = 8) -> str:
    more = f" and {len(trials) - most} more" if len(trials) > most else ""
    return f"{'Trials' if len(trials) > 1 else 'Trial'} {', '.join(trial.id for trial in trials[:most])}{more}"


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    if abs(value) >= 1e4:
        return f"{value:,.0f}"
    return f"{value:#.4g}".rstrip(".") if abs(value) >= 1e-4 or not value else f"{value:.2e}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def one_line(text: str, limit: int = 200) -> str:
    line = printable(re.sub(r"\x1b\[[\d;]*m", "", text).strip().partition("\n")[0])  # without its colours
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def located(text: str, where: str | None, limit: int = 200) -> str:
    return one_line(text, limit) + (f" ({printable(where)})" if where else "")


def printable(text: str) -> str:
    """Without the control characters that could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
