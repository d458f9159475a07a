"""A check's first two runs, on the CPU and on the device, made so that the device is all that differs."""

import time
from dataclasses import replace

from sweeps.checking.passes import Passes
from sweeps.policy.triage import is_fatal, may_be_chance
from sweeps.trainers.attempt import Changes
from sweeps.trainers.reports import Failure, Report
from sweeps.trainers.state.moving import HOST

SEEDS, SECONDS = 8, 10  # that are tried at most, on a model that draws random numbers


def both_sides(passes: Passes) -> tuple[list[Report], list[Report]]:
    """The CPU goes first, so that a plain bug is met where it spoils nothing."""
    device, as_given = passes.device, Changes()
    as_on_cpu = Changes(full_precision=device != HOST)
    on_cpu = passes.run(HOST, as_on_cpu)
    on_device = on_cpu if device == HOST else passes.run(device, as_given)
    failure = _failure(on_device)
    if failure and (_failure(on_cpu) or not may_be_chance(failure)):
        return on_cpu, on_device
    if failure and not is_fatal(failure):
        drawn, _ = passes.recorded(device, as_given)
        return passes.run(HOST, as_on_cpu, drawn) if drawn.draws else on_cpu, on_device

    # Nothing has failed on the device, or it can no longer say what it drew. So the CPU's noise is tried.
    first, end = passes.attempt, time.monotonic() + SECONDS
    for seed in range(SEEDS):
        passes.attempt = replace(first, seed=seed)
        drawn, unlucky = passes.recorded(HOST, as_on_cpu)
        if unlucky and drawn.draws:
            on_cpu = passes.run(HOST, as_on_cpu)
            if device == HOST:
                return on_cpu, on_cpu
            return on_cpu, on_device if failure else passes.run(device, as_given, drawn)
        if not drawn.draws or time.monotonic() > end:
            break
    passes.attempt = first
    return on_cpu, on_device


def _failure(reports: list[Report]) -> Failure | None:
    return last if isinstance(last := reports[-1], Failure) else None
