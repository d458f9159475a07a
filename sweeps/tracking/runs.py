"""What a trial's MLflow run holds. Each point takes its time from the journal, so sending it twice adds nothing."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict

from sweeps.record.events import REFIT, Concluded, Entry, Paused, Reported
from sweeps.record.folder import Folder
from sweeps.record.trial import Trial
from sweeps.trainers import reports
from sweeps.trainers.reports import Epoch, Evaluation, Scores, StepLog, Stepped, Tested, Transfers
from sweeps.trainers.settings import OPTIMIZER_SETTINGS
from sweeps.views.status import trial_status
from sweeps.views.triage_note import triage_note
from sweeps.views.triage_summary import triage_summary

Logged = tuple[str, float, int]  # key, value, step
PLACE = "place"  # on the leaderboard, from 1
MAX_KEY = 240  # characters; MLflow takes 250
MAX_STEP = 2**63 - 1
# MLflow takes a key that is a normalized relative path, in these characters, and is not blank.
_ILLEGAL_IN_KEY = r"[^\w .:/-]|^ *$|^(?:/|\.\.|\.(?=/|$))|(?<=/)[./]+|/$"
RUN_STATUS = {"completed": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}


def safe_key(name: str) -> str:
    """One bad name would lose its whole batch. One that is changed gets a digest, so that it meets no other."""
    legal = re.sub(_ILLEGAL_IN_KEY, "_", name)[:MAX_KEY]
    return name if legal == name else f"{legal}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def score_points(prefix: str, scores: Scores, step: int = 0) -> Iterator[Logged]:
    return ((f"{prefix}/{name}", value, step) for name, value in scores.items() if value is not None)


def _logged(log: StepLog) -> Iterator[Logged]:
    return ((key, value, step) for key in log.series for step, value in log.points(key))


def points(trial: Trial, entry: Entry) -> Iterator[Logged]:
    match entry.event:
        case Reported(_, report, repeat) if repeat:
            if isinstance(report, Epoch) and report.ended_by and repeat != REFIT and trial.repeats:
                spread = trial.spread_until(repeat)
                yield from score_points("repeats", {"mean": spread.mean, "deviation": spread.deviation}, repeat + 1)
        case Reported(_, Stepped(log=log)):
            yield from _logged(log)
        case Reported(_, reports.Logged(logged)):
            yield from logged
        case Reported(_, Epoch() as epoch):
            yield from _logged(epoch.log)
            yield from score_points("val", epoch.val.scores, epoch.step)
        case Reported(_, Tested(Evaluation() as test)):
            yield from score_points("test", test.scores, trial.best.step if trial.best else 0)
        case Reported(_, Transfers(step, sites) as transfers) if trial.transfers[step] is transfers:
            for key, kinds in (("to_host", ("to_host", "scalar_read")), ("to_device", ("to_device",))):
                yield f"transfers/{key}", sum(site.count for site in sites if site.kind in kinds), step
                yield f"transfers/{key}_bytes", sum(site.bytes for site in sites if site.kind in kinds), step
        case Concluded(_, status):
            # The steps of an unfinished epoch, which are sent only now that no attempt will take them again.
            if status in ("failed", "diverged") and (failure := trial.latest_training.failure):
                yield from _logged(failure.log)
    if isinstance(entry.event, Concluded | Paused) and trial.best:
        yield from score_points("best_val", trial.best.val.scores, trial.best.step)


def finite(found: Iterator[Logged]) -> Iterator[Logged]:
    for key, value, step in found:
        if math.isfinite(value):
            yield safe_key(key), value, max(-MAX_STEP, min(step, MAX_STEP))


def parameters(trial: Trial) -> dict[str, str]:
    """MLflow cannot change one, so those that a task's own optimisers may replace wait until it has begun."""
    flat = {f"{section}.{name}": value for section, values in trial.sections.items() for name, value in values.items()}
    waiting = () if trial.own_optimizers is not None or trial.ending else [f"train.{key}" for key in OPTIMIZER_SETTINGS]
    flat["seed"] = trial.created.seed
    return {safe_key(key): str(value)[:6000] for key, value in flat.items() if key not in waiting}


def tags(trial: Trial, running: bool) -> dict[str, str]:
    found: dict[str, str | None] = {
        "model": trial.block,
        "status": trial_status(trial, running),
        "warnings": ", ".join(dict.fromkeys(alert.kind for alert in trial.warnings)) or "none",
    }
    if trial.attempts:
        latest = trial.latest_training
        found |= {"device": latest.plan.device, "engine": latest.began.engine if latest.began else None}
    if triage := triage_summary(trial):
        found |= {"triage.verdict": triage.verdict, "triage.continued_with": triage.continued_with}
        found |= {"triage.module": triage.module, "triage.card": triage.card}
    return {key: value for key, value in found.items() if value}


def artifacts(trial: Trial, folder: Folder) -> dict[str, str]:
    files = {}
    if began := next((attempt.began for attempt in trial.attempts if attempt.began), None):
        files["environment.json"] = json.dumps({**began.environment, "places": began.places}, indent=1, default=vars)
        steps = [
            {"step": seen.step, "sites": [asdict(site) for site in seen.sites]} for seen in trial.transfers.values()
        ]
        files["transfers.json"] = json.dumps({"watched": bool(steps), "steps": steps}, indent=1)
    if trial.failed:
        files["triage.md"] = triage_note(trial, folder)
        # The script alone. What lies beside it may hold the user's data, and is theirs to share.
        if (script := folder.root / "trials" / trial.id / "repro.py").exists():
            files[script.name] = script.read_text("utf-8")
    return files
