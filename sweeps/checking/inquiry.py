"""Puts one batch through the rules of a sweep's triage, as a trial that no journal keeps."""

import time
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from sweeps.checking.one_batch import Loss, OneBatch
from sweeps.checking.passes import STEP, Passes
from sweeps.checking.result import CheckResult, Findings, summarised
from sweeps.checking.sides import both_sides
from sweeps.checking.unrecorded import ID, Unrecorded
from sweeps.errors import InputError
from sweeps.policy import triage
from sweeps.policy.experiments import changes
from sweeps.record.events import AttemptStarted, Concluded, Judged
from sweeps.trainers import devices
from sweeps.trainers.attempt import IsolationTarget, Until
from sweeps.trainers.reports import Failure, Report
from sweeps.trainers.seeding import as_in_training
from sweeps.trainers.state.moving import HOST


def check(
    model: nn.Module, batch: Any, loss: Loss, device: str | torch.device | None = None, *, time_limit: float = 300
) -> CheckResult:
    """Triage one forward and backward pass: is it the device or the code, and which module is it?

    `loss(model, batch)` gets a copy of each, first on the CPU and then on `device`, which defaults to the machine's
    accelerator. The model, its gradients, torch's flags and the random state are left as they were. The search for
    the smallest module stops `time_limit` seconds after the call.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError(
            f"{type(model).__name__} has no parameter that takes a gradient, so there is no backward pass."
        )
    if not callable(loss):
        raise InputError("loss must be a function, such as lambda model, batch: model(batch).mean().")
    there = _device(device, model)
    with as_in_training():
        objective = OneBatch(model, batch, loss)
        with objective.sparing_the_originals():
            return summarised(_Inquiry(Passes(objective, there, time.monotonic() + time_limit)).findings())


def _device(named: str | torch.device | None, model: nn.Module) -> torch.device:
    own = next((weight.device for weight in model.parameters() if not weight.is_cpu), None)
    wanted = named or own or devices.accelerator().kind or "cpu"
    try:
        device = torch.device(wanted)
        devices.wait_for(device)
    except Exception as error:  # torch has several kinds for a device that it lacks
        raise InputError(
            f'{devices.accelerator().torch} cannot use the device "{wanted}": {str(error).partition(chr(10))[0]}\n'
            "If an earlier error has spoilt its context, start Python again and call check first."
        ) from None
    return HOST if device.type == "cpu" else torch.empty(0, device=device).device


class _Inquiry(Unrecorded):
    def __init__(self, passes: Passes) -> None:
        super().__init__(passes.attempt.config)
        self.passes, self.device = passes, passes.device
        self.found = Findings(
            self.trial, self.device.type, "one pass", 'To get it, call write("some folder") on this result.'
        )
        self.on_cpu: list[Report] = []

    def findings(self) -> Findings:
        self.on_cpu, on_device = both_sides(self.passes)
        self.record(AttemptStarted(ID, "train", self.device.type), *on_device)
        self.found.fails_on_cpu = isinstance(self.on_cpu[-1], Failure)
        if self.trial.failed:
            self._triage()
        elif any(alert.kind == "gradient_mismatch" for alert in self.trial.warnings):
            self._isolate(IsolationTarget(None), self.device)
        return self.found

    def _triage(self) -> None:
        for plan in self.attempts_of_triage():
            if plan.kind == "experiment" and self._is_spoilt():
                self._end_without_device()
            else:
                self._attempt(plan)
        on_cpu = self.on_cpu[-1]
        if not isinstance(on_cpu, Failure) or self.trial.failed[0].verdict == "inconclusive":
            return
        if on_cpu.cause != "exception" or not on_cpu.diagnosis:  # or the module was only handed a NaN
            self._isolate(IsolationTarget(on_cpu), HOST)

    def _is_spoilt(self) -> bool:
        fatal = any(
            one.failure and triage.is_fatal(one.failure) for one in self.trial.attempts if one.plan.device != "cpu"
        )
        return fatal or not devices.still_works(self.device)

    def _end_without_device(self) -> None:
        failed, on_cpu = self.trial.failed[0], self.on_cpu[-1]
        assert failed.failure
        done = {attempt.plan.change for attempt in self.trial.inquiry(failed)}
        wanted = dict.fromkeys(["repeat", *(str(plan.change) for plan in changes(self.trial))])
        self.found.not_run = [name for name in wanted if name not in done]
        if not failed.verdict:
            found = triage.verdict(failed.failure, on_cpu) if isinstance(on_cpu, Failure) else "accelerator_only"
            self.record(Judged(ID, found))
        self._isolate(IsolationTarget(failed.failure, fits_cpu=not isinstance(on_cpu, Failure)), self.device)
        self.record(Concluded(ID, "failed"))

    def _attempt(self, plan: AttemptStarted) -> None:
        if plan.kind == "isolate":
            self._isolate(triage.isolation_target(self.trial), self.device)
        else:
            self.record(
                plan,
                *(self.on_cpu if plan.device == "cpu" else self.passes.run(self.device, plan.changes, traced=False)),
            )

    def _isolate(self, target: IsolationTarget, device: torch.device) -> None:
        found, reproduction = self.passes.isolate(target, device)
        self.found.isolated, self.found.files = found, reproduction.files
        self.record(replace(self.trial.attempts[0].plan, kind="isolate", until=Until(STEP)), found)
