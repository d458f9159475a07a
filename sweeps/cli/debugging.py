"""The commands for finding out what is wrong."""

import json
import sys
import textwrap
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from sweeps.cli import options
from sweeps.errors import InputError

MAX_LOG_BYTES = 1_000_000


def explain(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Default: standard input.", show_default=False)
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Classify an error text or a traceback, and say what to try."""
    from sweeps.policy.errors import diagnose_text
    from sweeps.spec.text import decode

    try:
        content = file.read_bytes() if file and str(file) != "-" else sys.stdin.buffer.read()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    text = decode(content)[0][-MAX_LOG_BYTES:]
    if not text.strip():
        raise InputError("There is no text to explain. Name a file, or pipe the error in.")
    found = diagnose_text(text)
    if as_json:
        print(json.dumps({"format": 1, "kind": found.kind, "recognised": found.recognised, "advice": found.advice}))
    else:
        print(f"{found.kind if found.recognised else 'not recognised'}\n\n{textwrap.fill(found.advice, 100)}")


def check(
    script: Annotated[Path, Argument(metavar="SCRIPT.py", help="Your training script.", show_default=False)],
    args: Annotated[list[str] | None, Argument(metavar="[ARG]...", help="Its arguments.", show_default=False)] = None,
    device: Annotated[str | None, Option(metavar="D", help="Like cuda:1. Default: the machine's accelerator.")] = None,
    setup: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Run this first in its process. Repeatable.")
    ] = None,
    steps: Annotated[int, Option(metavar="N", min=0, help="Backward passes to follow; 0 for all.")] = 20,
    as_json: options.Json = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write triage.md and repro.py there.")] = None,
) -> None:
    """Triage one script: is it the GPU or the code? Options go before the script."""
    from sweeps.scripts.check import check_script

    result = check_script(script, args or [], device, setup or [], steps)
    written = result.write(out) if out else []
    print(json.dumps(result.as_json()) if as_json else result)
    if written and not as_json:
        print(f"Wrote {', '.join(map(str, written))}.")
    raise Exit(0 if result.verdict == "ok" else 1)


def rerun(
    directory: options.Directory,
    trial: Annotated[str, Argument(metavar="TRIAL", help="The trial's id.", show_default=False)],
    device: Annotated[str | None, Option(metavar="D", help="Like cpu or cuda:1. Default: the trial's own.")] = None,
    data: options.MovedData = None,
    pdb: Annotated[bool, Option("--pdb", help="Open the debugger where it fails.")] = False,
    with_fix: Annotated[bool, Option("--with-fix", help="Apply the change with which triage continued it.")] = False,
) -> None:
    """Run one trial again in this process, where a debugger works."""
    folder = options.opened(directory)[0]
    from sweeps import kinds
    from sweeps.run.rerun import rerun as run_again

    try:
        reopen, say = partial(kinds.reopen, folder, data), partial(print, flush=True)
        passed = run_again(folder, trial, device, reopen, say, pdb, with_fix)
    except Exception as error:
        if pdb and not isinstance(error, InputError):
            import pdb as debugger

            print(f"{type(error).__name__}: {error}")
            debugger.post_mortem(error.__traceback__)
        raise
    raise Exit(0 if passed else 1)


def doctor(
    spec: Annotated[
        Path | None, Argument(metavar="[SPEC]", help="Check this spec's models and device.", show_default=False)
    ] = None,
    task: options.Task = None,
) -> None:
    """Check the installation, and train, validate and resume each model briefly on each device."""
    from sweeps import kinds

    loaded = kinds.load_spec(spec, task=task)
    from sweeps.forecasting.spec.defaults import EACH_ENGINE
    from sweeps.run.doctor import examine

    faults = 0
    for found in examine(kinds.prepare(loaded.model_copy(update={"models": loaded.models or EACH_ENGINE}))):
        faults += not found.passed
        print(
            f"{'ok' if found.passed else 'FAULT':<6}{found.name}: {found.detail}".replace("\n", "\n      "), flush=True
        )
    raise Exit(1 if faults else 0)
