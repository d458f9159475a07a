"""From an exception to the record that triage works from."""

import time
import traceback
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from sweeps.trainers.attempt import Attempt
from sweeps.trainers.devices import UnusableDevice
from sweeps.trainers.diagnostics.origin import Origin
from sweeps.trainers.refusal import DataChanged
from sweeps.trainers.reports import MAX_MESSAGE, MAX_TRACEBACK, Cause, Diagnosis, Failure, Phase, StepLog
from sweeps.trainers.worker import Worker


class Fault(Exception):
    """A failure that our own checks found. What it leaves out is taken from where the attempt has got to."""

    def __init__(
        self,
        cause: Cause,
        message: str,
        phase: Phase | None = None,
        layer: str | None = None,
        rank: int | None = None,
        origin: Origin | None = None,
    ) -> None:
        super().__init__(cause, message)
        self.cause, self.message, self.phase, self.layer, self.rank = cause, message, phase, layer, rank
        self.diagnosis = origin.diagnosis if origin else None
        self.where = origin.site.where if origin else None

    def __str__(self) -> str:
        return self.message


def describe(error: BaseException, attempt: Attempt, worker: Worker, log: StepLog) -> Failure:
    mark, shapes = worker.position.read(), worker.shapes()
    failure = Failure("exception", "", phase=mark.phase, step=mark.step, shapes=shapes, log=log)
    failure = replace(failure, rank=worker.group.rank, at=time.time())
    if isinstance(error, Fault):
        failure = replace(failure, cause=error.cause, message=error.message, layer=error.layer)
        failure = replace(failure, diagnosis=error.diagnosis, where=error.where)
        return replace(
            failure, phase=error.phase or mark.phase, rank=failure.rank if error.rank is None else error.rank
        )
    if isinstance(error, UnusableDevice | DataChanged):
        return replace(failure, cause="install" if isinstance(error, UnusableDevice) else "data", message=str(error))

    layer = where = None
    modules = worker.layers.modules if worker.layers else {}
    for frame, line in traceback.walk_tb(error.__traceback__):
        if worker.is_users(frame.f_code.co_filename, attempt):
            where = f"{Path(frame.f_code.co_filename).name}:{line}"
        owner, arguments = frame.f_locals.get("self"), frame.f_locals.get("args")
        if isinstance(owner, nn.Module) and modules.get(owner, "model") != "model":
            layer = modules[owner]
            if isinstance(arguments, tuple) and arguments and isinstance(arguments[0], Tensor):
                shapes["layer input"] = list(arguments[0].shape)
    if layer is None and worker.layers and mark.phase == "backward":
        layer = worker.layers.last_unreached()
    text = "".join(traceback.format_exception(error))
    return replace(
        failure,
        exception=type(error).__name__,
        message=str(error).strip()[:MAX_MESSAGE],
        traceback=(text.replace(f'"{worker.code}/', '"code/') if worker.code.is_absolute() else text)[-MAX_TRACEBACK:],
        layer=layer,
        where=where,
        diagnosis=_diagnosis(error, worker),
    )


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def _diagnosis(error: BaseException, worker: Worker) -> Diagnosis | None:
    if is_out_of_memory(error):
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        return worker.growth.as_cause(frames[::-1]) if worker.growth else None
    origin = worker.origin()
    return origin.diagnosis if origin and not origin.constant else None
