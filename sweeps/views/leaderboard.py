"""The summary that `launch` ends with and `status` prints."""

from collections import Counter
from collections.abc import Callable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweeps.models.settings import Values
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.views.advice import rerun_command
from sweeps.views.comparison import ahead, answer, spread_text, unfinished_leader
from sweeps.views.console import plain_table
from sweeps.views.failures import causes, simulation, warnings
from sweeps.views.status import sweep_status, trial_status
from sweeps.views.steering import edges, front_lines
from sweeps.views.subject import Subject
from sweeps.views.wording import command, counted, duration, listed, number, printable

SHOWN = 12
STYLES = {
    "completed": "green",
    "pruned": "dim",
    "paused": "cyan",
    "failed": "red",
    "diverged": "red",
    "triaging": "yellow",
}


def searched(trial: Trial) -> Values:
    """The settings that the search chose, by axis."""
    return {axis: trial.config.value_of(axis) for axis in trial.created.point}


def settings_line(trial: Trial) -> str:
    """In full, so that they can be typed again."""
    return printable(" ".join(f"{axis.partition('.')[2]}={value}" for axis, value in searched(trial).items()))


def labels(trial: Trial) -> list[str]:
    change = trial.latest_training.plan.change if trial.attempts else None
    ended_by = trial.epochs[-1].ended_by if trial.epochs else None
    found = [
        change and f"with {change}",
        ended_by == "time_limit" and "time limit",
        *(a.kind for a in trial.warnings),
    ]
    return [label for label in dict.fromkeys(found) if isinstance(label, str)]


def ordered(state: State) -> list[Trial]:
    leader = unfinished_leader(state)
    others = (trial for trial in state.trials.values() if not trial.ranked and trial is not leader)
    return [*([leader] if leader else []), *state.ranking(), *sorted(others, key=lambda trial: trial.cost)]


def tally(state: State, running: bool) -> str:
    counts = Counter(trial_status(trial, running) for trial in state.trials.values())
    listed = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return f"{len(state.trials) - len(state.open)} of {counted(state.wanted, 'trial')} done" + (
        f" ({listed})" if listed else ""
    )


def _epochs_done(trial: Trial) -> str:
    steps = trial.stepped and trial.stepped.epoch_steps
    done = f"{trial.step / steps:.2f}" if steps else str(len(trial.epochs))
    return f"{done}/{most}" if (most := trial.config["train"].get("epochs")) else done


def trial_rows(trials: list[Trial], state: State, running: bool, baselines: bool = False) -> list[dict[str, str]]:
    """Cells by their headers, as `plain_table` takes them. A column with nothing in it is left out."""
    metric, seeded = state.sweep.ranking, any(trial.repeats for trial in trials)
    val, mean, test = (
        f">val {metric.label}{', first seed' if seeded else ''}",
        ">mean of seeds",
        f">test {metric.label}",
    )
    rows = [
        {
            "trial": trial.id,
            "model": trial.block,
            "status": trial_status(trial, running),
            ">epochs": _epochs_done(trial),
            mean: spread_text(trial.spread) if trial.spread and trial.repeats else "",
            val: number(trial.score),
            test: number(metric.of(trial.test.scores)) if trial.test else "",
            ">time": duration(sum(epoch.train_seconds for epoch in trial.epochs)),
            "settings": f"[{', '.join(labels(trial))}] ".removeprefix("[] ") + settings_line(trial),
        }
        for trial in trials
    ]
    for baseline in state.sweep.distinct_baselines if baselines else ():
        scores = {val: number(metric.of(baseline.val.scores)), test: number(metric.of(baseline.test.scores))}
        rows.append({"model": baseline.label, "status": "baseline", **scores})
    headers = ["trial", "model", "status", ">epochs", mean, val, test, ">time", "settings"]
    filled = [header for header in headers if any(row.get(header) for row in rows)]
    return [{header: row.get(header, "") for header in filled} for row in rows]


def trial_table(trials: list[Trial], state: State, running: bool, baselines: bool = False) -> Table:
    rows = trial_rows(trials, state, running, baselines)
    table = plain_table(*map(printable, rows[0] if rows else ()))
    for row in rows:
        cells = {header: Text(cell) for header, cell in row.items()}
        cells["status"].stylize(STYLES.get(row["status"], ""))
        cells.get("settings", Text()).highlight_regex(r"^\[.*?\]", "yellow")
        table.add_row(*cells.values(), style="cyan" if row["status"] == "baseline" else "")
    return table


def print_summary(console: Console, folder: Folder, state: State, subject: Subject, everything: bool = False) -> None:
    status = sweep_status(folder, state)

    def say(text: str = "", style: str = "") -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    say(f"{state.sweep.name}: {status}, {tally(state, status == 'running')}, {duration(state.elapsed)}", "bold")
    for line in (subject.line, *simulation(state)):
        say(line)
    if state.stopped and state.stopped.reason:
        say(state.stopped.reason, "yellow")
    trials, winners = ordered(state), {trial.id for trial in state.winners().values()}
    shown = [
        trial for place, trial in enumerate(trials) if everything or place < SHOWN or trial.id in winners or trial.live
    ]
    table = trial_table(shown, state, status == "running", baselines=True)
    console.line()
    console.print(table)
    console.line()
    if len(shown) < len(trials):
        say(f"{len(trials) - len(shown)} more: {command('status', folder, '--all')}\n", "dim")
    _print_troubles(say, folder, state)
    if status != "running" and (sentence := ahead(state, subject)):
        say(f"{sentence}\n", "yellow")
    if found := answer(state, subject):
        for place, (headline, *details) in enumerate(filter(None, [subject.final, [found.headline, *found.details]])):
            say(f"\n{headline}" if place else headline, "bold")
            for line in details:
                say(line, "yellow" if subject.lost and not place else "")
        for line in subject.notes:
            say(line)
        for line in subject.alarms:
            say(f"\nWARNING: {line}", "bold red")
        say()
    if lines := front_lines(state):
        say("No other trial beats these on every objective:", "bold")
        say("".join(f"  {line}\n" for line in lines))
    if lines := [f"{edge}\n" for edge in edges(state)] if status != "running" else []:
        say("".join(lines))
    _print_next(say, folder, state, subject, status)


def _print_troubles(say: Callable[..., None], folder: Folder, state: State) -> None:
    for cause in causes(state):
        say(f"{listed(cause.trials)}: {cause.headline}", "red")
        for sentence in cause.findings:
            say(f"  {sentence}")
        if cause.shared:
            say(f"  They share: {'; '.join(cause.shared)}.")
        say(f"  {folder.trial(cause.trials[0].id) / 'triage.md'}\n" if cause.trials[0].ending else "", "dim")
    if lines := [f"{listed(trials)}: {text}\n" for text, trials in warnings(state).items()]:
        say("".join(lines), "yellow")


def _print_next(say: Callable[..., None], folder: Folder, state: State, subject: Subject, status: str) -> None:
    steps = {}
    if status == "interrupted" or (status == "failed" and state.open):
        steps["go on"] = command("resume", folder)
    steps["report"] = (
        str(folder.report) if status != "running" and folder.report.exists() else command("report", folder)
    )
    if state.winners():
        steps |= subject.next_steps
    steps["MLflow"] = command("ui", folder)
    if failed := next((trial for trial in state.trials.values() if trial.ending in ("failed", "diverged")), None):
        steps["debug"] = rerun_command(folder, failed)
    if status == "finished" and (state.open or "time limit" in (state.search_ended or "")):
        steps["more time"] = command("resume", folder, "--time-limit", "1h")
    elif status == "finished":
        steps["more trials"] = command("resume", folder, "--trials", str(2 * state.wanted))
    if status == "finished" and edges(state):
        steps["new ranges"] = command("resume", folder, "--spec", "FILE")
    for purpose, text in steps.items():
        say(f"{purpose:<12}{text}")
