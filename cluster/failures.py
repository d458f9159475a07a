"""What can be learnt of a rank that has died or hangs."""

import os
import re
import signal
import time
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.cluster.output import read_end
from sweeps.cluster.rank import RankProcess
from sweeps.trainers.position import PHASES, Mark, Position
from sweeps.trainers.reports import Cause, Failure

SETUP_SECONDS = 300  # imports, compiling and meeting the other ranks may take this long, whatever a step's limit


@dataclass(frozen=True)
class Traces:
    mark: Mark
    stacks: str
    output: str


def _read(rank: RankProcess, dump_stacks: bool) -> Traces:
    if dump_stacks:
        os.kill(rank.pid, signal.SIGUSR1)  # faulthandler writes its stacks, even while it holds the GIL
        time.sleep(0.3)
    stacks = (rank.folder / "stacks").read_text().replace(f'"{rank.folder}/', '"')
    return Traces(Position((rank.folder / "position").read_bytes()).read(), stacks, read_end(rank.folder / "output"))


def traces(rank: RankProcess, dump_stacks: bool = False) -> Traces:
    """Raises ConnectionError if its node is gone."""
    try:
        if rank.node_id == ray.get_runtime_context().get_node_id():
            return _read(rank, dump_stacks)
        there = NodeAffinitySchedulingStrategy(rank.node_id, soft=False)
        return ray.get(
            ray.remote(_read).options(num_cpus=0, scheduling_strategy=there).remote(rank, dump_stacks), timeout=30
        )
    except ray.exceptions.RayError as error:
        raise ConnectionError(f"The node {rank.node} was lost.") from error


def _failure(cause: Cause, message: str, found: Traces, rank: int) -> Failure:
    line = re.search(r'File "code/(?:[^"]*/)?([^"/]+)", line (\d+)', found.stacks)
    return Failure(
        cause,
        message,
        traceback=found.stacks,
        phase=found.mark.phase,
        step=found.mark.step,
        where=f"{line[1]}:{line[2]}" if line else None,
        rank=rank,
        at=time.time() - found.mark.age,
    )


def death(error: Exception, where: RankProcess, rank: int) -> Failure:
    """A process that crashed left last words. One that was killed did not."""
    found = traces(where)
    if found.stacks:
        return _failure("crash", f"The process died. {found.stacks.splitlines()[0]}", found, rank)
    mark = found.mark
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        message = "Ray killed the process because its node ran out of memory."
        return Failure("exception", message, "OutOfMemoryError", str(error), mark.phase, mark.step, rank=rank)
    message = f"The worker process on {where.node} was killed, or exited without a word."
    return Failure("lost", message, traceback=str(error), phase=mark.phase, step=mark.step, rank=rank)


def hang(ranks: dict[int, RankProcess], limit: float) -> Failure | None:
    """All ranks soon wait for one that hangs. That one is the least far along."""
    marks = {rank: traces(where).mark for rank, where in ranks.items()}
    allowed = max(limit, SETUP_SECONDS) if any(mark.phase == "setup" for mark in marks.values()) else limit
    if min(mark.age for mark in marks.values()) < allowed:
        return None
    rank = min(marks, key=lambda rank: (marks[rank].step, PHASES.index(marks[rank].phase)))
    found = traces(ranks[rank], dump_stacks=True)
    return _failure("hang", f"No progress for {allowed:g} s, the limit for a step.", found, rank)
