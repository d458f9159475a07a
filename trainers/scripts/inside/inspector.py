"""Looks at a script's gradients after its backward passes, and into its failure while the process is still there."""

import atexit
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sweeps.trainers import devices
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.batches import shapes
from sweeps.trainers.diagnostics.failure import Fault, describe, is_out_of_memory
from sweeps.trainers.diagnostics.layers import Layers
from sweeps.trainers.isolation.calls import Call
from sweeps.trainers.reports import Alert, Diagnosis, Failure, Measured, StepLog
from sweeps.trainers.scripts.channel import VARIABLE, Evidence, Norms
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.patching import wrap
from sweeps.trainers.scripts.inside.replay import Replay, audit
from sweeps.trainers.scripts.inside.roots import Roots
from sweeps.trainers.seeding import as_in_training
from sweeps.trainers.state.holdings import saved_bytes
from sweeps.trainers.worker import CallersWorker

FIRST_STEPS = 20  # each of which is looked at
BUDGET = 0.01  # of an accelerator's time, for looking at steps that are not logged
MAX_SUSPECTS = 5  # steps that are copied for not being finite, though the script then passes over them


class _ScriptsWorker(CallersWorker):
    def is_users(self, file: str, attempt: Attempt) -> bool:
        """Beside the sweep's copy of a setup file lies only what that imports."""
        beside = any(Path(file).is_relative_to(Path(setup).parent) for setup in attempt.setup)
        return not beside and super().is_users(file, attempt)


class Inspector:
    saved_bytes: int | None = None

    def __init__(self, link: Link, device: torch.device, roots: Roots) -> None:
        self.link, self.attempt, self.device, self.roots = link, link.attempt, device, roots
        self.worker = _ScriptsWorker(position=link.position)
        self.on_host = device.type == "cpu"  # whether its model is
        self.scaler: Any = None
        self.suspect: tuple[Failure, list[Call], Layers] | None = None
        self.suspects, self.due, self.step = 0, 0.0, 0
        self.random_state: Callable[[], object] = lambda: None
        self.beforehand: list[Call] = []  # copied while the device still works

    def install(self) -> None:
        self.link.explain, self.link.before_score = self.explain, self.settle
        wrap(torch.amp.GradScaler, "scale", self._scale)
        atexit.register(self.settle)

    def _scale(self, scale: Any, scaler: Any, outputs: Any) -> Any:
        self.scaler = scaler if scaler.is_enabled() else None
        return scale(scaler, outputs)

    def looks_closely(self, step: int) -> bool:
        return step <= FIRST_STEPS or self.link.orders.last_step is not None

    def before_call(self, step: int) -> None:
        """On an accelerator."""
        if step != self.step and not (self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
            self.step, self.random_state = step, _random_state(self.device)
        if self.attempt.target and self.attempt.until and step >= self.attempt.until.step:
            self.beforehand = self._copies(step) or self.beforehand

    def before_backward(self, step: int, outputs: list[Tensor]) -> None:
        self.settle()
        if step == 1 and (layers := self.roots.layers(step)):
            self.saved_bytes = saved_bytes(outputs, layers.weights)

    def after_backward(self, step: int, loss: Any) -> None:
        logged = step <= FIRST_STEPS or step % self.attempt.log_every == 0
        affordable = not self.on_host and time.perf_counter() > self.due
        if (logged or affordable or self.looks_closely(step)) and (layers := self.roots.layers(step)):
            self._look(step, layers, loss, logged)
        for alert in () if self.on_host else self.worker.after_step(step, self.device, self.attempt):
            self.link.send(alert)
        if step == 1:
            self._after_first(self.roots.layers(step))
        if (last := self.link.orders.last_step) and step >= last + bool(self.suspect):
            self.link.stop()

    def _after_first(self, layers: Layers | None) -> None:
        kind = self.device.type
        if not self.link.rank:
            self.link.send(Measured(devices.environment(kind), layers.size if layers else 0))
        self.on_host = self.on_host or bool(layers and all(weight.is_cpu for weight in layers.weights))
        if self.on_host and kind != "cpu":
            message = f"The script trains on the CPU, and leaves {kind} unused. Does it need a flag for that?"
            self.link.send(Alert("device_unused", message))
        elif self.attempt.audit and not (self.on_host or self.suspect):
            self._audit()

    def _look(self, step: int, layers: Layers, loss: Any, logged: bool) -> None:
        if self.device.type != "cpu":
            torch.get_device_module(self.device).synchronize()
        began, self.worker.layers = time.perf_counter(), layers
        with torch.no_grad():
            losses, norms = layers.norms_with({"loss": loss.sum()} if isinstance(loss, Tensor) else {})
        self.due = began + (time.perf_counter() - began) / BUDGET
        if bad := [layer for layer, norm in norms.items() if not math.isfinite(norm)]:
            self._suspect(step, layers, bad, loss, losses.get("loss", 0.0))
        elif logged and not self.link.rank:
            scale = self.scaler.get_scale() if self.scaler else 1.0
            self.link.send(Norms(step, {layer: norm / scale for layer, norm in norms.items()}, self.saved_bytes))

    def _suspect(self, step: int, layers: Layers, bad: list[str], loss: Any, value: float) -> None:
        """It is no failure yet: a scaler, or the script itself, may leave that step out."""
        if not _finite(layers):
            message = f"The weights are no longer finite at step {step}."
            fault = Fault("non_finite", message, origin=self.worker.origin(layers.weights))
            self.link.stop(Evidence(self._described(fault)))
        if self.scaler:
            return
        origin = self.worker.origin([loss, *(weight.grad for weight in layers.weights)])
        message = f"The gradient is not finite at step {step}, first in {bad[-1]}."
        fault = Fault("non_finite", message, layer=bad[-1], origin=origin)
        if not math.isfinite(value):
            fault = Fault("non_finite", f"The loss is {value} at step {step}.", "forward", origin=origin)
        self.suspects += 1
        self.suspect = self._described(fault), self._copies(step) if self.suspects <= MAX_SUSPECTS else [], layers

    def settle(self) -> None:
        """A step that was not finite is a failure once it has reached the weights."""
        if self.suspect and not self.link.muted:
            (failure, calls, layers), self.suspect = self.suspect, None
            if not _finite(layers):
                self.link.send(Evidence(failure))
                self.link.stop(self._evidence(failure, calls))

    def _audit(self) -> None:
        calls = self._copies(1)
        try:
            with self._apart():
                for call in (call for call in calls if call.backward and any(map(_trains, call.module.parameters()))):
                    for alert in audit(call, self.device):
                        self.link.send(alert)
        except Fault as fault:
            self.link.stop(self._evidence(replace(self._described(fault), step=0), calls))
        except Exception as error:  # a model may be written for its device alone
            self.link.send(Alert("no_audit", f"The gradients were not audited, because a copy raises {error!r:.300}."))
        if not calls:
            self.link.send(
                Alert("no_audit", "The gradients were not audited: no module was called that can be copied.")
            )

    def explain(self, error: BaseException) -> None:
        """The failure goes out first, since looking into it may end the process."""
        with contextlib.suppress(RuntimeError):  # the device may be past answering
            self.settle()
        step = self.link.position.read().step
        self.worker.layers = self.roots.layers(step) or self.worker.layers
        if latest := self.roots.since(step)[-1:]:
            self.worker.shapes = lambda: shapes(latest[0].inputs[0]) if latest[0].inputs else {}
        failure, full = self._described(error), is_out_of_memory(error)
        if full and not failure.diagnosis and any(root.validates_with_gradients for root in latest):
            sentence = "The model is in eval mode with gradients on, so each call builds a graph that is never freed."
            failure = replace(failure, diagnosis=Diagnosis("graphs", sentence))
        self.link.send(Evidence(failure))
        if not (failure.is_echo or full):
            self.link.send(self._evidence(failure, self._copies(step) or self.beforehand))

    def _described(self, error: BaseException) -> Failure:
        failure = describe(error, self.attempt, self.worker, StepLog())
        loading = failure.phase == "optimizer" and "torch/utils/data/" in failure.traceback
        text = self.link.as_the_user_has_it(failure.traceback)
        return replace(failure, traceback=text, phase="data" if loading else failure.phase)

    def _copies(self, step: int) -> list[Call]:
        """None of a model that cannot be copied, or from a device that no longer answers."""
        with contextlib.suppress(Exception), self._apart():
            return [] if self.on_host else self.roots.calls(step, self.random_state)
        return []

    def _evidence(self, failure: Failure, calls: list[Call]) -> Evidence:
        if calls and (self.attempt.target or not self.attempt.until):
            with contextlib.suppress(Exception), self._apart():
                return Replay(failure, self.device, self.attempt, self._described, self.worker).evidence(calls)
        return Evidence(failure)

    @contextlib.contextmanager
    def _apart(self) -> Iterator[None]:
        """What runs within leaves no trace on the script's run, and the processes that it starts are not watched."""
        folder, self.link.muted = os.environ.pop(VARIABLE, ""), True
        try:
            with (
                as_in_training(keeps_random_state=devices.still_works(self.device)),
                torch.autocast(self.device.type, enabled=False),
            ):
                yield
        finally:
            os.environ[VARIABLE], self.link.muted = folder, False


def _random_state(device: torch.device) -> Callable[[], None]:
    """A function that puts it back."""
    own = torch.get_device_module(device)
    host, there = torch.get_rng_state(), own.get_rng_state(device)

    def restore() -> None:
        torch.set_rng_state(host)
        own.set_rng_state(there, device)

    return restore


def _trains(weight: Tensor) -> bool:
    return weight.requires_grad


@torch.no_grad()
def _finite(layers: Layers) -> bool:
    return all(weight.isfinite().all() for weight in layers.weights if weight.requires_grad)
