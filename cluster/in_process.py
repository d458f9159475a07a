"""Carries attempts in this process, with no Ray. A crash or a hang takes the caller along."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch

from sweeps.cluster.child import Child
from sweeps.cluster.demand import Node
from sweeps.cluster.output import OutputBuffer
from sweeps.cluster.runner import Director, Job, next_reports
from sweeps.trainers.attempt import Attempt, working_in
from sweeps.trainers.reports import Accelerator, Failure, Message, Messages, Output
from sweeps.trainers.run import Program, run
from sweeps.trainers.worker import Worker


@contextlib.contextmanager
def _exit_raising() -> Iterator[None]:
    """`os._exit(0)` in a trial would end the sweep as if all were well. It fails the trial instead."""
    real, owner = os._exit, (os.getpid(), threading.get_ident())

    def exit(status: int) -> NoReturn:
        if (os.getpid(), threading.get_ident()) == owner:
            raise SystemExit(f"The trial called os._exit({status}).")
        real(status)

    os._exit = exit
    try:
        yield
    finally:
        os._exit = real


def _run_to_end(program: Program, job: Job, code: Path) -> list[Message]:
    torch.set_num_threads(job.demand.threads)
    output = OutputBuffer()
    with output.keeping(), working_in(job.attempt.workdir):
        messages = list(run(program, job.attempt, Worker(code)))
    return [Output(output.take()), *messages]


def _run_in_new_process(program: Program, job: Job, code: Path, tick: Callable[[], None]) -> Messages:
    try:
        with Child(tick=tick) as child:
            messages = child.call(_run_to_end, program, job, code)
    except ChildProcessError as error:
        messages = [Failure("crash", f"The attempt failed: {error}.")]
    has_other_data = isinstance(messages[-1], Failure) and messages[-1].cause == "data"
    if has_other_data and sys.flags.hash_randomization:  # data from a set has its order only in this process
        yield from run(program, job.attempt, Worker(code))
    else:
        yield from messages


@dataclass
class InProcessRunner:
    """Each attempt is one rank. If `node` has room for several they take turns, but share torch's flags."""

    node: Node
    dashboard: str | None = None

    def nodes(self) -> list[Node]:
        return [self.node]

    def accelerator(self, code: Path, setup: list[str], tick: Callable[[], None]) -> Accelerator:
        """Its node has only the GPUs that the caller has given it, which are taken on trust."""
        return Accelerator("cuda", "torch")

    def run(self, director: Director, program: Program, code: Path) -> None:
        live: dict[str, tuple[Attempt, Messages]] = {}
        threads, output = torch.get_num_threads(), OutputBuffer()
        try:
            while True:
                director.tick()
                while job := director.next_job():
                    torch.set_num_threads(job.demand.threads)
                    if job.attempt.verification:
                        messages = _run_in_new_process(program, job, code, director.tick)
                    else:
                        messages = run(program, job.attempt, Worker(code))
                    live[job.name] = job.attempt, messages
                if director.idle():
                    return
                for name, (attempt, reports) in list(live.items()):
                    with output.keeping(), _exit_raising():
                        batch = next_reports(attempt, reports)
                    if not director.receive(name, [Output(output.take()), *batch]):
                        del live[name]
                        reports.close()
        finally:
            for _, reports in reversed(live.values()):
                reports.close()
            torch.set_num_threads(threads)
