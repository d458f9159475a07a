"""What the summary and the report say of a sweep over the user's own scripts."""

from typing import Any

from sweeps.policy.effects import find_ineffective_settings
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.scripts.commands import format_repeat_command, get_arguments
from sweeps.trainers.reports import ScoreRule
from sweeps.trainers.scripts.script import Script
from sweeps.views.subject import Subject
from sweeps.views.wording import command, listed, one_line

_RULE_DESCRIPTIONS: dict[ScoreRule, str] = {
    "saved": "that of epoch {epoch} of {epoch_count}, the best whose saved weights exist",
    "best": "that of its best epoch, {epoch} of {epoch_count}",
    "last": "that of its last epoch",
    "worst": "that of its worst epoch, {epoch} of {epoch_count}, as the script's define_metric asks",
    "mean": "the mean over its epochs",
    "assigned": "the value that the script assigned to run.summary",
}


def subject(folder: Folder, state: State) -> Subject:
    sweep, best = state.sweep, next(iter(state.winners().values()), None)
    winners: dict[str, Any] = {trial.id: {"own_units": None, "check": None} for trial in state.winners().values()}
    ineffective = find_ineffective_settings(state)
    return Subject(
        one_line(f"{sweep.data['name']}: {sweep.goal} {sweep.metric}", limit=400),
        sweep.ranking.label,
        alarms=[describe_ineffective(names, trials) for names, trials in ineffective],
        notes=_describe_score(best) if best else [],
        next_steps=_get_next_steps(folder, state, best) if best else {},
        status={"final": None, "ineffective_settings": [name for names, _ in ineffective for name in names]},
        status_of_winners=winners,
        status_of_trials={trial.id: _get_trial_status(trial) for trial in state.trials.values()},
        validated=False,
    )


def describe_ineffective(names: list[str], trials: list[Trial]) -> str:
    verb, pronoun = ("has", "it") if len(names) == 1 else ("have", "them")
    return (
        f"{', '.join(names)} {verb} no effect: {listed(trials).lower()} differ in {pronoun}, and have identical "
        f"curves. Check that the script uses {pronoun}, and that no config file or checkpoint overrides {pronoun}."
    )


def _describe_score(trial: Trial) -> list[str]:
    if not (scored := trial.scored):
        return []
    rule = _RULE_DESCRIPTIONS[scored.rule].format(epoch=scored.epoch, epoch_count=len(trial.epochs))
    if scored.weights:
        return [f"Its score is {rule}. The weights are in {one_line(scored.weights)}."]
    if scored.has_weights:
        return [f"Its score is {rule}."]
    cause = "It was stopped before it saved weights that were scored" if scored.was_killed else "It saved no weights"
    return [f"Its score is {rule}. {cause}."]


def _get_next_steps(folder: Folder, state: State, best: Trial) -> dict[str, str]:
    purpose = "its command" if Script.of(best.config).ranks == 1 else "on one rank"
    steps = {purpose: format_repeat_command(folder, best)}
    if any(folder.files(best.id).glob("*")):
        steps["its files"] = str(folder.files(best.id))
    if state.stopped and state.stopped.state == "finished" and any(trial.paused for trial in state.open.values()):
        steps["finish"] = command("resume", folder)
    return steps


def _get_trial_status(trial: Trial) -> dict[str, Any]:
    scored = trial.scored
    return {"command": get_arguments(trial), "summary": scored and scored.rule, "weights": scored and scored.weights}
