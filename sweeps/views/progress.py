"""Shows a sweep as it runs: a line for each event worth one, and on a terminal a live table below."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live

from sweeps.record import events
from sweeps.record.journal import Journal
from sweeps.record.state import State
from sweeps.trainers.reports import Alert, Epoch, Failure, Isolated, Passed, Stepped
from sweeps.views.leaderboard import labels, settings_line, tally, trial_table
from sweeps.views.verdicts import module_sentence
from sweeps.views.wording import duration, located, number, one_line, printable

STEP_LINE_EVERY = 55  # seconds


def describe(event: events.Event, state: State) -> str | None:
    trial = state.trials.get(getattr(event, "trial", None) or "")
    if trial is None:
        if isinstance(event, events.Shortlisted):
            return f"Further seeds for {', '.join(event.trials)}."
        return event.reason if isinstance(event, events.SearchEnded) else None
    match event:
        case events.TrialCreated():
            text = f"started: {settings_line(trial)}".removesuffix(": ")
        case events.AttemptStarted(kind="train") if trial.attempts[0].plan is not event:
            text = "going on"
        case events.Paused():
            text = f"paused: val {state.sweep.ranking.label} {number(trial.score)} by epoch {len(trial.epochs)}"
        case events.AttemptStarted(kind=kind, change=change, repeat=repeat) if kind != "train":
            doing = {
                "replay": "replaying on the CPU",
                "test": "scoring on the test split",
                "repeat": f"training with seed {repeat + 1}",
                "refit": "training again, on all rows",
                "experiment": f"trying {change}",
                "isolate": "looking for the smallest module that fails",
            }
            text = doing.get(kind, f"going on with {change}")
        case events.Reported(report=Failure() as failure):
            text = f"{failure.cause if failure.blameless else 'error'} {failure.when}: {one_line(failure.headline)}"
        case events.Reported(report=Epoch(ended_by=str()), repeat=repeat) if repeat in trial.repeats:
            text = f"seed {repeat + 1}: val {state.sweep.ranking.label} {number(trial.repeats[repeat].score)}"
        case events.Reported(report=Stepped(step, epoch_steps, log)) if epoch_steps:
            epoch, taken = divmod(step, epoch_steps)
            text = f"epoch {epoch + 1}, step {taken:,} of {epoch_steps:,}"
            text += "".join(f": loss {number(loss)}" for _, loss in log.points("train/loss")[-1:])
        case events.Reported(report=Passed(objection)):
            text = f"passed, but {objection}" if objection else "passed"
        case events.Reported(report=Isolated() as found):
            text = module_sentence(found) or "no module fails alone"
        case events.Retired(card=card):
            text = f"retired {card}: the failure follows that card"
        case events.Reported(report=Alert(kind, message, where)) if kind != "setting":  # said before any trial
            text = f"warning: {located(message, where, 400)}"
        case events.Judged(verdict=verdict):
            text = f"verdict: {verdict}"
        case events.Concluded(status=status):
            score = f": val {state.sweep.ranking.label} {number(trial.score)} by epoch {len(trial.epochs)}" * bool(
                trial.epochs
            )
            text = " ".join([f"{status}{score}", *(f"[{label}]" for label in labels(trial))])
        case _:
            return None
    return f"{trial.id} {trial.block} {text}"


class Progress:
    """With no console, it is silent."""

    def __init__(self, console: Console | None = None) -> None:
        self.console = console or Console(quiet=True, markup=False)
        self.began = time.monotonic()
        self._stepped: dict[str, float] = {}  # when each trial's step was last shown

    def say(self, text: str) -> None:
        self.console.print(printable(text), soft_wrap=True)

    def started(self, dashboard: str | None, device: str, demand: object, slots: int, sharing: bool) -> None:
        if dashboard:
            self.say(f"Ray dashboard: {dashboard}")
        if sharing and slots > 1:
            self.say(f"Training on {device}, each with {demand} at first. Small trials then share, {slots} at most.")
        else:
            self.say(f"Training on {device}, {slots} at a time, each with {demand}.")

    def _is_news(self, entry: events.Entry) -> bool:
        if isinstance(entry.event, events.Reported) and isinstance(entry.event.report, Stepped):
            if entry.at < self._stepped.get(entry.event.trial, 0) + STEP_LINE_EVERY:
                return False
            self._stepped[entry.event.trial] = entry.at
        return True

    @contextlib.contextmanager
    def following(self, journal: Journal) -> Iterator[Callable[[int], None]]:
        """Gives a function to call often, with the number of trials that the cluster has room for."""
        seen, drawn, had_room = len(journal.entries), 0.0, True
        state = journal.state

        def refresh(room: int) -> None:
            nonlocal seen, drawn, had_room
            fresh, clock = journal.entries[seen:], time.monotonic() - self.began
            seen += len(fresh)
            lines = [describe(entry.event, state) for entry in fresh if self._is_news(entry)]
            if had_room and not room:
                lines.append("The cluster has no room for a trial. Waiting for a node; Ctrl-C is safe.")
            had_room = room > 0
            for line in filter(None, lines):
                self.say(f"{int(clock // 60):3d}:{int(clock % 60):02d} {line}")
            if live.is_started and clock - drawn > 0.5:
                drawn = clock
                trials = [*list(state.live.values())[:12], *(t for t in state.ranking()[:3] if not t.live)]
                live.update(
                    Group("", f"{tally(state, True)}, {duration(clock)}", trial_table(trials, state, True)),
                    refresh=True,
                )

        live = Live(
            console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        with live if self.console.is_terminal else contextlib.nullcontext():
            yield refresh
            refresh(1)
