"""`sweeps check`: one script through the rules of a sweep's triage, as a trial that no journal keeps."""

import contextlib
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweeps.checking.result import CheckResult, Findings, summarised
from sweeps.checking.unrecorded import ID, Unrecorded
from sweeps.cluster.runner import Code, environment
from sweeps.errors import InputError
from sweeps.policy import triage
from sweeps.record.events import AttemptStarted
from sweeps.record.inputs import gather_code
from sweeps.run.attempts import build_attempt, device_named, variables_for
from sweeps.scripts.block import check_runnable
from sweeps.scripts.spec import ScriptSpec
from sweeps.spec.load import validate
from sweeps.trainers import devices, reports
from sweeps.trainers.group import Group
from sweeps.trainers.run import run
from sweeps.trainers.scripts.program import run_script
from sweeps.trainers.settings import Metric
from sweeps.trainers.user_code.loading import load_file
from sweeps.trainers.worker import Worker


def check_script(file: Path, args: list[str], device: str | None, setup: list[Path], steps: int) -> CheckResult:
    """It runs where it was called, as it would alone. What it prints goes to standard error."""
    if missing := [path for path in setup if not path.is_file()]:
        raise InputError(f"--setup: there is no file {missing[0]}.")
    block = {"script": str(file.resolve()), "args": args, "workdir": str(Path.cwd())}
    document = {"models": {ID: block}, "setup": [str(path.resolve()) for path in setup]}
    spec = validate(ScriptSpec, ScriptSpec.completed(document, Path()))
    check_runnable(spec.block(ID).script)
    for path in () if device else setup:
        load_file(path.resolve())
    kind, index = device_named(device or devices.accelerator().kind or "cpu")
    spec, files = gather_code(spec)
    with tempfile.TemporaryDirectory(prefix="sweeps-check-") as scratch, contextlib.redirect_stdout(sys.stderr):
        worker = Worker(
            Code({name: path.read_bytes() for name, path in files.items()}).unpack(Path(scratch)),
            Group(device_index=index),
        )
        return summarised(_Inquiry(spec, worker, kind, steps).findings())


class _Inquiry(Unrecorded):
    def __init__(self, spec: ScriptSpec, worker: Worker, device: str, steps: int) -> None:
        super().__init__(spec.block(ID).config({}))
        self.spec, self.worker, self.steps = spec, worker, steps
        self.found = Findings(self.trial, device, "a script", "To get it, pass --out DIR.")
        self.program = partial(run_script, spec.read_unstored_files())
        self.evidence: bytes | None = None

    def findings(self) -> Findings:
        self._attempt(AttemptStarted(ID, "train", self.found.device))
        failed = self.trial.attempts[0]
        if failed.failure and failed.failure.cause in ("usage", "refused", "install"):
            raise InputError(failed.failure.message)
        if not (failed.failure or (failed.began and failed.began.parameters)):
            raise InputError("The script ended without a backward pass through a module, so nothing was checked.")
        for plan in self.attempts_of_triage():
            self._attempt(plan)
        return self.found

    def _attempt(self, plan: AttemptStarted) -> None:
        self.record(plan)
        attempt = replace(
            build_attempt(self.spec, self.trial.created, plan),
            metric=Metric(""),
            last_step=self.steps or None,
            time_limit=self.spec.triage.time_limit if plan.until else None,
            target=triage.isolation_target(self.trial) if plan.kind == "isolate" else None,
            checkpoint=self.evidence,
        )
        with environment(variables_for(plan)):
            for message in reports.unpacked(run(self.program, attempt, self.worker)):
                if isinstance(message, reports.Checkpoint):
                    self.evidence = message.content
                elif isinstance(message, reports.Reproduction):
                    self.found.files = message.files
                elif isinstance(message, reports.Report):
                    self.report(message)
