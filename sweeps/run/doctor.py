"""Checks the installation by using it. A forward pass alone succeeds on many broken installs."""

import contextlib
import io
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import torch

from sweeps.cluster.child import Child
from sweeps.policy.errors import family_of
from sweeps.policy.search import first_trials
from sweeps.record.events import AttemptStarted
from sweeps.record.folder import write_whole
from sweeps.record.inputs import gather_code
from sweeps.run.attempts import build_attempt
from sweeps.run.workload import Workload
from sweeps.trainers import devices
from sweeps.trainers.attempt import Attempt, KnownData, Until, working_in
from sweeps.trainers.group import Group
from sweeps.trainers.reports import Alert, Checkpoint, Failure, Message, unpacked
from sweeps.trainers.run import Program, run
from sweeps.trainers.worker import Worker
from sweeps.views.wording import located

STEPS = 2
FAULTS = ("gradient_mismatch",)  # of the warnings
NEED_AN_EPOCH = ("zero_gradient", "vanishing_gradient", "exploding_gradient")


@dataclass(frozen=True)
class Finding:
    name: str
    detail: str
    passed: bool = True


def examine(workload: Workload) -> Iterator[Finding]:
    workload.spec.checked_blocks()
    yield from _installation()
    named = workload.spec.resources.device
    accelerators = [("cuda", index) for index in range(torch.cuda.device_count())] if named in ("auto", "cuda") else []
    others = accelerators or ([] if named in ("auto", "cpu") else [(named, 0)])
    spec, files = gather_code(workload.spec)
    with tempfile.TemporaryDirectory(prefix="sweeps-doctor-") as scratch:  # only what a sweep would copy
        code = Path(scratch).resolve()
        for name, path in files.items():
            write_whole(code / name, path.read_bytes())
        for device, index in [("cpu", 0), *others]:
            yield from _on_device(replace(workload, spec=spec), code, device, index)


def _installation() -> Iterator[Finding]:
    from packaging.requirements import Requirement

    facts = devices.environment("cuda")
    yield Finding(
        "versions",
        ", ".join(
            f"{name} {facts[name]}"
            for name in ("python", "torch", "cuda", "cudnn", "driver", "torchsde", "ray")
            if facts[name]
        ),
    )
    for needed in map(Requirement, metadata.requires("sde-sweeps") or [] if facts["sde-sweeps"] else []):
        installed = devices.installed(needed.name)
        if not needed.marker and not (installed and needed.specifier.contains(installed, prereleases=True)):
            yield Finding(
                needed.name, f"{installed or 'nothing'} is installed, but {needed.specifier} is needed", passed=False
            )
    if not torch.cuda.is_available():
        present = any(Path("/proc/driver/nvidia/gpus").glob("*"))
        yield Finding(
            "GPU",
            f"there is one, but torch {torch.__version__} cannot use it" if present else "none found",
            not present,
        )
    for index, gpu in enumerate(facts["gpus"] if isinstance(facts["gpus"], list) else ()):
        problem = devices.arch_problem(torch.cuda.get_device_capability(index), torch.cuda.get_arch_list())
        yield Finding(f"cuda:{index}", f"{gpu.name}, {problem or f'compute capability {gpu.capability}'}", not problem)


def _on_device(workload: Workload, code: Path, device: str, index: int) -> Iterator[Finding]:
    """In another process. As in a sweep, it is replaced for another of the user's files, and after a fault."""
    spec, file = workload.spec, None
    with Child() as child:
        for name, block in spec.blocks(code).items():
            first = next(first_trials(block, spec))
            attempt = build_attempt(spec, first, AttemptStarted(first.trial, "train", device), workload.workdir)
            if first.config.file != file:
                child.end()
            try:
                fault, warnings = child.call(_try, replace(attempt, audit=True), workload.program, code, index)
            except ChildProcessError:
                fault, warnings = "the process died", []
            passed = "trains" if attempt.in_child else "trains, validates, and goes on from its checkpoint"
            passed += "" if device == "cpu" else "; the gradients match the CPU's"
            lines = [fault or passed, *(f"warning: {text}" for text in [*block.warnings, *warnings])]
            yield Finding(f"{name} on {f'cuda:{index}' if device == 'cuda' else device}", "\n".join(lines), not fault)
            file = "" if fault else first.config.file


def _try(attempt: Attempt, program: Program, code: Path, index: int) -> tuple[str | None, list[str]]:
    """The life of a trial in a few steps. Returns its fault, and its warnings."""

    def work(one: Attempt) -> list[Message]:
        with working_in(one.workdir), contextlib.redirect_stdout(io.StringIO() if one.in_child else sys.stdout):
            return list(unpacked(run(program, one, Worker(code, Group(device_index=index)))))

    messages, doing = work(replace(attempt, last_step=STEPS, known_data=KnownData())), None
    saved = replace(attempt, checkpoint=next((m.content for m in messages[::-1] if isinstance(m, Checkpoint)), None))
    later = {"resuming": replace(saved, kind="experiment", until=Until(1)), "the test": replace(saved, kind="test")}
    for name, one in () if attempt.in_child else later.items():
        if not isinstance(messages[-1], Failure):
            messages, doing = [*messages, work(one)[-1]], name
    alerts = [one for one in messages if isinstance(one, Alert) and one.kind not in NEED_AN_EPOCH]
    warnings = [located(a.message, a.where, 1000) for a in alerts if a.kind not in FAULTS]
    if isinstance(failure := messages[-1], Failure):
        advice = f"\n{family_of(failure).advice}" if failure.cause == "exception" else ""
        return f"{doing or failure.phase}: {located(failure.headline, failure.where, 400)}{advice}", warnings
    return next((alert.message for alert in alerts if alert.kind in FAULTS), None), warnings
