"""Checks that a winner's module, restored in a new process, gives the validation score for which it won."""

import math
from dataclasses import replace

from sweeps.trainers.attempt import Verification
from sweeps.trainers.diagnostics.unsaved_state import NOISE_MARGIN
from sweeps.trainers.learner import Learner
from sweeps.trainers.reports import Verified
from sweeps.trainers.state.snapshot import Snapshot

NOISE_RUNS = 5
_ADVICE = "Keep whatever training changes on the module, and not in a global variable or a class attribute."


def verify_score(learner: Learner, snapshot: Snapshot, step: int, expected: Verification) -> Verified:
    """A score that depends on random numbers may differ by as much as other draws would make it."""
    attempt = learner.attempt

    def compute_score(draws: int) -> float:
        scorer = Learner(attempt, learner.worker, learner.objective, learner.group, snapshot)
        evaluation = learner.objective.evaluate(scorer.module, replace(scorer.scoring("val", step), draws=draws))
        return attempt.metric.of(evaluation.scores) if evaluation else math.nan

    try:
        score = compute_score(draws=0)
    except Exception as error:
        if learner.device.type != "cpu":  # the device may be at fault, and the test is tried again on the CPU
            raise
        return Verified(f"In a new process, its validation raises {error!r:.300}. {_ADVICE}")
    if math.isclose(score, expected.score, rel_tol=expected.tolerance, abs_tol=1e-9):
        return Verified()
    for draws in range(1, 1 + NOISE_RUNS):
        if abs(score - expected.score) <= NOISE_MARGIN * abs(compute_score(draws) - score):
            return Verified()
    return Verified(f"In a new process, its module scores {score:.4g} where it scored {expected.score:.4g}. {_ADVICE}")
