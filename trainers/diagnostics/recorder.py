"""Keeps what the loop should not have to: the step log, the early watches, and the gradients' health."""

import contextlib
import statistics
from collections.abc import Callable, Iterator

from sweeps.trainers.attempt import Attempt
from sweeps.trainers.diagnostics.adjoints import lost_by_adjoints, warn_of_lost
from sweeps.trainers.diagnostics.transfers import WATCHED_STEPS, TransferWatch, warn_of
from sweeps.trainers.learner import Learner
from sweeps.trainers.reports import Alert, Report, StepLog, Transfers

VANISHING = 1e-8  # Adam's epsilon: a layer below it has all but stopped learning
EXPLODING, SPIKE = 1e6, 1e4
Lazy = Callable[[], dict[str, float]]


class Recorder:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._log, self._peaks = StepLog(), dict[str, float]()
        self._reported = 0  # a step
        self._reports: list[Report] = []

    @contextlib.contextmanager
    def watching(self, learner: Learner, step: int) -> Iterator[None]:
        if step in WATCHED_STEPS and learner.device.type != "cpu" and self.attempt.watch_transfers:
            with TransferWatch(learner.worker, learner.attempt) as watch:
                yield
            self._reports += [Transfers(step, watch.sites()), *warn_of(watch.sites())]
        elif step == 1:
            with lost_by_adjoints() as lost:
                yield
            self._reports += warn_of_lost(lost, learner.layers)
        else:
            yield

    def record(self, step: int, losses: Lazy, rates: Lazy, total: float, norms: dict[str, float]) -> None:
        """`losses` and `rates` are called only at a step that is logged."""
        self._peaks |= {layer: max(norm, self._peaks.get(layer, 0.0)) for layer, norm in norms.items()}
        if not self._log.steps or step % self.attempt.log_every == 0:
            ours = rates()
            named = {f"loss.{name}" if name in ours else name: value for name, value in losses().items()} | ours
            values = {f"train/{name}": value for name, value in named.items()} | {"grad_norm/total": total}
            self._log.add(step, values | {f"grad_norm/{layer}": norm for layer, norm in norms.items()})

    def add(self, alerts: list[Alert]) -> None:
        self._reports += alerts

    def findings(self) -> list[Report]:
        """What the epoch just ended has shown."""
        logged = {layer: [norm for _, norm in self._log.points(f"grad_norm/{layer}")] for layer in self._peaks}
        # A layer that was frozen at some point has had no whole epoch.
        typical = {
            layer: statistics.median_low(norms) for layer, norms in logged.items() if len(norms) == len(self._log.steps)
        }
        return [*self.take_reports(), *gradient_alerts({layer: self._peaks[layer] for layer in typical}, typical)]

    def take_reports(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports

    def news(self) -> StepLog:
        """What has not been reported yet."""
        log, self._reported = self._log.after(self._reported), self._log.steps[-1] if self._log.steps else 0
        return log

    def take_log(self) -> StepLog:
        log, self._log, self._peaks = self.news(), StepLog(), {}
        return log


def gradient_alerts(peaks: dict[str, float], typical: dict[str, float]) -> list[Alert]:
    """From each layer's largest and median gradient norm over an epoch."""
    exploded = [name for name, peak in peaks.items() if peak > min(EXPLODING, SPIKE * max(typical[name], 0.1))]
    troubles = {
        "zero_gradient": ("stayed zero for a whole epoch", [name for name, peak in peaks.items() if peak == 0]),
        "vanishing_gradient": (
            f"stayed below {VANISHING:g} for a whole epoch",
            [name for name, peak in peaks.items() if 0 < peak < VANISHING],
        ),
        "exploding_gradient": (f"rose above {EXPLODING:g}, or {SPIKE:,.0f} times its usual size", exploded),
    }
    return [
        Alert(kind, f"The gradient of {', '.join(layers)} {words}.")
        for kind, (words, layers) in troubles.items()
        if layers
    ]
