"""What `sweeps.check` found, for a program and in words."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, override

from sweeps.errors import InputError
from sweeps.record.events import Verdict
from sweeps.record.folder import write_whole
from sweeps.record.trial import Trial
from sweeps.trainers.devices import environment
from sweeps.trainers.reports import Isolated
from sweeps.views import triage_note
from sweeps.views.advice import advice, warning_texts
from sweeps.views.triage_summary import cure, isolated, line_at_fault
from sweeps.views.verdicts import findings, module_sentence, script_sentence
from sweeps.views.wording import located, on_simulation, printable

PASSES_WITH = "It passes with"


@dataclass
class Findings:
    trial: Trial
    device: str
    subject: str  # what was checked
    hint: str  # on how to get its script
    isolated: Isolated = field(default_factory=Isolated)
    files: dict[str, bytes] = field(default_factory=dict)
    not_run: list[str] = field(default_factory=list)
    fails_on_cpu: bool = False


class Record(dict[str, Any]):
    """As in `status --json`. Its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        return self[name] if name in self else object.__getattribute__(self, name)


@dataclass(frozen=True, repr=False)
class CheckResult:
    """What `check` found. Print it for the whole account.

    - `verdict` is "ok", or one of triage's verdicts.
    - `error` is the error's first line, and `advice` what to try. Either may be None.
    - `passed_with` is the first experiment that passed.
    - `module` is the smallest that fails alone, as `named_modules` calls it.
    - `warnings` each have a `kind`, a `message` and a `where`.
    - `not_run` are the experiments that an error ruled out by spoiling the device. Start Python again after one.
    """

    verdict: Verdict | Literal["ok"]
    passed_with: str | None
    module: str | None
    warnings: list[Record]
    error: str | None
    advice: str | None
    not_run: list[str]
    _text: str
    _files: dict[str, bytes]

    @override
    def __repr__(self) -> str:
        return self._text

    def as_json(self) -> dict[str, Any]:
        return {"format": 1, **{name: value for name, value in vars(self).items() if not name.startswith("_")}}

    def write(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write `triage.md` and, where there is one, `repro.py` with what it reads. Returns their paths."""
        paths = {Path(folder) / name: content for name, content in self._files.items()}
        for path, content in paths.items():
            if path.suffix == ".py" and path.name != "repro.py" and path.exists() and path.read_bytes() != content:
                raise InputError(f"{path} would be replaced by the part of it that repro.py needs. Use another folder.")
        for path, content in paths.items():
            write_whole(path, content)
        return list(paths)


def summarised(found: Findings) -> CheckResult:
    trial = found.trial
    failed = trial.attempts[0]
    failure, notes = failed.failure, _notes(found)
    verdict: Verdict | Literal["ok"] = (failed.verdict or "inconclusive") if failure else "ok"
    warned = [f"{a.kind}: {text}" for a, text in zip(trial.warnings, warning_texts(trial.warnings), strict=True)]
    if failure:
        headline = located(failure.headline, line_at_fault(trial, failed))
        runs = [f"  {run}: {result}" for run, result in triage_note.evidence(trial, failed)]
        said = [*findings(trial, failed, PASSES_WITH), *runs, *notes, advice(trial, failed)]
        body = triage_note.account(trial, failed, PASSES_WITH)
    else:
        headline = _all_well(found)
        said = [*filter(None, [module_sentence(found.isolated, "differs"), script_sentence(found.isolated)]), *notes]
        body = f"**Verdict (ok):** {triage_note.plain(headline)}"
    lines = [f"{verdict}: {headline}", *said, *(f"warning, {text}" for text in warned), *on_simulation([found.device])]
    lines += [found.hint] if found.files else []
    remarks = [f"- {triage_note.plain(text)}" for text in [*(notes if failure else said), *warned]]
    note = [f"# A check of {found.subject}", body, *(["## Notes", "\n".join(remarks)] if remarks else [])]
    note.append(triage_note.versions(failed.began.environment if failed.began else environment(found.device)))
    return CheckResult(
        verdict,
        cure(trial, failed) or next((alert.cure for alert in trial.warnings if alert.cure), None),
        (isolated(trial, failed) if failure else found.isolated).module,
        [Record(kind=alert.kind, message=alert.message, where=alert.where) for alert in trial.warnings],
        failure.headline if failure else None,
        advice(trial, failed) if failure else None,
        found.not_run,
        printable("\n  ".join(lines)),
        {"triage.md": "\n\n".join(note).encode(errors="backslashreplace") + b"\n", **found.files},
    )


def _all_well(found: Findings) -> str:
    kinds = {alert.kind for alert in found.trial.warnings}
    if found.device == "cpu":
        return "It passes on the CPU. No accelerator was tried."
    if "device_unused" in kinds:
        return f"It passes, but on the CPU alone: its model never went to {found.device}."
    if "no_audit" in kinds or found.fails_on_cpu:
        return f"It passes on {found.device}, but could not be compared with the CPU."
    gradients = "but its gradients differ" if "gradient_mismatch" in kinds else "with the same gradients"
    return f"It passes on the CPU and on {found.device}, {gradients}."


def _notes(found: Findings) -> list[str]:
    notes = []
    if found.not_run:
        notes.append(
            "The error has spoilt the device's context, so these experiments could not run: "
            f"{', '.join(found.not_run)}. "
            "Start Python again before you use the device. A sweep runs each in a process of its own."
        )
    sites = [site for seen in found.trial.transfers.values() for site in seen.sites]
    if waits := sum(site.count for site in sites if (site.library, site.kind) == ("torchsde", "scalar_read")):
        notes.append(f"torchsde waits for the device {waits:,} times a pass. It is faster with `ts` on the host.")
    return notes
