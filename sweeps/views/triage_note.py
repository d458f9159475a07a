"""`triage.md`: one trial's failure, ready to paste into a bug report."""

import json
import re
from collections.abc import Iterable

from sweeps.record.folder import Folder
from sweeps.record.trial import AttemptState, Trial
from sweeps.trainers.reports import Environment, Place
from sweeps.views.advice import advice, rerun_command
from sweeps.views.triage_summary import line_at_fault, replay_of
from sweeps.views.verdicts import WENT_ON, findings
from sweeps.views.wording import on_simulation, one_line


def _fenced(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", f"{text} `")))
    return f"{fence}text\n{text.strip()}\n{fence}"


def plain(text: object) -> str:
    """Text that Markdown leaves as it is."""
    return re.sub(r"([\\`*<>\[\]|]|(?<!\w)_|_(?!\w))", r"\\\1", str(text))


def _table(rows: Iterable[tuple[str, object]], head: tuple[str, str]) -> str:
    body = [f"| {plain(name)} | {plain(value)} |" for name, value in rows if value not in (None, "", [])]
    return "\n".join([f"| {head[0]} | {head[1]} |", "| --- | --- |", *body])


def triage_note(trial: Trial, folder: Folder) -> str:
    first, settings = trial.failed[0], {**trial.sections, "seed": trial.created.seed}
    parts = [
        f"# Trial {trial.id} ({plain(trial.block)}): {trial.ending or 'in triage'}",
        *(account(trial, failed) for failed in reversed(trial.failed)),
        "## Reproduce it",
        _fenced(rerun_command(folder, trial)),
        versions(first.began.environment if first.began else {}),
        "## Config",
        _fenced("\n".join(f"{name}: {json.dumps(value)}" for name, value in settings.items())),
    ]
    return "\n\n".join(parts) + "\n"


def versions(environment: Environment) -> str:
    rows: dict[str, object] = {
        name: (", ".join(f"{gpu.name} ({gpu.capability})" for gpu in value) if isinstance(value, list) else value)
        or "none"
        for name, value in environment.items()
    }
    return "## Environment\n\n" + _table(rows.items(), ("component", "version"))


def evidence(trial: Trial, failed: AttemptState) -> list[tuple[str, str]]:
    """Each of triage's runs, and its result."""
    rows = [("the same batch on the CPU", "passed")] if failed.failure and failed.failure.cause == "audit" else []
    for attempt in trial.inquiry(failed):
        plan, again = attempt.plan, attempt.failure
        if plan.kind != "isolate":
            name = "replay on the CPU" if plan.kind == "replay" else str(plan.change)
            name += ", with the device's random numbers" if plan.change == "same_draws" else ""
            name += f" of {plan.changes.micro_batch}" if plan.change == "micro_batch" else ""
            name += ", from step 0" if plan.until and plan.until.from_start else ""
            name += ", the step alone" if attempt.began and attempt.began.step_alone else ""
            name += f", on {attempt.card}" if plan.targets_a_gpu and plan.kind != "replay" and attempt.card else ""
            passed = f"passed, but {attempt.objection}" if attempt.objection else "passed"
            rows.append((name, f"failed {again.when}: {one_line(again.headline)}" if again else passed))
    return rows


def _how_alike(trial: Trial, replay: AttemptState) -> str | None:
    if replay.began and replay.began.step_alone:
        return "The step alone had copies of the modules that it called, their inputs and their random numbers."
    return "The replay ran the script again from its start, with the same seed." if trial.from_scratch else None


def account(trial: Trial, failed: AttemptState, lead: str = WENT_ON) -> str:
    """Of one failure."""
    failure, plan, replay = failed.failure, failed.plan, replay_of(trial, failed)
    assert failure
    place = failed.began.places[failure.rank] if failed.began else Place()
    facts: dict[str, object] = {
        "phase": failure.phase,
        "step": failure.step or f"0, {failure.when}",
        "layer": failure.layer,
        "line": line_at_fault(trial, failed),
        "shapes": ", ".join(f"{name} {shape}" for name, shape in failure.shapes.items()),
        "device": f"{plan.device}, rank {failure.rank} of {plan.ranks}" if plan.ranks > 1 else plan.device,
        "node": place.node,
        "GPU id": ", ".join(place.gpus),
    }
    found = " ".join(findings(trial, failed, lead))
    runs = [(f"first, on {plan.device}", f"failed: {one_line(failure.headline)}"), *evidence(trial, failed)]
    parts = [
        f"**Verdict{f' ({failed.verdict})' if failed.verdict else ''}:** {plain(found)}",
        *on_simulation([plan.device]),
        "## Evidence",
        _table(runs, ("run", "result")),
    ]
    if replay and (remark := _how_alike(trial, replay)):
        parts.append(remark)
    parts += [
        "## The failure",
        _table(facts.items(), ("what", "where")),
        _fenced(failure.traceback or failure.headline),
    ]
    if replay and replay.failure and failed.verdict == "different_error_on_cpu":
        parts += ["On the CPU:", _fenced(replay.failure.traceback or replay.failure.headline)]
    return "\n\n".join([*parts, "## What to try", advice(trial, failed)])
