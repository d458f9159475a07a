"""What triage has found of a trial, gathered from its attempts."""

from dataclasses import dataclass

from sweeps.policy.triage import diagnosis
from sweeps.record.events import Verdict
from sweeps.record.trial import AttemptState, Trial
from sweeps.trainers.reports import Failure, Isolated


def replay_of(trial: Trial, failed: AttemptState) -> AttemptState | None:
    """The last, which is the one that decided."""
    return next((one for one in reversed(trial.inquiry(failed)) if one.plan.kind == "replay"), None)


def cure(trial: Trial, failed: AttemptState) -> str | None:
    """The change that the trial went on with after this failure."""
    return next((attempt.plan.change for attempt in trial.after(failed) if attempt.trains), None)


def isolated(trial: Trial, failed: AttemptState) -> Isolated:
    """An exception in a forward pass on the CPU needs no search: its traceback ends in the module.

    That is not so if the module has only been handed a NaN.
    """
    replay = replay_of(trial, failed)
    on_cpu = replay.failure if replay and failed.verdict != "inconclusive" and not diagnosis(trial, failed) else None
    raised_in = on_cpu.layer if on_cpu and on_cpu.cause == "exception" and on_cpu.phase != "backward" else None
    return next(
        (one.outcome for one in trial.inquiry(failed) if isinstance(one.outcome, Isolated)), Isolated(raised_in)
    )


def line_at_fault(trial: Trial, failed: AttemptState) -> str | None:
    """A fault in the backward pass, or on the device, has no line of its own. The module that shows it does."""
    return (failed.failure and failed.failure.where) or isolated(trial, failed).where


@dataclass(frozen=True)
class Experiment:
    name: str | None
    passed: bool
    micro_batch: int | None


@dataclass(frozen=True)
class TriageSummary:
    verdict: Verdict | None
    experiments: list[Experiment]
    continued_with: str | None
    cpu_error: Failure | None
    module: str | None
    repro: str | None  # within the sweep's folder
    card: str | None  # the GPU that is to blame


def triage_summary(trial: Trial) -> TriageSummary | None:
    failed = trial.failed
    inquired = any(attempt.plan.kind in ("replay", "experiment", "continue") for attempt in trial.attempts)
    if not failed or not (failed[-1].verdict or inquired):
        return None
    replay = replay_of(trial, failed[-1])
    experiments = [a for a in trial.attempts if a.plan.kind == "experiment" and not a.cut_short]
    searches = [isolated(trial, attempt) for attempt in reversed(failed)]
    return TriageSummary(
        next((attempt.verdict for attempt in reversed(failed) if attempt.verdict), None),
        [Experiment(a.plan.change, not (a.failure or a.objection), a.plan.changes.micro_batch) for a in experiments],
        trial.latest_training.plan.change,
        replay.failure if replay else None,
        next((found.module for found in searches if found.module is not None), None),
        next((f"trials/{trial.id}/{found.files[0]}" for found in searches if found.files), None),
        next((str(attempt.card) for attempt in reversed(failed) if cure(trial, attempt) == "other_gpu"), None),
    )
