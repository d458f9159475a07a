"""The training loop."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from sweeps.trainers import memory
from sweeps.trainers.diagnostics.failure import Fault
from sweeps.trainers.diagnostics.non_finite import trace_non_finite, traced
from sweeps.trainers.diagnostics.recorder import Recorder
from sweeps.trainers.diagnostics.splitting import objection_to_micro_batches
from sweeps.trainers.diagnostics.unsaved_state import check_restored
from sweeps.trainers.graphs import GraphedStep
from sweeps.trainers.learner import Learner
from sweeps.trainers.reports import Checkpoint, EndedBy, Epoch, Evaluation, Message, Passed, Stepped
from sweeps.trainers.state.attributes import changed_between
from sweeps.trainers.state.checkpoint import TrainingState
from sweeps.trainers.state.snapshot import Snapshot
from sweeps.trainers.update import Update

REPORT_EVERY = 10.0  # seconds, within an epoch


class Training:
    def __init__(self, learner: Learner, recorder: Recorder, state: TrainingState | None = None) -> None:
        """To go on from `state`, the learner must have been built from its latest snapshot."""
        self.learner, self.recorder, self.state = learner, recorder, state or TrainingState()
        self.attempt, self.schedule = learner.attempt, learner.schedule
        self.update = Update(learner)
        if self.state.optimizer:
            self.update.restore(self.state.optimizer)
            if not self.update.from_settings:  # making its optimisers may have reset a counter or an average
                self.state.latest.load_into(learner.module, learner.device)
        self.graphs: GraphedStep | None = None
        self.deadline = self.report_at = self.save_at = math.inf
        self.out_of_time = False

    def start(self, graphed: bool = False) -> None:
        """Its time limit counts from here."""
        self.graphs = GraphedStep(self.learner, self.update) if graphed else None
        self.deadline = time.monotonic() + (self.attempt.time_limit or math.inf)

    def epochs(self) -> Iterator[Message]:
        """Train to the end, reporting each epoch."""
        state, metric, ended_by = self.state, self.attempt.metric, None
        while not ended_by:
            began = time.perf_counter() - state.seconds
            yield from self.steps_of_an_epoch(began)
            if partial := state.step < (state.epoch + 1) * self.schedule.epoch_steps:
                yield self.checkpoint_within(began)  # to go on from, as if it had not been cut and scored here
            state.epoch, state.seconds = state.epoch + 1, 0.0
            self.recorder.add(self.update.alerts())
            trained = time.perf_counter()
            scored, val, latest = self.validate()
            self.learner.worker.free_weights()
            val_seconds = time.perf_counter() - trained
            self.update.end_epoch(metric.of(val.scores))
            cost = -state.epoch if self.attempt.last_epoch else metric.cost(val.scores)
            state.keep(scored, cost, even_if_worse=self.learner.settings.weights == "last")
            state.latest, state.optimizer = latest, self.update.state()
            ended_by = self.reason_to_stop()
            yield from self.recorder.findings()
            yield Checkpoint(state.epoch, state.dump())
            yield Epoch(
                state.epoch,
                state.step,
                val,
                improved=state.best_epoch == state.epoch,
                log=self.recorder.take_log(),
                train_seconds=trained - began,
                val_seconds=val_seconds,
                saved_bytes=self.learner.saved_bytes,
                peak_bytes=memory.peak(self.learner.device),
                memory=memory.held(self.learner.device),
                ended_by=ended_by,
                partial=partial,
            )

    def steps_of_an_epoch(self, began: float) -> Iterator[Message]:
        """A long one reports on its way, and replaces the last epoch's checkpoint with later ones."""
        state, every = self.state, self.attempt.checkpoint_every
        last, now = (state.epoch + 1) * self.schedule.epoch_steps, time.monotonic()
        self.report_at, self.save_at = now + REPORT_EVERY, now + every
        self.learner.module.train()
        while state.step < last and not self.out_of_time:
            report, save = self.step()
            if not (report or save) or state.step == last or self.out_of_time:
                continue
            if save:
                yield self.checkpoint_within(began)
            yield from self.recorder.take_reports()
            yield Stepped(state.step, self.schedule.epoch_steps, self.recorder.news(), save)
            now = time.monotonic()
            self.report_at, self.save_at = now + REPORT_EVERY, now + every if save else self.save_at

    def checkpoint_within(self, began: float) -> Checkpoint:
        state = self.state
        state.seconds = time.perf_counter() - began
        state.latest, state.optimizer = self.learner.snapshot(), self.update.state()
        return Checkpoint(state.epoch, state.dump())

    def retrace(self) -> Passed:
        """Train only as far as an earlier failure."""
        until, rows = self.attempt.until, self.attempt.changes.micro_batch
        assert until
        self.advance(max(until.step, self.state.step + 1), trace_last=not until.validation)
        if until.validation:
            with self.tracing():
                self.end_epoch_unreported()
        tries_a_cure = self.attempt.kind == "experiment" and self.learner.objective.runs_user_code
        objection = objection_to_micro_batches(self.learner, rows) if rows and tries_a_cure else None
        return Passed(objection, drew=bool((trace := self.learner.worker.trace) and trace.drew))

    def tracing(self, wanted: bool = True) -> contextlib.AbstractContextManager[object]:
        until = self.attempt.until
        traces = wanted and until and until.traced and self.attempt.kind == "replay"
        return self.learner.worker.tracing(self.attempt) if traces else contextlib.nullcontext()

    def advance(self, last: int, trace_last: bool = False) -> None:
        """Take the steps up to `last`, and validate between epochs, since the user's code may count on that."""
        first = self.state.step
        self.learner.module.train()
        while self.state.step < last:
            if self.out_of_time:
                raise Fault("out_of_time", f"Reached step {self.state.step} of {last} in the time allowed.")
            if self.state.step > first and self.state.step % self.schedule.epoch_steps == 0:
                self.end_epoch_unreported()
                self.learner.module.train()
            with self.tracing(trace_last and self.state.step + 1 == last):
                self.step()

    def end_epoch_unreported(self) -> None:
        _, val, _ = self.validate()
        self.update.end_epoch(self.attempt.metric.of(val.scores))
        self.update.state()  # which could fail too

    def step(self) -> tuple[bool, bool]:
        """Returns whether a report and a checkpoint are due, on which all ranks agree."""
        learner, update = self.learner, self.update
        step = self.state.step = self.state.step + 1
        items = self.schedule.batch(step)
        graphs = self.graphs if self.graphs and len(items) == self.graphs.size else None
        with self.recorder.watching(learner, step):
            shares = graphs.passes(items, step) if graphs else learner.passes(items, step, update.scaler.scale)
            learner.exchange(step)
            update.unscale()
            own, norms = learner.layers.norms_with(shares)  # the step's one wait for the device
            now = time.monotonic()
            late = now > self.deadline or step == self.attempt.last_step
            due = [now > self.report_at, now > self.save_at]
            loss, late_ranks, report, save = learner.group.sum([own["loss"], late, *due])
            self.out_of_time, total = late_ranks > 0, math.hypot(*norms.values())
            learner.worker.position.mark("optimizer", step)
            learner.seed_user_code(step, "update")  # the same on every rank, which keeps their weights the same
            if math.isfinite(loss + total):
                (graphs or update).apply(self.schedule.learning_rate(step), total)
                self.recorder.record(step, lambda: self.summed(own), update.rates, total, norms)
            elif not (math.isfinite(loss) and update.skip_overflow()):
                raise self.diverged(items, own["loss"], norms)
            update.end_step()
            learner.objective.after_step(learner.module, learner.micro(items, step, slice(0, len(items))))
        self.recorder.add(learner.worker.after_step(step, learner.device, self.attempt))
        return report > 0, save > 0

    def summed(self, own: dict[str, float]) -> dict[str, float]:
        losses: Counter[str] = Counter()
        for share in self.learner.group.gather(own):
            losses.update(share)
        return dict(losses)

    def diverged(self, items: np.ndarray, own_loss: float, norms: dict[str, float]) -> Fault:
        """The exchange spreads a NaN to every rank, so prefer the account of one whose own loss was bad."""
        own = trace_non_finite(self.learner, items, self.state.step, own_loss, norms)
        return min(self.learner.group.gather(own), key=lambda fault: (fault.phase != "forward", not fault.diagnosis))

    def validate(self) -> tuple[Snapshot, Evaluation, Snapshot]:
        """What was scored, its scores, and what validation left of it, from which training goes on.

        It scores the module as it comes back from its snapshot, since that is all that a user can get.
        """
        learner, objective, metric, step = self.learner, self.learner.objective, self.attempt.metric, self.state.step
        learner.worker.position.mark("validation", step)
        learner.layers.clear_gradients()  # which makes room for a second copy of the weights
        scored = latest = learner.snapshot()
        source = scored if objective.runs_user_code else Snapshot.shared(learner.module)
        scorer = Learner(self.attempt, learner.worker, objective, learner.group, source)
        if objective.runs_user_code:
            check_restored(learner, scorer, scored, step)
        untouched = scorer.attributes.changed() if scorer.attributes else {}
        val = objective.evaluate(scorer.module, scorer.scoring("val", step))
        assert val
        if not math.isfinite(metric.of(val.scores)):
            origin = traced(scorer, lambda: objective.evaluate(scorer.module, scorer.scoring("val", step))).origin()
            raise Fault("non_finite", f"The validation {metric.name} is not finite.", origin=origin)
        if objective.runs_user_code:  # it may count its epochs there
            after = scorer.snapshot()
            by_validation = changed_between(untouched, after.attributes)  # a rank keeps the rest of its own
            Snapshot(after.weights, by_validation).load_into(learner.module, learner.device)
            latest = Snapshot(after.weights, scored.attributes | by_validation)
        learner.worker.layers = learner.layers
        return scored, val, latest

    def reason_to_stop(self) -> EndedBy | None:
        state, settings = self.state, self.learner.settings
        if state.step >= self.schedule.steps or state.epoch == self.attempt.last_epoch:
            return "epochs"
        whole = state.step == state.epoch * self.schedule.epoch_steps
        if whole and state.epochs_without_gain >= (settings.patience or math.inf):
            return "early_stopping"
        return "time_limit" if self.out_of_time else None
