"""From a script's scores and gradient norms to a trial's epochs, log and warnings."""

import math
import statistics
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from sweeps.trainers.attempt import Attempt
from sweeps.trainers.diagnostics.recorder import gradient_alerts
from sweeps.trainers.reports import Alert, Epoch, Evaluation, Logged, Message, StepLog
from sweeps.trainers.scripts.channel import NO_BACKWARD_EXPECTED, NO_BACKWARD_YET, Moment, Norms, Scalars

ENOUGH_NORMS = 20  # before a layer's are judged. The first 20 steps all have theirs, whatever the script alternates.
PRINTED, ASSIGNED = "printed", "wandb.summary"  # sources of scores


class Point(NamedTuple):
    """A value of the metric, or the mean of several, with the moment of the last."""

    score: float
    moment: Moment


def _average(points: list[Point]) -> Point:
    return Point(statistics.fmean(point.score for point in points), points[-1].moment)


class Curve:
    def __init__(self, attempt: Attempt, per_epoch: int) -> None:
        self.metric, self.log_every, self.per_epoch = attempt.metric, attempt.log_every, per_epoch
        self.epochs: list[Point] = []
        self.assigned: Point | None = None  # by the script, to its run's summary
        self.not_finite: Moment | None = None
        self.unscored: list[Moment] = []  # of the epochs whose score is the worst possible, infinity
        self.last_at = time.monotonic()
        self.counts: Counter[str] = Counter()  # of each score's values
        self._best_cost = math.inf
        self._is_printed: dict[str, bool] = {}  # by score
        self._libraries: dict[tuple[str, int], str] = {}  # by score and process
        self._values: list[Point] = []  # since the last backward pass
        self._means: list[Point] = []  # of those, until there are `per_epoch`
        self._points: list[tuple[str, float, int]] = []
        self._log, self._norms = StepLog(), defaultdict[str, list[float]](list)
        self._ready: list[Message] = []
        self._judged = 0
        self._saved_bytes: int | None = None

    def add_scalars(self, scalars: Scalars) -> None:
        for name, value in scalars.values.items():
            if self.not_finite:
                return
            if (name, scalars.source) == (self.metric.name, ASSIGNED):
                self._assign(Point(value, scalars.moment))
            elif not self._is_duplicate(name, scalars):
                self.counts[name] += 1
                if math.isfinite(value):
                    self._points.append((name, value, self.counts[name] if scalars.step is None else scalars.step))
                if name == self.metric.name:
                    self._add_value(Point(value, scalars.moment))

    def _is_duplicate(self, name: str, scalars: Scalars) -> bool:
        """Return whether the score is also logged in another way, which came first."""
        is_printed = scalars.source == PRINTED
        if self._is_printed.setdefault(name, is_printed) != is_printed:
            return True
        return self._libraries.setdefault((name, scalars.process_id), scalars.source) != scalars.source

    def _assign(self, point: Point) -> None:
        self.assigned = point if math.isfinite(point.score) else None
        if math.isnan(point.score):
            self.not_finite = point.moment

    def _add_value(self, point: Point) -> None:
        backward_time = point.moment.backward_time
        self.note_backward(backward_time)
        is_first_value = self.counts[self.metric.name] == 1
        if is_first_value and self.assigned and self.assigned.score != point.score:
            self.assigned = None  # it only initialized the summary
        if math.isnan(point.score) or self.metric.as_cost(point.score) == -math.inf:
            self.not_finite = point.moment
            if backward_time != NO_BACKWARD_YET:
                self._values = []  # they are of the same weights
        elif backward_time == NO_BACKWARD_EXPECTED:
            self._add_mean(point)
        else:
            self._values.append(point)

    def note_backward(self, backward_time: float) -> None:
        """End the epoch if its values are older than that backward pass."""
        if self._values and self._values[-1].moment.backward_time < backward_time:
            values, self._values = self._values, []
            self._add_mean(_average(values))

    def finish(self, backward_time: float) -> None:
        """End the last epoch, once the script has ended."""
        if backward_time == NO_BACKWARD_YET:
            values, self._values = self._values, []
            for value in values:
                self._add_mean(value)
        self.note_backward(math.inf)
        if self.assigned and not (self.epochs or self._means):
            self._means = [self.assigned]
        if self._means:
            self._end_epoch()

    def _add_mean(self, point: Point) -> None:
        self._means.append(point)
        if len(self._means) >= self.per_epoch:
            self._end_epoch()

    def add_norms(self, norms: Norms) -> None:
        self._saved_bytes = norms.saved_bytes
        for layer, norm in norms.by_layer.items():
            self._norms[layer].append(norm)
        if norms.step == 1 or norms.step % self.log_every == 0:
            values = {"total": math.hypot(*norms.by_layer.values())} | norms.by_layer
            self._log.add(norms.step, {f"grad_norm/{layer}": norm for layer, norm in values.items()})

    def _end_epoch(self) -> None:
        point, self._means = _average(self._means), []
        if not math.isfinite(point.score):
            self.unscored.append(point.moment)
            return
        self.epochs.append(point)
        cost, now = self.metric.as_cost(point.score), time.monotonic()
        epoch = Epoch(
            len(self.epochs),
            point.moment.step or len(self.epochs),
            Evaluation({self.metric.name: point.score}),
            improved=cost < self._best_cost,
            log=self.take_log(),
            train_seconds=now - self.last_at,
            saved_bytes=self._saved_bytes,
        )
        self._ready += [*self._logged(), *self.alerts(), epoch]
        self._best_cost, self.last_at = min(self._best_cost, cost), now

    def alerts(self) -> list[Alert]:
        """Over all steps so far. They are looked at again each time that they have doubled."""
        known = {layer: norms for layer, norms in self._norms.items() if len(norms) >= ENOUGH_NORMS}
        if (count := sum(map(len, known.values()))) < 2 * self._judged:
            return []
        self._judged = count
        peaks = {layer: max(norms) for layer, norms in known.items()}
        return gradient_alerts(peaks, {layer: statistics.median_low(norms) for layer, norms in known.items()})

    @property
    def has_epochs(self) -> bool:
        return bool(self._ready)

    def take(self) -> list[Message]:
        ready, self._ready = self._ready, []
        return [*ready, *self._logged()]

    def take_log(self) -> StepLog:
        log, self._log = self._log, StepLog()
        return log

    def _logged(self) -> list[Message]:
        points, self._points = self._points, []
        return [Logged(points)] if points else []
