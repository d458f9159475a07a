"""Each kind of attempt on a script, from its start to its last report."""

import contextlib
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sweeps.trainers import devices, reports
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.diagnostics.recorder import Recorder
from sweeps.trainers.loop import REPORT_EVERY
from sweeps.trainers.reports import ECHO_GRACE, Backlog, Began, Failure, Message, Messages, Passed, Stepped, root_cause
from sweeps.trainers.scripts.channel import Evidence
from sweeps.trainers.scripts.sandbox.base import SandboxUnavailableError
from sweeps.trainers.scripts.sandbox.mirror import Mirror
from sweeps.trainers.scripts.sandbox.overlay import Overlay
from sweeps.trainers.scripts.sandbox.project import Project
from sweeps.trainers.scripts.script import Script
from sweeps.trainers.scripts.snapshot import Snapshot
from sweeps.trainers.scripts.supervision import Supervision
from sweeps.trainers.scripts.surroundings import as_under_torchrun
from sweeps.trainers.worker import Worker

SANDBOX_TYPES = (Overlay, Mirror)  # in order of preference
AT_ONCE = 16 << 20  # bytes of files in one answer
_NOTHING = reports.Output("")


def run_script(unstored: Mapping[str, bytes], attempt: Attempt, worker: Worker, recorder: Recorder) -> Messages:
    """`unstored` are the project's files that the sweep stores once a script has read them.

    A checkpoint holds the evidence of its latest failure, and nothing to train on from.
    """
    try:
        yield from _run_attempt(attempt, worker, Snapshot(worker.code, attempt.added_code, unstored))
    except SandboxUnavailableError as error:
        yield Failure("install", str(error))


def _run_attempt(attempt: Attempt, worker: Worker, snapshot: Snapshot) -> Messages:
    evidence = Evidence.load(attempt.checkpoint) if attempt.until and attempt.checkpoint else None
    began = Began(devices.environment("cpu"), worker.group.gather(worker.group.place), 0, from_scratch=True)
    if attempt.kind == "test":
        yield from (began, reports.Tested(None))
    elif evidence and (answer := _from_evidence(attempt, evidence)):
        yield from (replace(began, step_alone=True), *answer)
    elif attempt.change == "same_draws":
        assert evidence
        yield began
        yield from _with_the_same_draws(attempt, worker, snapshot, evidence)
    else:
        with _started(attempt, worker, snapshot, evidence) as run:
            yield began
            found = yield from _follow(run, worker)
            yield from _end_replay(run, evidence, found) if attempt.until else _end_training(run, worker, found)


@contextlib.contextmanager
def _started(
    attempt: Attempt, worker: Worker, snapshot: Snapshot, evidence: Evidence | None, draws: Path | None = None
) -> Iterator[Supervision]:
    with contextlib.ExitStack() as stack:
        distributed = Script.of(attempt.config).ranks > 1
        variables = stack.enter_context(as_under_torchrun(worker.group)) if distributed else {}
        run = Supervision(attempt, worker, snapshot, _last_step(attempt, evidence))
        _start_in_sandbox(run, variables, draws)
        yield stack.enter_context(contextlib.closing(run))


def _start_in_sandbox(run: Supervision, variables: dict[str, str], draws: Path | None) -> None:
    script, obstacles = run.script, []
    directories = [Path(script.project_root), *([Path(script.program).parent] if script.program else [])]
    project = Project.find(Path(script.workdir), directories, map(Path, script.shared))
    project.create_shared_directories()
    for sandbox_type in SANDBOX_TYPES:
        try:
            run.start(sandbox_type, project, variables, draws)
            return
        except SandboxUnavailableError as error:
            obstacles.append(str(error))
    raise SandboxUnavailableError(
        f"This machine cannot keep a trial's writes out of your project ({'; '.join(obstacles)}), so the script was "
        "not started. Use Linux 5.5 or later. Or sweep a copy of the project, and let trials write in place: "
        f"shared: [{', '.join(map(str, project.roots))}]"
    )


def _with_the_same_draws(attempt: Attempt, worker: Worker, snapshot: Snapshot, evidence: Evidence) -> Iterator[Message]:
    """Once on the device, to record its random numbers, and then on the CPU with those."""
    on_cpu = replace(attempt, device="cpu", changes=replace(attempt.changes, full_precision=True))
    with tempfile.NamedTemporaryFile(prefix="sweeps-draws-") as file:
        with _started(replace(attempt, audit=False), worker, snapshot, evidence, Path(file.name)) as run:
            again = yield from _follow(run, worker)
        if not again or again.failure.cause != evidence.failure.cause:
            yield _no_replay(evidence.failure, "it drew other random numbers, and the device's could not be recorded")
            return
        with _started(on_cpu, worker, snapshot, evidence, Path(file.name)) as run:
            yield from _end_replay(run, again, (yield from _follow(run, worker)))


def _no_replay(failure: Failure, doubt: str) -> Failure:
    return replace(failure, cause="no_replay", exception="", message=doubt)


def _from_evidence(attempt: Attempt, evidence: Evidence) -> list[Message]:
    if not evidence.outcomes or attempt.change == "other_gpu":
        return []
    if attempt.kind == "isolate":
        return [evidence.reproduction, evidence.isolated]
    name = "replay" if attempt.kind == "replay" else attempt.change
    return [evidence.outcomes.get(name or "", evidence.outcomes["repeat"]) or Passed()]


def _last_step(attempt: Attempt, evidence: Evidence | None) -> int | None:
    """A step more than the one that failed, so as to cover the update and any validation after it."""
    if not attempt.until:
        return attempt.last_step
    # With other random numbers, a script that diverges does so at another step.
    diverged = evidence and evidence.failure.cause == "non_finite"
    return 2 * attempt.until.step + 20 if diverged else attempt.until.step + 1


def _follow(run: Supervision, worker: Worker) -> Generator[Message, None, Evidence | None]:
    """Until every rank's script has ended, or one has failed. The ranks report in step, as their runner expects."""
    group, trains = worker.group, not run.attempt.until
    report_at, well_at = time.monotonic() + REPORT_EVERY, time.monotonic()
    while True:
        run.poll()
        worker.position.mark("forward", run.step)  # it is this loop that notices a hang
        now, own = time.monotonic(), run.stop and run.stop.evidence
        well_at = well_at if own else now
        if own and own.failure.is_echo and group.size > 1 and now < well_at + ECHO_GRACE:
            own = None
        due = group.rank == 0 and (now > report_at or (trains and run.curve.has_epochs))
        ranks = group.gather((run.stop is not None and not run.stop.evidence, own, due))
        failed = {one.failure.at: (rank, one) for rank, (_, one, _) in enumerate(ranks) if one}
        if failed:
            rank, found = failed[root_cause([one.failure for _, one in failed.values()]).at]
            return replace(found, failure=replace(found.failure, rank=rank))
        if all(ended for ended, _, _ in ranks):
            return None
        if ranks[0][2]:
            yield from _news(run, worker, running=True) if trains else [Backlog([_NOTHING])]
            report_at = time.monotonic() + REPORT_EVERY


def _news(run: Supervision, worker: Worker, running: bool) -> Iterator[Message]:
    """The files go first, since an epoch may be the last that the director asks for."""
    group = worker.group
    for rank in range(group.size) if not running else (0,):
        parts, size = run.outputs.read_changes(running) if rank == group.rank else iter(()), 0
        while part := group.gather(next(parts, None))[rank]:
            worker.position.renew()
            size += 1000 + len(part.content or b"")
            yield part if size < AT_ONCE else Backlog([part])
            size %= AT_ONCE
    own, run.reports = run.reports, []
    if group.rank:
        yield Backlog([*(one for one in own if isinstance(one, reports.Alert)), _NOTHING])
    else:
        yield Backlog([*own, *run.curve.take(), Stepped(run.step, 0, run.curve.take_log())])


def _end_training(run: Supervision, worker: Worker, found: Evidence | None) -> Iterator[Message]:
    run.process.end()
    run.reports += run.curve.alerts()
    if not found and (misuses := list(filter(None, worker.group.gather(run.misuse())))):
        found = Evidence(misuses[0])
    is_refused = found is not None and found.failure.cause in ("usage", "refused")
    if is_refused:
        run.curve.take()  # its scores could prune it before it is refused
    yield from _news(run, worker, running=False)
    yield Backlog([*([] if is_refused or run.rank else run.get_results(has_failed=bool(found))), _NOTHING])
    epoch_count = worker.group.first(len(run.curve.epochs))
    if found:
        yield Backlog([reports.Checkpoint(epoch_count, found.dump())])
        yield found.failure
    elif epoch_count:
        yield reports.Ended("time_limit" if run.out_of_time else "epochs")
    else:
        yield Passed()  # it was only to be checked


def _end_replay(run: Supervision, before: Evidence | None, found: Evidence | None) -> Iterator[Message]:
    attempt = run.attempt
    if attempt.kind == "isolate":
        yield from (found.reproduction, found.isolated) if found else (reports.Isolated(),)
    elif (
        attempt.kind == "replay" and before and (doubt := _doubt(run, before.failure, found.failure if found else None))
    ):
        yield _no_replay(found.failure if found else before.failure, doubt)
    else:
        yield found.failure if found else Passed(drew=bool(attempt.until and attempt.until.traced))


def _doubt(run: Supervision, failure: Failure, on_cpu: Failure | None) -> str | None:
    """Why running the script again on the CPU shows nothing."""
    if on_cpu is None:
        if (step := run.channel.position.read().step) < failure.step or not (step or run.curve.counts):
            return f"it ended at step {step:,}, before it got that far"
        return None
    alike = on_cpu.signature == failure.signature or on_cpu.cause == failure.cause == "non_finite"
    if not alike and on_cpu.cause != "out_of_time" and on_cpu.step < failure.step:
        return f"it failed sooner, {on_cpu.when}, with {on_cpu.headline}"
    return None
