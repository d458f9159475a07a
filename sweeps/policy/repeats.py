"""Which trials keep their weights, and the further seeds that they get once the search is over."""

from sweeps.record.events import Shortlisted
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.schema import Search, Spec


def finalists(state: State, search: Search) -> list[Trial]:
    """The best by their first seed, the best of each block, and any that was given further seeds before."""
    ranking = sorted(state.ranking(), key=lambda trial: trial.cost)
    firsts = {trial.block: trial for trial in reversed(ranking)}
    return [t for place, t in enumerate(ranking) if place < search.keep or t is firsts[t.block] or t.shortlisted]


def shortlist(state: State, search: Search) -> Shortlisted | None:
    fresh = [trial.id for trial in finalists(state, search) if not trial.shortlisted] if search.repeats > 1 else []
    return Shortlisted(fresh) if fresh else None


def next_repeat(state: State, search: Search) -> tuple[Trial, int] | None:
    """A trial has one attempt at a time, so its seeds take turns."""
    for trial in state.trials.values() if search.repeats > 1 else ():
        for number in range(1, search.repeats) if trial.shortlisted and not trial.live else ():
            if number not in trial.repeats or not trial.repeats[number].ended:
                return trial, number
    return None


def seconds_needed(state: State, spec: Spec, slots: int) -> float:
    """For the repeats and the refits, if the search ended now."""
    again = spec.search.repeats if spec.refits else spec.search.repeats - 1
    each = [trial.seconds * (again - len(trial.repeats)) for trial in finalists(state, spec.search)]
    return max([0.0, sum(each) / slots, *each])
