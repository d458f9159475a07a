"""One trial again, from its first step, in this process. Nothing is written."""

from collections.abc import Callable
from dataclasses import replace

from sweeps.cluster.demand import Demand
from sweeps.errors import InputError
from sweeps.record.events import AttemptStarted
from sweeps.record.folder import Folder
from sweeps.record.state import find_trial
from sweeps.run.attempts import build_attempt, device_named
from sweeps.run.workload import Workload
from sweeps.trainers import torch_settings
from sweeps.trainers.attempt import working_in
from sweeps.trainers.devices import UnusableDevice
from sweeps.trainers.diagnostics.recorder import Recorder
from sweeps.trainers.group import Group
from sweeps.trainers.reports import Alert, Epoch, Failure, Scored, unpacked
from sweeps.trainers.run import run_unguarded
from sweeps.trainers.worker import Worker
from sweeps.views.advice import warning_texts
from sweeps.views.wording import located, number


def rerun(
    folder: Folder,
    name: str,
    device: str | None,
    reopen: Callable[[], Workload],
    say: Callable[[str], None],
    pdb: bool = False,
    with_fix: bool = False,
) -> bool:
    """Whether it passed. An exception in this process comes out as it is, for a debugger to catch."""
    state = folder.state()
    trial = find_trial(state, name)
    plans = [attempt.plan for attempt in trial.attempts if attempt.trains] or [AttemptStarted(trial.id, "train", "cpu")]
    original = plans[-1] if with_fix else plans[0]
    kind, index = device_named(device or original.device)
    workload, plan = reopen(), AttemptStarted(trial.id, "train", kind, changes=original.changes)
    attempt = build_attempt(workload.spec, trial.created, plan, workload.workdir)
    attempt = workload.adapt_attempt(state, trial, replace(attempt, kernels=trial.kernels, interactive=pdb))
    worker = Worker(folder.code, Group(device_index=index))
    say(f"Trial {trial.id} ({trial.block}) on {kind}, as one rank.")
    try:
        with (
            working_in(attempt.workdir),
            torch_settings.applied({"threads": Demand(cpus=workload.spec.resources.cpus).threads}),
        ):
            for report in unpacked(run_unguarded(workload.program, attempt, worker, Recorder(attempt))):
                if isinstance(report, Epoch):
                    score = number(attempt.metric.of(report.val.scores))
                    say(f"epoch {report.epoch}, step {report.step}: val {attempt.metric.label} {score}")
                elif isinstance(report, Scored):
                    say(f"Its score: {attempt.metric.name} {number(report.score)}")
                elif isinstance(report, Alert):
                    say(f"warning: {warning_texts([report])[0]}")
                elif isinstance(report, Failure):
                    say(f"Trial {trial.id} failed {report.when}: {located(report.headline, report.where, 1000)}")
                    return False
    except UnusableDevice as error:
        raise InputError(f"{error} To run it here, add --device cpu.") from None
    except Exception as error:
        mark = worker.position.read()
        error.add_note(f"Trial {trial.id} failed at step {mark.step}, in the {mark.phase} phase.")
        raise
    return True
