"""Finds the deepest module that fails when it runs alone, and the smallest inputs on which it does."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from sweeps.trainers import devices
from sweeps.trainers.attempt import IsolationTarget
from sweeps.trainers.diagnostics.comparison import Gradients, confirmed, without_dropout
from sweeps.trainers.isolation.calls import Call, record
from sweeps.trainers.isolation.script import Script, Symptom, scripts
from sweeps.trainers.isolation.verify import Verifier
from sweeps.trainers.reports import Isolated, Reproduction, without_figures
from sweeps.trainers.state.moving import HOST

_SYMPTOMS: dict[str | None, tuple[Symptom, ...]] = {
    "exception": ("raises",),
    "crash": ("dies",),
    "non_finite": ("not_finite",),
    "audit": ("not_finite", "zero", "differs"),
    None: ("differs",),
}
Step = Callable[[torch.device], tuple[nn.Module, Callable[[], object]]]  # a fresh model there, and its failing step
FIRST, LAST, ALL = slice(1), slice(-1, None), slice(None)


@dataclass
class Search:
    target: IsolationTarget
    device: torch.device
    setup: list[Path]  # the files that must run before the device is used
    verifier: Verifier
    usable: bool = True  # whether this process can use the device. If not, each try is a script in another.
    renew: Callable[[], None] = lambda: None  # called between tries, to show that it has not hung

    def __post_init__(self) -> None:
        self.failure = self.target.failure
        self.symptoms = _SYMPTOMS[self.failure.cause if self.failure else None]
        self.usable &= "dies" not in self.symptoms

    def run(self, step: Step) -> tuple[Isolated, Reproduction]:
        """It stops at the verifier's deadline, with what it has by then."""
        for call in self._candidates(step):
            if symptom := self._symptom(call):
                self.symptoms = (symptom,)
                break
        else:
            return Isolated(), Reproduction({})
        script = None
        if self.device.type != "cpu":
            call = self._shrunk(call)
            script = next(filter(self._shows_it, scripts(call, symptom, self.device, self.failure, self.setup)), None)
        files, shapes = script.files if script else {}, [list(tensor.shape) for tensor in call.inputs.tensors]
        kind, holds_data = type(call.module).__name__, bool(script and script.holds_data)
        return Isolated(call.name, kind, shapes, list(files), holds_data, call.where), Reproduction(files)

    def _candidates(self, step: Step) -> list[Call]:
        """A module's parts come before it. The inputs are the device's if possible, and the gradients the CPU's."""
        body = step(HOST)[0]
        if not self.failure or self.failure.cause == "audit":
            without_dropout(body)

        def calls(device: torch.device) -> list[Call]:
            model, run = step(device)
            return record(model, body, device, run)

        asks_device = self.usable and not self.target.fatal and self.device.type != "cpu"
        found = calls(HOST) if self.target.fits_cpu or not asks_device else []
        if asks_device:
            sound = {(call.name, call.turn): call.gradients for call in found}
            found = [replace(c, gradients=sound.get((c.name, c.turn)) or c.gradients) for c in calls(self.device)]
            self.usable = devices.still_works(self.device)
        suspect = f"{self.failure and self.failure.layer}."

        def order(call: Call) -> tuple[bool, int]:
            leaf_of_suspect = suspect.startswith(f"{call.name}.") and not any(call.module.children())
            return not (leaf_of_suspect or f"{call.name}.".startswith(suspect)), -call.name.count(".") - bool(call.name)

        return sorted(found, key=order)

    def _symptom(self, call: Call) -> Symptom | None:
        """The CPU goes first, so that inputs which are simply wrong never reach the device."""
        self.renew()
        if time.monotonic() > self.verifier.deadline:
            return None
        on_host = self.device.type == "cpu"
        try:
            on_cpu = call.prepare(HOST)[1]()
        except Exception as error:
            return self._alike(error) if on_host else None
        if on_host:
            spoils = all(one.isfinite().all() for one in call.inputs.tensors) and not _finite(on_cpu)
            return "not_finite" if spoils and "not_finite" in self.symptoms else None
        if not self.usable:
            return next((one for one in self.symptoms if self._in_a_script(call, one)), None)
        try:
            on_device = call.prepare(self.device)[1]()
            return None if "raises" in self.symptoms else self._wrong_values(call, on_device, on_cpu)
        except Exception as error:
            alike = self._alike(error)
            self.usable = not (alike and self.target.fatal) and devices.still_works(self.device)
            return alike

    def _alike(self, error: Exception) -> Symptom | None:
        said = without_figures(f"{type(error).__name__}: {str(error).strip()}")
        return "raises" if self.failure and said.startswith(self.failure.signature) else None

    def _wrong_values(self, call: Call, on_device: Gradients, on_cpu: Gradients) -> Symptom | None:
        found = confirmed(on_device, on_cpu, call.prepare, self.device)
        seen = {"not_finite": found.not_finite, "zero": found.zero, "differs": list(found.errors)}
        return next((symptom for symptom in self.symptoms if seen.get(symptom)), None)

    def _in_a_script(self, call: Call, symptom: Symptom) -> bool:
        script = next(scripts(call, symptom, self.device, self.failure, self.setup, faithful=True), None)
        return script is not None and self._shows_it(script)

    def _shows_it(self, script: Script) -> bool:
        self.renew()
        return self.verifier.fails_alike(script, self.usable)

    def _shrunk(self, call: Call) -> Call:
        """Nothing says which axis is the batch or the sequence, so all are tried: the others make the CPU raise."""
        for size in dict.fromkeys(size for tensor in call.inputs.tensors for size in tensor.shape if size > 1):
            tried = []
            for which in (FIRST, LAST, ALL):
                if any(axis := call.inputs.axis(size, which)) and axis not in tried:
                    tried.append(axis)
                    whole = call
                    rows = fewest_failing(size, lambda rows: bool(self._symptom(whole.cut(size, which, rows))))  # noqa: B023
                    call = whole.cut(size, which, rows)
        return call


def fewest_failing(size: int, fails: Callable[[slice], bool]) -> slice:
    """A run of rows that still fails, but not without its first row or its last. All `size` of them do fail."""
    start, stop = 0, size
    if fails(slice(0, 1)):
        return slice(0, 1)
    drop = size // 2
    while drop:
        if fails(slice(start, stop - drop)):
            stop -= drop
        elif fails(slice(start + drop, stop)):
            start += drop
        else:
            drop //= 2
        drop = min(drop, (stop - start) // 2)
    return slice(start, stop)


def _finite(gradients: Gradients) -> bool:
    return math.isfinite(sum(one.norm().item() for one in gradients.values()))
