"""`launch` and `resume`."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sweeps.cli import options

if TYPE_CHECKING:
    from sweeps.record.folder import Folder
    from sweeps.run.options import Options
    from sweeps.run.workload import Kind


def launch(
    spec: Annotated[
        Path | None, Argument(metavar="[SPEC]", help="A YAML spec, or a W&B sweep file.", show_default=False)
    ] = None,
    task: options.Task = None,
    data: options.Data = None,
    time: options.Time = None,
    target: options.Target = None,
    input: options.Input = None,
    id: options.Id = None,
    missing: options.Missing = None,
    lookback: options.Lookback = None,
    horizon: options.Horizon = None,
    trials: Annotated[int | None, Option(metavar="N", help="Trials in all.")] = None,
    assignments: options.Set = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the sweep. Default: under runs/.")] = None,
    address: options.Address = None,
    dashboard: options.Dashboard = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything, show the plan, and stop.")] = False,
) -> None:
    """Run a sweep.

    With --data and no spec, it searches over LSTMs and neural SDEs. With --task, it trains your own model.
    With nothing, it runs a synthetic example.
    """
    changes = options.overrides(locals())
    from sweeps import kinds

    planned = kinds.plan_launch(kinds.load_spec(spec, changes, task), out)
    if dry_run:
        from sweeps.views.console import make_console
        from sweeps.views.plan import print_plan

        print_plan(make_console(), planned.folder, planned.workload.spec, planned.blocks, planned.workload.plan())
        return
    from sweeps.run.driver import start

    _supervise(planned.folder, planned.kind, partial(start, planned), address, dashboard)


def resume(
    directory: options.Directory,
    trials: Annotated[int | None, Option(metavar="N", help="Extend the sweep to this many trials in all.")] = None,
    spec: Annotated[
        Path | None, Option(metavar="FILE", help="Go on with this search space or budget, on the same data and code.")
    ] = None,
    time_limit: Annotated[str | None, Option(metavar="T", help="Go on for this much longer, like 2h.")] = None,
    data: options.MovedData = None,
    tracking_uri: Annotated[
        str | None, Option(metavar="URI", help="The MLflow URI with its password, or a corrected one.")
    ] = None,
    address: options.Address = None,
    dashboard: options.Dashboard = True,
) -> None:
    """Finish an interrupted sweep, or give one more trials, more time or another search space."""
    folder, _, kind = options.opened(directory)
    from sweeps import kinds
    from sweeps.run import driver

    steering = kinds.steering(folder, trials, time_limit, spec)
    reopen = partial(kinds.reopen, folder, data)
    run = partial(driver.resume, folder, kind, steering, reopen, tracking_uri=tracking_uri)
    _supervise(folder, kind, run, address, dashboard)


def _supervise(
    folder: Folder, kind: Kind, run: Callable[[Options], None], address: str | None, dashboard: bool
) -> None:
    from sweeps.cluster.cleanup import end_children
    from sweeps.run.options import Options
    from sweeps.run.signals import Interrupted, Signals
    from sweeps.views.console import sweep_console
    from sweeps.views.leaderboard import print_summary
    from sweeps.views.progress import Progress
    from sweeps.views.wording import command

    console = sweep_console()

    def leave(signal: Interrupted, overdue: bool = True) -> None:
        """At once: all that matters is on disk, and a thread may be waiting on a server."""
        console.show_cursor()
        report = command("report", folder) if overdue or not folder.report.exists() else folder.report
        console.print(
            f"\nStopped by {signal}. Nothing finished is lost. To go on: {command('resume', folder)}\n"
            f"The report so far: {report}",
            soft_wrap=True,
        )
        end_children()
        os._exit(signal.exit_code)

    try:
        run(Options(address, dashboard, Progress(console), Signals(overdue=leave)))
    except Interrupted as signal:
        leave(signal, overdue=False)
    state = folder.state()
    console.print()
    print_summary(console, folder, state, kind.subject(folder, state))
    if "triton" not in sys.modules:  # which would print a list of its frozen objects as leaks
        gc.freeze()  # or the interpreter spends seconds collecting torch, Ray and MLflow on its way out
    raise Exit(0 if state.stopped and state.stopped.state == "finished" else 1)
