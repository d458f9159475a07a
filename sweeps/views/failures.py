"""A sweep's failures grouped by cause, and its warnings."""

import math
from dataclasses import dataclass
from typing import Any

from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.views.advice import warning_texts
from sweeps.views.triage_summary import cure, isolated, line_at_fault, replay_of
from sweeps.views.verdicts import findings
from sweeps.views.wording import located, on_simulation, one_line

CHANCE = 0.1  # a shared setting is pointed out when it is at most this likely to be a coincidence


@dataclass(frozen=True)
class Cause:
    trials: list[Trial]
    headline: str
    findings: list[str]
    shared: list[str]


def causes(state: State) -> list[Cause]:
    """The commonest first."""
    groups: dict[tuple[Any, ...], list[Trial]] = {}
    for trial in state.trials.values():
        if trial.failed and (failure := (failed := trial.failed[-1]).failure):
            on_cpu = (replay := replay_of(trial, failed)) and replay.failure  # one device error may hide several bugs
            found = failed.verdict, cure(trial, failed), isolated(trial, failed).module, on_cpu and on_cpu.where
            groups.setdefault((failure.signature, failure.where, *found), []).append(trial)
    traits = (
        {trial.id: _traits(trial) for trial in state.trials.values() if trial.ending or trial.failed} if groups else {}
    )
    listed = []
    for trials in sorted(groups.values(), key=len, reverse=True):
        failed = trials[0].failed[-1]
        assert failed.failure
        headline = located(failed.failure.headline, line_at_fault(trials[0], failed))
        listed.append(Cause(trials, headline, findings(trials[0], failed), _shared(trials, traits)))
    return listed


def _traits(trial: Trial) -> dict[str, str]:
    sections, attempt = trial.sections, trial.failed[-1] if trial.failed else trial.latest_training
    traits = {
        "model": trial.block,
        **{name: v for part in ("train", "model") for name, v in sections.get(part, {}).items()},
    }
    if attempt.began:
        place = attempt.began.places[attempt.failure.rank if attempt.failure else 0]
        traits |= {"node": place.node, "GPU": place.gpus and f"{place.gpus[0]} of {place.node}"}
    return {name: str(value) for name, value in traits.items()}


def _shared(trials: list[Trial], traits: dict[str, dict[str, str]]) -> list[str]:
    """What these trials all have and few others do, by the chance that as many drawn at random would."""
    found = []
    for name, value in traits[trials[0].id].items() if len(trials) > 1 else ():
        if all(traits[trial.id].get(name) == value for trial in trials):
            values = [other[name] for other in traits.values() if name in other]
            chance = math.comb(values.count(value), len(trials)) / math.comb(len(values), len(trials))
            only_these = values.count(value) == len(trials) < len(values)
            if chance <= CHANCE or only_these:
                found.append((chance, f"{name} {value}"))
    return [text for _, text in sorted(found)[:3]]


def simulation(state: State) -> list[str]:
    return on_simulation({attempt.plan.device for trial in state.trials.values() for attempt in trial.attempts})


def warnings(state: State) -> dict[str, list[Trial]]:
    """One message for each kind of warning and line, with the trials that raised it."""
    groups: dict[tuple[str, ...], tuple[str, list[Trial]]] = {}
    for trial in state.trials.values():
        for key, text in zip(trial.alerts, warning_texts(trial.alerts.values()), strict=True):
            groups.setdefault((trial.block, *key), (text, []))[1].append(trial)
        groups |= {(trial.id, text): (text, [trial]) for text in warning_texts(trial.seed_warnings)}
        last = [attempt for attempt in trial.attempts if attempt.plan.kind == "test"][-1:]
        if not trial.tested and last and last[0].failure:
            groups[trial.id,] = (f"Scoring on the test split failed: {one_line(last[0].failure.headline)}", [trial])
    merged: dict[str, list[Trial]] = {}
    for text, trials in groups.values():
        merged.setdefault(text, []).extend(trials)
    return merged
