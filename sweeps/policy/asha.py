"""Asynchronous successive halving (Li et al. 2020), as a function of the journalled scores.

A trial that is behind at a rung is paused, and goes on if it later comes to be ahead. A script can only be stopped.
A trial that cannot win, as after a crash, is no rival.
It races only its own block: a family that starts slowly should still show what it can reach.
"""

import bisect
import math
from collections import Counter
from functools import cached_property

from sweeps.policy.front import is_beaten, other_costs
from sweeps.policy.search import Sampler
from sweeps.record.events import Concluded, Paused
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.schema import Search

WORTH = 0.8  # times a new draw's expected improvement, for a trial that is behind to go on all the same


def is_rung(epoch: int, search: Search, finished: int | None = None) -> bool:
    """`finished` is the number of epochs of a trial that has, if any."""
    if search.rungs is not None:
        return epoch in search.rungs
    if not (grace := search.grace or (finished and math.ceil(finished / 10))):
        return False
    rung: float = grace
    while int(rung) < epoch:
        rung *= search.reduction
    return int(rung) == epoch


class Race:
    """Of one block, at one moment."""

    def __init__(self, state: State, block: str, sampler: Sampler) -> None:
        self.state, self.block, self.sampler, self.search = state, block, sampler, sampler.search
        trials = [trial for trial in state.trials.values() if trial.block == block]
        disqualified_ids = state.get_disqualified_trials()
        self.peers = [trial for trial in trials if trial.id not in disqualified_ids]
        self.disqualified = [trial for trial in trials if trial.id in disqualified_ids]
        self._costs: dict[int, list[float]] = {}

    @cached_property
    def completed(self) -> list[Trial]:
        return [trial for trial in self.peers if trial.ending == "completed"]

    @cached_property
    def waiting(self) -> list[Trial]:
        """The most hopeful first."""
        return sorted((trial for trial in self.peers if trial.paused), key=self._standing)

    def at_rung(self, trial: Trial) -> bool:
        finished = len(self.completed[0].epochs) if self.completed else None
        if self.search.scheduler == "none" or not trial.epochs or trial.epochs[-1].ended_by:
            return False
        if trial.paused and trial.from_scratch:  # by the time limit
            return False
        # A script does not say that an epoch is its last.
        return is_rung(len(trial.epochs), self.search, finished) and not (
            trial.from_scratch and len(trial.epochs) == finished
        )

    def _place(self, trial: Trial) -> tuple[int, int]:
        """How many had done better by its latest epoch, and out of how many."""
        if (epoch := len(trial.epochs)) not in self._costs:
            self._costs[epoch] = sorted(
                self._get_rung_cost(peer, epoch) for peer in self.peers if len(peer.costs) >= epoch
            )
        return bisect.bisect_left(self._costs[epoch], self._get_rung_cost(trial, epoch)), len(self._costs[epoch])

    def _get_rung_cost(self, trial: Trial, epoch: int) -> float:
        """Return the score by which `trial` is compared at `epoch`, signed so that lower is better."""
        if self.search.rung_score == "best":
            return trial.costs[epoch - 1]
        cost = self.state.sweep.ranking.cost(trial.epochs[epoch - 1].val.scores)
        return math.inf if math.isnan(cost) else cost

    def _standing(self, trial: Trial) -> float:
        better, count = self._place(trial) if trial.epochs else (0, 0)
        return (better + 1) / (count + self.search.reduction - 1)

    def is_ahead(self, trial: Trial, closing: bool) -> bool:
        """Among the best one in `reduction`. While more may come, a rung with fewer than that passes none."""
        better, count = self._place(trial)
        return better < max(1 if closing else 0, count // self.search.reduction) or self._is_on_front(trial)

    def was_wrongly_pruned(self, trial: Trial) -> bool:
        """Return whether a pruned trial is ahead at its rung, now that a better one there is disqualified."""
        epoch = len(trial.epochs)
        rival_costs = (self._get_rung_cost(rival, epoch) for rival in self.disqualified if len(rival.costs) >= epoch)
        was_beaten = min(rival_costs, default=math.inf) < self._get_rung_cost(trial, epoch)
        return was_beaten and self.is_ahead(trial, closing=True)

    def _is_on_front(self, trial: Trial) -> bool:
        if not self.state.sweep.others:
            return False
        epoch = len(trial.epochs)

        def costs(one: Trial) -> list[float]:
            pairs = zip(self.state.sweep.others, other_costs(self.state, one), strict=True)
            return [one.costs[epoch - 1], *(c / len(one.epochs) if o.name == "train_seconds" else c for o, c in pairs)]

        return not is_beaten(costs(trial), [costs(one) for one in self.peers if len(one.costs) >= epoch])

    def most_worth(self, trials: list[Trial]) -> Trial | None:
        """Of those, if the model expects more of it than of a new draw. That is how a slow starter goes on."""
        if not trials or not (outlook := self.sampler.outlook(self.state, self.block)):
            return None
        worth = outlook.worth(trials)
        return trials[worth.argmax()] if worth.max() > WORTH else None

    def next_up(self, closing: bool) -> Trial | None:
        """The paused trial that should go on, if one should."""
        due = [trial for trial in self.waiting if not self.at_rung(trial) or self.is_ahead(trial, closing)]
        if due:
            return min(due, key=lambda trial: (-len(trial.epochs), trial.cost))
        if (hopeful := self.most_worth(self.waiting)) or not closing:
            return hopeful
        finishing = len(self.completed) + sum(not (trial.ending or trial.paused) for trial in self.peers)
        return min(self.waiting, key=lambda trial: trial.cost, default=None) if finishing < self.search.finish else None


def after_epoch(state: State, trial: Trial, sampler: Sampler, closing: bool) -> Paused | Concluded | None:
    """None if it goes on."""
    search = sampler.search
    if len(trial.epochs) <= trial.exempt_epochs:
        return None
    if search.scheduler == "none" or (search.grace and not is_rung(len(trial.epochs), search)):
        return None
    race, pauses = Race(state, trial.block, sampler), not trial.from_scratch and search.max_paused > 0
    if not race.at_rung(trial) or race.is_ahead(trial, closing or not pauses):
        return None
    if (
        not pauses
        and trial.id in [one.id for one in race.peers if not one.ending][: max(0, search.finish - len(race.completed))]
    ):
        return None  # so that some run to the end
    if race.most_worth([trial]):
        return None
    return Paused(trial.id) if pauses else Concluded(trial.id, "pruned")


def promotion(state: State, sampler: Sampler, closing: bool) -> Trial | None:
    blocks = dict.fromkeys(trial.block for trial in state.open.values() if trial.paused)
    return next(filter(None, (Race(state, block, sampler).next_up(closing) for block in blocks)), None)


def find_wrongly_pruned(state: State, sampler: Sampler) -> Trial | None:
    blocks = {state.trials[trial_id].block for trial_id in state.get_disqualified_trials()}
    for block in sorted(blocks - state.get_unverifiable_blocks()):
        race = Race(state, block, sampler)
        pruned = (trial for trial in race.peers if trial.ending == "pruned")
        if trial := min(filter(race.was_wrongly_pruned, pruned), key=lambda trial: trial.cost, default=None):
            return trial
    return None


def outdone(state: State, sampler: Sampler, over: bool) -> Trial | None:
    """A paused trial to prune: one too many, or any once the search is `over`. One that a time limit cut stays."""
    most, counts = 0 if over else sampler.search.max_paused, Counter(t.block for t in state.open.values() if t.paused)
    for race in (Race(state, block, sampler) for block, count in counts.items() if count > most):
        if len(at_rungs := [trial for trial in race.waiting if race.at_rung(trial) and not trial.live]) > most:
            return at_rungs[-1]
    return None
