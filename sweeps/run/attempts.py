"""From a decision in the journal to what a worker is asked to do, and is told of the user's data and modules."""

from dataclasses import replace
from pathlib import Path

from sweeps.errors import InputError
from sweeps.models.noise import derive_seed
from sweeps.record.events import AttemptStarted, Event, Fingerprinted, TrialCreated
from sweeps.record.folder import Folder, get_mode
from sweeps.record.inputs import store_code_file
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.schema import Spec
from sweeps.trainers.attempt import Attempt, KnownData, Verification
from sweeps.trainers.reports import CodeFile, Failure, Fingerprint, Imported
from sweeps.trainers.user_code import local_imports

TOLERANCE, LOOSE_TOLERANCE = 1e-3, 5e-2  # relative; the second for mixed precision, or another device
LATEST = 8  # fingerprints that a job gets, besides the block's first and those of its own settings


def build_attempt(spec: Spec, trial: TrialCreated, plan: AttemptStarted, workdir: str | None = None) -> Attempt:
    return Attempt(
        plan.kind,
        trial.config,
        spec.ranking.metric,
        derive_seed(trial.seed, "repeat", plan.repeat) % 2**31 if plan.kind == "repeat" else trial.seed,
        plan.device,
        plan.changes,
        plan.until,
        step_time_limit=spec.resources.step_time_limit,
        in_child=spec.runs_in_child,
        change=plan.change,
        log_every=spec.tracking.log_every,
        checkpoint_every=spec.resources.checkpoint_every,
        audit=spec.triage.audit and not plan.repeat,
        watch_transfers=spec.triage.transfers and not plan.repeat,
        setup=tuple(spec.setup),
        workdir=workdir,
    )


def plan_verification(trial: Trial, plan: AttemptStarted) -> Verification | None:
    """A winner whose class is the user's must give its validation score again, before it is tested."""
    if plan.kind != "test" or not trial.config.source:
        return None
    is_exact = plan.device == trial.latest_training.plan.device and trial.config["train"]["precision"] == "float32"
    return Verification(trial.score, TOLERANCE if is_exact else LOOSE_TOLERANCE)


def variables_for(plan: AttemptStarted) -> dict[str, str]:
    """Kernel errors surface late unless each launch waits."""
    blocking = plan.kind == "isolate" or (plan.kind == "experiment" and plan.change in ("repeat", "other_gpu"))
    return {"CUDA_LAUNCH_BLOCKING": "1"} if blocking else {}


def device_named(flag: str) -> tuple[str, int]:
    """Its type and its index."""
    kind, _, index = flag.partition(":")
    if index and not index.isdigit():
        raise InputError(f"--device {flag}: write it like cpu, cuda or cuda:1.")
    return kind, int(index or 0)


class Inputs:
    def __init__(self, folder: Folder, state: State) -> None:
        self.folder, self.state = folder, state
        self.modules = local_imports.kept_in(folder.code)
        self.added_code: dict[str, bytes] = {}

    def given_to(self, attempt: Attempt, block: str) -> Attempt:
        seen = self.state.fingerprints.get(block, [])
        own = (one for one in seen if one.options == attempt.config.sections["model"])
        known = KnownData((*seen[:1], *own, *seen[-LATEST:]), self.state.files)
        return replace(attempt, known_data=known, imports=dict(self.modules), added_code=dict(self.added_code))

    def take(self, block: str, news: Fingerprint | Imported) -> list[Event]:
        if isinstance(news, Fingerprint):
            return [Fingerprinted(block, news)]
        new = {name: module for name, module in news.modules.items() if name not in self.modules}
        for module_name, module in new.items():
            for name, content in local_imports.as_files({module_name: module}):
                store_code_file(self.folder, name, content, get_mode(Path(module.origin)) & 0o666)
        self.modules |= new
        return []

    def add_code_file(self, file: CodeFile) -> None:
        if not (self.folder.code / file.name).exists():
            store_code_file(self.folder, file.name, file.content, file.mode)
            self.added_code[file.name] = file.content


def changed_data(failure: Failure) -> str:
    return (
        f"The data has changed since the sweep began, so new trials could not be compared with the old. "
        f"{failure.message} Put it back and resume, or launch a new sweep."
    )
