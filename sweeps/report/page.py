"""Assembles the report: one HTML file with no script and no outside resource."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jinja2

from sweeps.policy.front import front
from sweeps.record.events import Baseline
from sweeps.record.folder import Folder, write_whole
from sweeps.record.state import State
from sweeps.report import charts, findings, tables
from sweeps.report.drawing import Chart, Drawn, drawn
from sweeps.views import leaderboard, wording
from sweeps.views.advice import advice, rerun_command
from sweeps.views.comparison import ahead, answer
from sweeps.views.failures import causes, simulation, warnings
from sweeps.views.status import sweep_status
from sweeps.views.steering import edges
from sweeps.views.subject import Subject
from sweeps.views.triage_summary import replay_of, triage_summary

TEMPLATE = Path(__file__).with_name("page.html.jinja")


@dataclass(frozen=True)
class PageParts:
    """What a kind adds to the page."""

    template: Path = TEMPLATE  # one that extends ours
    context: Mapping[str, object] = field(default_factory=dict)
    charts: Mapping[str, list[Chart]] = field(default_factory=dict)
    baseline: Baseline | None = None  # to draw beside the learning curves
    groups: list[tables.Rows] | None = None  # in place of the trials by each setting


def _figures(state: State, label: str, more: PageParts) -> dict[str, list[Drawn]]:
    scored, diverged = findings.by_block(state), [t for t in state.trials.values() if t.ending == "diverged"]
    importances = {name: findings.importances(state.sweep.blocks[name], trials) for name, trials in scored.items()}
    found = {
        **more.charts,
        "seeds": charts.seeds(state, label),
        "front": charts.fronts(state, front(state)),
        "curves": charts.learning_curves(state, scored, label, more.baseline),
        "gradients": charts.gradient_norms(
            [*state.winners().values(), *diverged[:1]] or leaderboard.ordered(state)[:1]
        ),
        "importance": charts.importance(state, importances),
        "timeline": charts.timeline(state),
    }
    return {name: list(map(drawn, some)) for name, some in found.items()}


def _groups(state: State, label: str, more: PageParts) -> list[tables.Rows]:
    scored = findings.by_block(state)
    by_setting = (
        tables.compared(f"{name}, by setting", findings.by_choice(state.sweep.blocks[name], trials), label)
        for name, trials in scored.items()
    )
    return list(
        filter(None, [tables.compared("model", scored, label), *(by_setting if more.groups is None else more.groups)])
    )


def write_report(folder: Folder, state: State, subject: Subject, more: PageParts | None) -> Path:
    status, more = sweep_status(folder, state), more or PageParts()
    context = {
        "state": state,
        "status": status,
        "tally": leaderboard.tally(state, status == "running"),
        "simulation": simulation(state),
        "subject": subject,
        "answer": answer(state, subject),
        "ahead": ahead(state, subject),
        "go_on": wording.command("resume", folder) if status == "interrupted" else None,
        "edges": edges(state),
        "scores": tables.scores(state),
        "front": tables.objectives(state),
        "board": leaderboard.trial_rows(leaderboard.ordered(state), state, status == "running"),
        "groups": _groups(state, subject.metric, more),
        "causes": causes(state),
        "warnings": warnings(state),
        "figures": _figures(state, subject.metric, more),
        "advice": lambda trial: advice(trial, trial.failed[-1]),
        "triage": triage_summary,
        "cpu_failure": lambda trial: (replay := replay_of(trial, trial.failed[-1])) and replay.failure,
        "files": lambda trial: [name for name in ("triage.md", "repro.py") if (folder.trial(trial.id) / name).exists()],
        "rerun": partial(rerun_command, folder),
        "settings": leaderboard.settings_line,
        **more.context,
    }
    loader = jinja2.FileSystemLoader([TEMPLATE.parent, more.template.parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "duration": wording.duration,
        "counted": wording.counted,
        "listed": wording.listed,
        "json": partial(json.dumps, ensure_ascii=False),
    }
    write_whole(folder.report, environment.get_template(more.template.name).render(context).encode())
    return folder.report
