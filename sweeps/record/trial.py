"""One trial, as the journal has it so far."""

import itertools
import math
import statistics
from dataclasses import dataclass, field, replace

from sweeps.models.settings import Values
from sweeps.record.events import REFIT, AttemptStarted, Ending, Result, TrialCreated, Verdict
from sweeps.trainers.config import Config
from sweeps.trainers.reports import (
    Alert,
    Began,
    Card,
    Epoch,
    Evaluation,
    Failure,
    Passed,
    Report,
    Scored,
    Standalone,
    StepLog,
    Stepped,
    Transfers,
    Verified,
)
from sweeps.trainers.settings import Metric


@dataclass
class AttemptState:
    plan: AttemptStarted
    started: float
    ended: float | None = None
    began: Began | None = None
    outcome: Report | None = None  # stays None if the attempt was pruned or paused, or its driver stopped
    verdict: Verdict | None = None
    epochs: int = 0
    saves: int = 0  # checkpoints within an epoch
    kernels: list[str] | None = None  # those that it chose, if it had a choice and got that far

    @property
    def own_kernels(self) -> list[str]:
        """Those that it ran on, or that it was checking when it ended."""
        return self.kernels if self.kernels is not None else self.began.candidates if self.began else []

    @property
    def shared(self) -> bool:
        return 0 < self.plan.gpus < 1

    @property
    def trains(self) -> bool:
        return self.plan.kind in ("train", "continue")

    @property
    def failure(self) -> Failure | None:
        """Its own failure. Losing a worker is none."""
        return self.outcome if isinstance(self.outcome, Failure) and not self.outcome.blameless else None

    @property
    def objection(self) -> str | None:
        """To going on with the change of an experiment that passed."""
        return self.outcome.objection if isinstance(self.outcome, Passed) else None

    @property
    def cards(self) -> list[Card]:
        """By rank, once it has begun on GPUs."""
        return [place.card for place in self.began.places if place.card] if self.began else []

    @property
    def card(self) -> Card | None:
        """That of the rank that failed, or else the first's."""
        return self.cards[self.failure.rank if self.failure else 0] if self.cards else None

    @property
    def cut_short(self) -> bool:
        return self.outcome is None or (isinstance(self.outcome, Failure) and not self.failure)


@dataclass
class Repeat:
    """A trial's training from a further seed, or on all the data."""

    epoch: int = 0
    score: float = math.nan  # the best epoch's, on validation
    ended: bool = False
    failure: Failure | None = None

    @property
    def counts(self) -> bool:
        return self.ended and (not self.failure or self.failure.keeps_best)


@dataclass(frozen=True)
class Spread:
    """A trial's validation scores over its seeds, the first included."""

    scores: list[float]
    mean: float
    deviation: float | None

    @staticmethod
    def of(scores: list[float]) -> "Spread":
        return Spread(scores, statistics.fmean(scores), statistics.stdev(scores) if len(scores) > 1 else None)


@dataclass
class Trial:
    created: TrialCreated
    attempts: list[AttemptState] = field(default_factory=list)
    epochs: list[Epoch] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)  # `cost`, as it stood after each of them
    turns: list[int] = field(default_factory=list)  # and how many epochs its block had ended by then
    logged: dict[str, list[float]] = field(default_factory=dict)  # a script's values of the other objectives
    stepped: Stepped | None = None  # the latest news of the epoch that has not ended
    logs: list[StepLog] = field(default_factory=list)  # with each step once
    has_checkpoint: bool = False  # or has had one
    best: Epoch | None = None
    score: float = math.nan  # the best epoch's, on validation
    scored: Scored | None = None  # a script's choice of that epoch and score, once it has ended
    scored_cost: float | None = None
    standalone: Standalone | None = None
    verified: Verified | None = None
    needs_restart: bool = False
    exempt_epochs: int = 0  # up to which it is not pruned, after it was reopened
    ignores_time_limit: bool = False  # the sweep's, which has cut it short before
    shortlisted: bool = False
    repeats: dict[int, Repeat] = field(default_factory=dict)
    refit: Repeat = field(default_factory=Repeat)
    alerts: dict[tuple[str, ...], Alert] = field(default_factory=dict)
    transfers: dict[int, Transfers] = field(default_factory=dict)
    respelt: dict[str, list[str]] = field(default_factory=dict)  # words of its command line
    tested: bool = False
    test: Evaluation | None = None  # stays None if the task has no test split
    results: dict[str, Result] = field(default_factory=dict)
    paused: bool = False
    ending: Ending | None = None
    run_id: str | None = None

    @property
    def id(self) -> str:
        return self.created.trial

    @property
    def block(self) -> str:
        return self.created.block

    @property
    def config(self) -> Config:
        return self.created.config

    @property
    def cost(self) -> float:
        """Its score, signed so that lower is better."""
        if self.scored_cost is not None:
            return self.scored_cost
        return self.costs[-1] if self.costs else math.inf

    @property
    def ranked(self) -> bool:
        """It completed, is paused, or had finished an epoch when its values stopped being finite."""
        if self.has_mismatch or (self.paused and self.from_scratch and not self.scored) or not self.epochs:
            return False
        if self.ending in ("diverged", "failed"):
            return any(attempt.failure and attempt.failure.keeps_best for attempt in self.failed[-1:])
        return self.ending == "completed" or self.paused

    @property
    def has_mismatch(self) -> bool:
        """Whether its module gives another validation score in a new process."""
        return bool(self.verified and self.verified.mismatch)

    @property
    def doubted(self) -> bool:
        return any(result.doubts_score for result in self.results.values())

    @property
    def own_optimizers(self) -> Values | None:
        """The settings of `train` that they replace, once it is known whether it has any."""
        return next((attempt.began.optimizers for attempt in self.attempts if attempt.began), None)

    @property
    def sections(self) -> dict[str, Values]:
        """Its settings as they ran."""
        sections = {name: self.config[name] for name in self.config.sections}
        return sections | {"train": self.config["train"] | self.own_optimizers} if self.own_optimizers else sections

    @property
    def live(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].ended is None

    @property
    def step(self) -> int:
        latest = self.stepped or next(reversed(self.epochs), None)
        return latest.step if latest else 0

    @property
    def last_logged(self) -> int:
        return next((log.steps[-1] for log in reversed(self.logs) if log.steps), 0)

    @property
    def failed(self) -> list[AttemptState]:
        """The attempts at training that failed."""
        return [attempt for attempt in self.attempts if attempt.trains and attempt.failure]

    @property
    def failed_alone(self) -> list[AttemptState]:
        """Not those that a neighbour on the same GPU may have caused."""
        return [attempt for attempt in self.failed if not attempt.shared or attempt.verdict]

    @property
    def latest_training(self) -> AttemptState:
        return next(attempt for attempt in reversed(self.attempts) if attempt.trains)

    @property
    def kernels(self) -> tuple[str, ...] | None:
        """Its latest choice in training."""
        choices = (a.kernels for a in reversed(self.attempts) if a.trains and a.kernels is not None)
        return next(map(tuple, choices), None)

    @property
    def warnings(self) -> list[Alert]:
        of_results = (alert for result in self.results.values() for alert in result.warnings)
        mismatch = self.verified and self.verified.mismatch
        unranked = [Alert("score_mismatch", f"It is not ranked. {mismatch}")] if mismatch else []
        return [*self.alerts.values(), *self.seed_warnings, *of_results, *unranked]

    @property
    def seed_warnings(self) -> list[Alert]:
        """One for each way in which its further seeds have failed."""
        alike: dict[tuple[bool, bool], list[Failure]] = {}
        for failure in (one.failure for one in self.repeats.values() if one.failure):
            alike.setdefault((failure.cause == "non_finite", failure.keeps_best), []).append(failure)
        return [
            Alert(
                "repeat_failed",
                f"{len(failures)} of its {1 + len(self.repeats)} seeds {'diverged' if diverged else 'failed'}. "
                f"Such a seed {'counts with its best epoch' if counts else 'is left out of the mean'}. "
                f"One ended {failures[0].when}: {failures[0].headline}",
                failures[0].where,
            )
            for (diverged, counts), failures in alike.items()
        ]

    @property
    def seeds_lost(self) -> int:
        """Those that diverged before they had a score."""
        failures = (one.failure for one in self.repeats.values() if one.failure and not one.counts)
        return sum(failure.cause == "non_finite" for failure in failures)

    @property
    def seconds(self) -> float:
        return sum(epoch.train_seconds + epoch.val_seconds for epoch in self.epochs)

    @property
    def spread(self) -> Spread | None:
        return self.spread_until(math.inf) if self.shortlisted else None

    @property
    def refitted(self) -> bool:
        return self.refit.ended and not self.refit.failure

    @property
    def from_scratch(self) -> bool:
        """Whether each attempt at training starts from the beginning."""
        return any(attempt.began and attempt.began.from_scratch for attempt in self.attempts)

    def start_again(self) -> None:
        self.epochs, self.costs, self.turns, self.logs, self.logged, self.stepped = [], [], [], [], {}, None
        self.best, self.score = None, math.nan
        self.scored = self.scored_cost = self.standalone = None

    def reopen(self) -> None:
        self.exempt_epochs, self.needs_restart = len(self.epochs), True
        self.ending, self.has_checkpoint = None, False
        self._forget_results()
        self.start_again()

    def set_score(self, scored: Scored, metric: Metric) -> None:
        self.scored, self.score, self.scored_cost = scored, scored.score, metric.as_cost(scored.score)
        self.best = replace(self.epochs[scored.epoch - 1], val=Evaluation({metric.name: scored.score}))

    def _forget_results(self) -> None:
        self.paused = self.shortlisted = self.tested = False
        self.test, self.repeats, self.refit, self.results, self.verified = None, {}, Repeat(), {}, None

    def add_epoch(self, epoch: Epoch, metric: Metric, turn: int) -> None:
        if epoch.improved:
            self.best, self.score = epoch, metric.of(epoch.val.scores)
        self.epochs.append(epoch)
        self.costs.append(metric.cost(epoch.val.scores) if epoch.improved else self.cost)
        self.turns.append(turn)

    def go_on(self, metric: Metric) -> None:
        """After a pause. What was found of its weights no longer holds, and an epoch that was cut is taken up again."""
        self._forget_results()
        if self.from_scratch:
            self.start_again()
        elif self.epochs[-1].partial:
            del self.epochs[-1], self.costs[-1], self.turns[-1]
            self.best = next((epoch for epoch in reversed(self.epochs) if epoch.improved), None)
            self.score = metric.of(self.best.val.scores) if self.best else math.nan
        elif self.epochs[-1].ended_by:
            self.epochs[-1] = replace(self.epochs[-1], ended_by=None)

    def value_of(self, objective: Metric) -> float:
        """At its best epoch, or NaN. A script's is the one that it logged with that epoch, or else its last."""
        scores = self.best.val.scores if self.best else {}
        if (score := scores.get(objective.name, scores.get(objective.label))) is not None:
            return score
        if self.best and (values := self.logged.get(objective.name)):
            return values[self.best.epoch - 1] if len(values) == len(self.epochs) else values[-1]
        sizes = (attempt.began.parameters for attempt in self.attempts if attempt.began and attempt.began.parameters)
        own = {"parameters": next(sizes, math.nan), "train_seconds": sum(one.train_seconds for one in self.epochs)}
        return own.get(objective.name, math.nan)

    def again(self, repeat: int) -> Repeat:
        return self.refit if repeat == REFIT else self.repeats.get(repeat, Repeat())

    def spread_until(self, last: float) -> Spread:
        return Spread.of([score for seed, score in self.by_seed().items() if seed <= last])

    def by_seed(self) -> dict[int, float]:
        """Its scores. The first seed is 0."""
        return {0: self.score} | {number: repeat.score for number, repeat in self.repeats.items() if repeat.counts}

    def after(self, attempt: AttemptState) -> list[AttemptState]:
        place = next(index for index, other in enumerate(self.attempts) if other is attempt)
        return self.attempts[place + 1 :]

    def inquiry(self, failed: AttemptState) -> list[AttemptState]:
        """Triage's attempts that ran to an end after this failure."""
        later = itertools.takewhile(
            lambda one: one.plan.kind in ("replay", "experiment", "isolate"), self.after(failed)
        )
        return [attempt for attempt in later if not attempt.cut_short]
