"""Carries out triage's attempts on one batch, in this process."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sweeps.checking.dependence import without_gradient
from sweeps.checking.one_batch import Misuse, OneBatch
from sweeps.policy.errors import kind_of
from sweeps.trainers import batches, devices
from sweeps.trainers.attempt import Attempt, Changes, IsolationTarget
from sweeps.trainers.config import Config
from sweeps.trainers.diagnostics.adjoints import lost_by_adjoints, warn_of_lost
from sweeps.trainers.diagnostics.audit import audit
from sweeps.trainers.diagnostics.failure import Fault, describe, is_out_of_memory
from sweeps.trainers.diagnostics.growth import SURE_AT
from sweeps.trainers.diagnostics.non_finite import trace_non_finite
from sweeps.trainers.diagnostics.tape import Draws
from sweeps.trainers.diagnostics.transfers import TransferWatch, warn_of
from sweeps.trainers.group import Group
from sweeps.trainers.isolation.search import Search
from sweeps.trainers.isolation.verify import Verifier
from sweeps.trainers.learner import Learner
from sweeps.trainers.objective import Losses
from sweeps.trainers.reports import Failure, Isolated, Passed, Report, Reproduction, StepLog, Transfers
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.state.snapshot import Snapshot
from sweeps.trainers.torch_settings import in_ieee
from sweeps.trainers.user_code.local_imports import is_library
from sweeps.trainers.worker import CallersWorker

STEP = 1
Work = Callable[[Learner], Iterable[Report]]


class Passes:
    def __init__(self, objective: OneBatch, device: torch.device, deadline: float) -> None:
        self.objective, self.device, self.deadline = objective, device, deadline
        self.items = np.arange(objective.items)
        self.worker = CallersWorker(group=Group(device_index=device.index))
        self.worker.shapes = partial(batches.shapes, objective.batch.values)
        objective.on_load = self._label
        config = Config({"train": {"epochs": 1, "batch_size": objective.items}})
        self.attempt = Attempt("train", config, setup=_files_behind(device))

    def run(
        self, device: torch.device, changes: Changes, earlier: Draws | None = None, traced: bool = True
    ) -> list[Report]:
        """It ends with `Passed` or a `Failure`. With `earlier`, it takes those random numbers in place of its own."""

        def draws() -> Draws | None:
            return Draws(earlier) if earlier else None

        *reports, last = self._reported(device, changes, partial(self._examine, draws()))
        if traced and isinstance(last, Failure) and kind_of(last) == "numerical" and last.cause != "audit":
            with self.worker.tracing(self.attempt):  # on a fresh copy, since the failure may have spoilt a kept state
                again = self._reported(device, changes, partial(self._train, draws()))[-1]
            self.worker.trace = None
            last = again if isinstance(again, Failure) and again.cause == last.cause else last
        self.worker.free_weights()
        return [*reports, last]

    def recorded(self, device: torch.device, changes: Changes) -> tuple[Draws, Failure | None]:
        """The random numbers that `run` draws there, and how that ends."""
        last = self._reported(device, changes, partial(self._train, drawn := Draws()))[-1]
        self.worker.free_weights()
        return drawn, last if isinstance(last, Failure) else None

    def _label(self, batch: object, items: list[int]) -> None:
        if self.worker.trace:
            self.worker.trace.take_batch(batch, items, None)

    def _reported(self, device: torch.device, changes: Changes, work: Work) -> list[Report]:
        reports: list[Report] = []
        self.worker.position.mark("setup", STEP)
        try:
            with devices.arithmetic(changes.cudnn_off, changes.full_precision):
                reports.extend(work(self._learner(device, changes)))
        except Misuse:
            raise
        except Exception as error:
            return [*reports, describe(error, self.attempt, self.worker, StepLog())]
        finally:
            self.worker.layers = self.worker.growth = None
        return [*reports, Passed()]

    def _train(self, draws: Draws | None, learner: Learner) -> list[Report]:
        """Two passes on either side, since a kept state first shows in the second."""
        watch = TransferWatch(self.worker, self.attempt)
        with draws or contextlib.nullcontext():
            with lost_by_adjoints() as lost:
                losses = learner.passes(self.items, STEP, scale=None)
            self._check_finite(learner, losses)
            with watch:  # not the first, in which a model may fill its caches
                losses = learner.passes(self.items, STEP, scale=None)
            self._check_finite(learner, losses)
        return [Transfers(STEP, watch.sites()), *warn_of(watch.sites()), *warn_of_lost(lost, learner.layers)]

    def _check_finite(self, learner: Learner, losses: Losses) -> None:
        values, norms = learner.layers.norms_with(losses)
        if not math.isfinite(values["loss"] + math.hypot(*norms.values())):
            if not self.worker.trace:
                raise Fault("non_finite", "The loss or a gradient is not finite.")
            raise trace_non_finite(learner, self.items, STEP, values["loss"], norms)

    def _examine(self, draws: Draws | None, learner: Learner) -> Iterator[Report]:
        copies = learner.copies(full_precision=True)
        yield from self._train(draws, learner)
        if learner.device == self.device:
            untrained = learner.layers.named(lambda weight: weight.requires_grad and weight.grad is None)
            yield from self._growth(learner)
            yield from without_gradient(partial(copies, self.device), untrained, self.items)
        if learner.device.type != "cpu":
            yield from audit(copies, self.items, learner.device)

    def _growth(self, learner: Learner) -> Iterator[Report]:
        """More passes, while the device's memory grows. The CPU ran none of them, so most errors do not count."""
        for step in range(1, 2 * SURE_AT):
            yield from self.worker.after_step(step, learner.device, self.attempt)
            if (
                not (growth := self.worker.growth)
                or growth.warned
                or not growth.capacity
                or (step > 1 and not growth.grows)
            ):
                return
            try:
                learner.passes(self.items, STEP, scale=None)
            except Exception as error:
                if is_out_of_memory(error) or not devices.still_works(learner.device):
                    raise
                return

    def isolate(self, target: IsolationTarget, device: torch.device) -> tuple[Isolated, Reproduction]:
        usable = devices.still_works(device)
        audited = not target.failure or target.failure.cause == "audit"
        verifier = Verifier(self.deadline, prefers_this_process=True)
        search = Search(
            replace(target, fatal=not usable), device, list(map(Path, self.attempt.setup)), verifier, usable
        )
        with devices.arithmetic(), in_ieee() if audited else contextlib.nullcontext():
            return search.run(self._step)

    def _step(self, device: torch.device) -> tuple[torch.nn.Module, Callable[[], object]]:
        learner = self._learner(device, Changes())
        return self.objective.body(learner.module), partial(learner.passes, self.items, STEP, scale=None)

    def _learner(self, device: torch.device, changes: Changes) -> Learner:
        attempt = replace(self.attempt, device=device.type, changes=changes)
        return Learner(attempt, self.worker, self.objective, self.worker.group, Snapshot())


def _files_behind(device: torch.device) -> tuple[str, ...]:
    """That which registered the device, unless it is torch's own."""
    backend = torch.get_device_module(device) if device != HOST else torch
    parts = [backend, *vars(type(backend)).values()]
    files = (inspect.getsourcefile(one) for one in parts if inspect.isfunction(one) or inspect.ismodule(one))
    return tuple({file for file in files if file and not is_library(file)})
