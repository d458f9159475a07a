"""What MLflow shows at the top of a run or a model, in Markdown."""

from collections.abc import Iterable

from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.trainers.settings import Metric
from sweeps.views.advice import advice, warning_texts
from sweeps.views.comparison import answer
from sweeps.views.failures import causes, simulation
from sweeps.views.leaderboard import settings_line
from sweeps.views.status import trial_status
from sweeps.views.subject import Subject
from sweeps.views.triage_note import plain
from sweeps.views.triage_summary import line_at_fault
from sweeps.views.verdicts import findings
from sweeps.views.wording import counted, listed, located, number, on_simulation

TAG = "mlflow.note.content"
MAX_LETTERS = 5000  # in a tag


def of_trial(trial: Trial, metric: Metric, running: bool) -> str:
    """What is wrong comes first, since a list of runs shows only the start."""
    lines = []
    for failed in trial.failed[-1:]:
        assert failed.failure
        lines += [located(failed.failure.headline, line_at_fault(trial, failed)), " ".join(findings(trial, failed))]
        lines += [advice(trial, failed), *on_simulation([failed.plan.device])]
    lines += [f"Warning: {text}" for text in warning_texts(trial.warnings)]
    score = f", with a val {metric.label} of {number(trial.score)} after {counted(len(trial.epochs), 'epoch')}"
    return _markdown([*lines, f"{trial_status(trial, running).capitalize()}{score if trial.best else ''}."])


def of_sweep(state: State, subject: Subject) -> str:
    failures = (f"{listed(cause.trials)}: {cause.headline} {cause.findings[0]}" for cause in causes(state))
    return _markdown([*_result(state, subject), *failures, *simulation(state)])


def of_model(state: State, subject: Subject) -> str:
    return _markdown(_result(state, subject))


def _result(state: State, subject: Subject) -> list[str]:
    lines = [subject.line, *(f"WARNING: {line}" for line in subject.alarms), " ".join(subject.final)]
    if found := answer(state, subject):
        settings = settings_line(found.winner)
        lines += [" ".join([found.headline, *found.details]), settings and f"Its settings: {settings}"]
    return lines


def _markdown(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(plain(text) for text in paragraphs if text)[:MAX_LETTERS]
