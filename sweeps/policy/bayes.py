"""What a block's trials so far say of where any would end: the next to draw, and whether one is worth going on with."""

import bisect
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from sweeps.policy.encoding import Encoding
from sweeps.policy.regression import Array, Points, Posterior, fitted
from sweeps.record.trial import Trial
from sweeps.trainers.settings import Metric

MOST_POINTS, MOST_FITTED = 150, 100  # of a long history, which keeps a draw's cost bounded
_EPOCHS = [3**power for power in range(20)]
GROWTH = 1.3  # the lengths are fitted again when the block's epochs have grown by this factor
LEADERS, NEIGHBOURS, STRANGERS = 5, 128, 64  # candidates near the best trials, and anywhere


@dataclass(frozen=True)
class History:
    """Of one block."""

    trials: list[Trial]
    encoding: Encoding
    epochs_ended: int

    @cached_property
    def _longest(self) -> int:
        return max(len(trial.epochs) for trial in self.trials)

    def length(self, trial: Trial) -> int:
        """Its epochs in all. A script does not say, so it is taken to have as many as any has had."""
        return trial.config.sections.get("train", {}).get("epochs") or self._longest

    def points(self, places: list[tuple[Trial, float]]) -> Points:
        settings = [self.encoding.of_trial(trial)[1] for trial, _ in places]
        return Points(
            np.array(settings), np.array([at for _, at in places]), np.array([float(t.id) for t, _ in places])
        )

    def observed(self, until: float, most: int) -> tuple[Points, Array]:
        """The costs up to that turn, as normal scores of their ranks. So no scale matters, and no wild trial."""
        known = [(trial, count) for trial in self.trials if (count := bisect.bisect(trial.turns, until))]
        known += [(trial, 0) for trial in self.trials if trial.ending and not trial.epochs and until == math.inf]
        best = sorted(known, key=lambda pair: pair[0].costs[pair[1] - 1] if pair[1] else math.inf)
        mixed = sorted(known, key=lambda pair: int(pair[0].id) * 0.618034 % 1)
        seen: dict[str, list[tuple[Trial, float, float]]] = {}
        size = 0
        for trial, count in (pair for some in zip(best, reversed(known), mixed, strict=True) for pair in some):
            if size < most and trial.id not in seen:
                seen[trial.id] = self._curve(trial, count, ended=until == math.inf)
                size += len(seen[trial.id])
        rows = [row for curve in seen.values() for row in curve]
        return self.points([row[:2] for row in rows]), normal_scores([row[2] for row in rows])

    def _curve(self, trial: Trial, count: int, ended: bool) -> list[tuple[Trial, float, float]]:
        """Its best so far at the epochs 1, 3, 9, ... and at the last. One that ended unranked is the worst."""
        length = math.log(max(2, self.length(trial)))
        epochs = [*itertools.takewhile(lambda epoch: 1.5 * epoch < count, _EPOCHS), count] if count else []
        curve = [(trial, min(1, math.log(epoch) / length), trial.costs[epoch - 1]) for epoch in epochs]
        if ended and trial.ending not in (None, "pruned"):
            end = trial, 1, trial.cost if trial.ranked else math.inf
            return [*curve[:-1], end] if len(curve) > 1 else [*curve, end]
        return curve


def normal_scores(values: list[float]) -> Array:
    ordered = np.sort(values)
    return ndtri((ordered.searchsorted(values) + ordered.searchsorted(values, side="right")) / 2 / len(values))


class Outlook:
    def __init__(self, history: History, seed: int) -> None:
        self.history, self.random = history, np.random.default_rng(seed)
        turn = int(GROWTH ** int(math.log(history.epochs_ended, GROWTH) + 1e-9) + 1e-9)
        first = min(trial.turns[0] for trial in history.trials if trial.turns)
        logs = fitted(*history.observed(max(turn, first), MOST_FITTED))
        points, values = history.observed(math.inf, MOST_POINTS)
        running = [(trial, 1.0) for trial in history.trials if not (trial.ending or trial.paused)][-MOST_FITTED:]
        numbers = set(points.trial)
        self.known = [trial for trial in history.trials if float(trial.id) in numbers]
        self.model = Posterior(points, values, logs, history.points(running) if running else None)
        self.ends = self.model.at(history.points([(trial, 1.0) for trial in self.known]))[0]

    @cached_property
    def _candidates(self) -> tuple[Array, Points]:
        encoding = self.history.encoding
        leaders = np.array([encoding.of_trial(self.known[place])[0] for place in self.ends.argsort()[:LEADERS]])
        near = encoding.near(leaders[self.random.integers(len(leaders), size=NEIGHBOURS)], self.random)
        coordinates = np.vstack([near, encoding.anywhere(STRANGERS, self.random)])
        return coordinates, Points(
            encoding.settings(coordinates), np.ones(len(coordinates)), -np.ones(len(coordinates))
        )

    @cached_property
    def _foreseen(self) -> tuple[Array, Array]:
        """The candidates' means and deviations, once the trials in flight have ended."""
        return self.model.at(self._candidates[1], soon=True)

    def proposals(self, bound: Metric | None = None) -> Array:
        """Coordinates, the most wanted first. With a `bound`, it seeks the best among those that do well on that."""
        (coordinates, points), (mean, deviation) = self._candidates, self._foreseen
        # Luck is the same everywhere, and counting it would draw the leader's settings again and again.
        deviation = np.sqrt(np.maximum(deviation**2 - self.model.own, 1e-12))
        values = np.array([bound.as_cost(trial.value_of(bound)) if bound else math.nan for trial in self.known])
        if np.count_nonzero(given := np.isfinite(values)) < LEADERS:
            return coordinates[np.argsort(-_improvement(mean, deviation, self.ends.min()), kind="stable")]
        scores = normal_scores(list(values[given]))
        places = self.history.points([(trial, 1.0) for trial, has in zip(self.known, given, strict=True) if has])
        limit = self.random.choice(scores)
        theirs, spread = Posterior(places, scores, fitted(places, scores)).at(points)
        gain = _improvement(mean, deviation, self.ends[given][scores <= limit].min())
        return coordinates[np.argsort(-gain * ndtr((limit - theirs) / spread), kind="stable")]

    def worth(self, trials: list[Trial]) -> Array:
        """Each one's expected improvement for the epochs that it has left, over that of the best new draw."""
        gains = _improvement(*self.model.at(self.history.points([(trial, 1.0) for trial in trials])), self.ends.min())
        left = np.array([max(0.1, 1 - len(trial.epochs) / self.history.length(trial)) for trial in trials])
        return gains / left / max(_improvement(*self._foreseen, self.ends.min()).max(), 1e-12)


def _improvement(mean: Array, deviation: Array, best: float) -> Array:
    z = (best - mean) / deviation
    return deviation * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
