"""The program of every kind that our own loop trains: each kind of attempt, from its start to its last report."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

from sweeps.trainers import acceleration, devices, torch_settings
from sweeps.trainers.attempt import Attempt, IsolationTarget
from sweeps.trainers.diagnostics.audit import ROWS, audit_trial
from sweeps.trainers.diagnostics.failure import Fault
from sweeps.trainers.diagnostics.recorder import Recorder
from sweeps.trainers.diagnostics.splitting import check_comparable_across_batch_sizes
from sweeps.trainers.diagnostics.tape import Draws
from sweeps.trainers.diagnostics.verification import verify_score
from sweeps.trainers.isolation.search import Search, Step
from sweeps.trainers.isolation.verify import Verifier
from sweeps.trainers.learner import Learner
from sweeps.trainers.loop import Training
from sweeps.trainers.objective import Objective
from sweeps.trainers.reports import Began, Message, Messages, Passed, Tested
from sweeps.trainers.state.checkpoint import TrainingState
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.torch_settings import in_ieee
from sweeps.trainers.worker import Worker


def train(
    make: Callable[[Attempt, Worker], Objective], attempt: Attempt, worker: Worker, recorder: Recorder
) -> Messages:
    mixed = attempt.config["train"].get("precision", "float32") != "float32" and not attempt.changes.full_precision
    # oneDNN's LSTM raises under autocast.
    with torch_settings.applied({"mkldnn.enabled": False} if mixed and attempt.device == "cpu" else {}):
        yield from _carry_out(make(attempt, worker), attempt, worker, recorder)


def _carry_out(objective: Objective, attempt: Attempt, worker: Worker, recorder: Recorder) -> Messages:
    state = TrainingState.load(attempt.checkpoint) if attempt.checkpoint else None
    snapshot = None if state is None else state.best if attempt.kind == "test" else state.latest
    learner = Learner(attempt, worker, objective, worker.group, snapshot)
    training = None if attempt.kind == "test" else Training(learner, recorder, state)
    yield from objective.news_of_data()
    places, contests = worker.group.gather(worker.group.place), acceleration.candidates(learner)
    environment, optimizers = devices.environment(learner.device.type), training.update.own_settings if training else {}
    yield Began(environment, places, learner.layers.size, objective.engine, list(contests), optimizers)
    if attempt.kind == "preflight":
        if attempt.sweeps_batch_size:
            check_comparable_across_batch_sizes(learner)
        yield Passed()
        return
    kernels = yield from acceleration.choose(learner, contests)
    if not training:
        assert state
        step = min(state.step, state.best_epoch * learner.schedule.epoch_steps)
        if attempt.verification:
            yield verify_score(learner, state.best, step, attempt.verification)
        yield Tested(objective.evaluate(learner.module, learner.scoring("test", step)))
        return
    training.start(graphed="cuda_graphs" in kernels)
    if attempt.target:
        yield from _isolate(training, attempt.target)
        return
    if attempt.change == "same_draws":
        yield _with_the_same_draws(training)
        return
    # A replay runs the audit too: it may have been what failed, and the user's code may have counted its passes.
    replays_audit = attempt.until is not None and (attempt.until.step == 0 or objective.runs_user_code)
    if attempt.audit and not state and (learner.device.type != "cpu" or replays_audit):
        with training.tracing(attempt.until is not None and attempt.until.step == 0):
            yield from audit_trial(learner)
    worker.position.mark("setup", 0)
    if attempt.until:
        yield training.retrace()
    else:
        yield from training.epochs()


def _failing_step(training: Training) -> Step:
    """Go up to it. Its run says whether all was finite."""
    trial, until = training.learner, training.attempt.until
    assert until
    training.advance(until.step if until.validation else until.step - 1)
    items = trial.schedule.batch(until.step) if until.step else trial.schedule.batch(1)[:ROWS]

    copies = trial.copies(full_precision=not until.step)

    def run(learner: Learner) -> bool:
        if until.validation:
            val = learner.objective.evaluate(learner.module.eval(), learner.scoring("val", until.step))
            return not val or math.isfinite(learner.attempt.metric.of(val.scores))
        losses, norms = learner.layers.norms_with(learner.passes(items, until.step, scale=None))
        return math.isfinite(losses["loss"] + math.hypot(*norms.values()))

    def step(device: torch.device) -> tuple[nn.Module, Callable[[], bool]]:
        learner = copies(device)
        return learner.objective.body(learner.module), partial(run, learner)

    return step


def _with_the_same_draws(training: Training) -> Passed:
    """Raises the CPU's failure, if it has one from the device's weights and random numbers."""
    step, worker, drawn, passed = _failing_step(training), training.learner.worker, Draws(), False
    (_, on_cpu), (_, on_device) = step(HOST), step(training.learner.device)
    with contextlib.suppress(Exception), drawn:
        passed = bool(on_device())
    if passed:
        raise Fault("no_replay", "it drew other random numbers, and the step did not fail alone to record the device's")
    with in_ieee(), Draws(drawn), worker.tracing(training.attempt) as trace:
        passed = bool(on_cpu())
    if not passed:
        raise Fault("non_finite", "The same step is not finite.", origin=trace.origin(trace.losses))
    return Passed()


def _isolate(training: Training, target: IsolationTarget) -> Iterator[Message]:
    step, attempt, worker = _failing_step(training), training.attempt, training.learner.worker
    assert attempt.until
    number = attempt.until.step
    setup, verifier = [worker.code / file for file in attempt.setup], Verifier(training.deadline)
    search = Search(
        target, training.learner.device, setup, verifier, renew=lambda: worker.position.mark("setup", number)
    )
    with contextlib.nullcontext() if number else in_ieee():  # as in the audit
        found, reproduction = search.run(step)
    yield from (reproduction, found)
