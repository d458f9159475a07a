"""Runs the modules of one step again, on copies: the audit, and triage's experiments on a step that has failed."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from sweeps.trainers import devices
from sweeps.trainers.attempt import Attempt, IsolationTarget
from sweeps.trainers.diagnostics.comparison import Gradients, Pass, confirmed, without_dropout
from sweeps.trainers.diagnostics.failure import Fault
from sweeps.trainers.diagnostics.layers import Layers
from sweeps.trainers.diagnostics.mismatch import mismatches
from sweeps.trainers.diagnostics.origin import Origin
from sweeps.trainers.diagnostics.tape import Draws
from sweeps.trainers.diagnostics.trace import Trace
from sweeps.trainers.isolation.calls import Call
from sweeps.trainers.isolation.search import Search
from sweeps.trainers.isolation.verify import Verifier
from sweeps.trainers.reports import Alert, Failure
from sweeps.trainers.scripts.channel import Evidence
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.torch_settings import in_ieee
from sweeps.trainers.worker import Worker

ISOLATING = 90  # seconds


def audit(call: Call, device: torch.device) -> Iterator[Alert]:
    """Raises a `Fault` if a layer's gradient is beyond use on the device alone."""

    def prepare(there: torch.device) -> tuple[nn.Module, Pass]:
        module, run = replace(call, autocast=None).prepare(there)

        def gradients() -> Gradients:
            run()
            return {_joined(call.name, name): one for name, one in Layers(module).gradients().items()}

        return without_dropout(module), gradients

    with in_ieee():
        found = confirmed(prepare(device)[1](), prepare(HOST)[1](), prepare, device)
        yield from mismatches(found, prepare, device, lambda bad: Fault("non_finite", "", "backward", [*bad][-1]))


@dataclass
class Replay:
    failure: Failure
    device: torch.device
    attempt: Attempt
    describe: Callable[[BaseException], Failure]
    worker: Worker

    def evidence(self, calls: list[Call]) -> Evidence:
        """It has outcomes only if a call fails alike on the device, and on the CPU either passes or does the same."""
        if not devices.still_works(self.device):
            return self._isolated(Evidence(self.failure), calls, usable=False)
        if (call := next((call for call in calls if self._alike(self._run(call, self.device))), None)) is None:
            return Evidence(self.failure)
        on_cpu, origin = self._on_cpu(call)
        if on_cpu and origin:
            self.failure = replace(
                self.failure, diagnosis=origin.diagnosis, where=self.failure.where or origin.site.where
            )
        if on_cpu and (not self._alike(on_cpu) or (origin and not origin.computed)):
            return Evidence(self.failure)  # the copy may be to blame, or whatever gave it a NaN
        in_a_module = "backward" if self.failure.phase in ("optimizer", "data") else self.failure.phase
        outcomes = {"replay": on_cpu and self.failure, "repeat": replace(self.failure, phase=in_a_module)}
        if on_cpu:
            return Evidence(self.failure, outcomes)
        with devices.arithmetic(cudnn_off=True):
            outcomes["cudnn_off"] = self._run(call, self.device)
        with devices.arithmetic(ieee=True):
            outcomes["full_precision"] = self._run(replace(call, autocast=None), self.device)
        return self._isolated(Evidence(self.failure, outcomes), [call], devices.still_works(self.device))

    def _alike(self, again: Failure | None) -> bool:
        if again is None or again.cause != self.failure.cause:
            return False
        return again.cause != "exception" or again.signature == self.failure.signature

    def _run(self, call: Call, device: torch.device) -> Failure | None:
        self.worker.position.renew()
        try:
            if self.failure.cause == "audit":
                list(audit(call, device))
            elif not all(one.isfinite().all() for one in call.prepare(device)[1]().values()):
                return self.failure if self.failure.cause == "non_finite" else None
        except Exception as error:
            return replace(self.describe(error), step=self.failure.step, phase=self.failure.phase)
        return None

    def _on_cpu(self, call: Call) -> tuple[Failure | None, Origin | None]:
        """With the random numbers that the device drew."""
        if self.failure.cause == "audit":  # which has run both sides
            return None, None
        with Draws() as drawn:
            self._run(call, self.device)
        with (
            devices.arithmetic(ieee=True),
            Draws(drawn),
            Trace(partial(self.worker.is_users, attempt=self.attempt)) as trace,
        ):
            return self._run(call, HOST), trace.origin()

    def _isolated(self, evidence: Evidence, calls: list[Call], usable: bool) -> Evidence:
        verifier = Verifier(time.monotonic() + ISOLATING)
        for call in reversed(calls):
            search = Search(
                IsolationTarget(self.failure, fatal=not usable),
                self.device,
                list(map(Path, self.attempt.setup)),
                verifier,
                usable,
                self.worker.position.renew,
            )
            with in_ieee() if self.failure.cause == "audit" else contextlib.nullcontext():
                found, reproduction = search.run(call.prepare)
            if found.module is not None:
                found = replace(found, module=_joined(call.name, found.module))
                return replace(evidence, isolated=found, reproduction=reproduction)
        return evidence


def _joined(*names: str) -> str:
    return ".".join(filter(None, names))
