"""What the summary and the report say of a sweep over the user's own tasks."""

from typing import Any

from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.views.subject import Subject
from sweeps.views.wording import one_line


def module_call(folder: Folder) -> str:
    return f"sweeps.open_sweep({str(folder.root)!r}).module()"


def subject(folder: Folder, state: State) -> Subject:
    sweep = state.sweep
    line = one_line(f"{sweep.data['name']}: {sweep.goal} val {sweep.ranking.label}", limit=400)
    status = {"task": "own", "final": None}
    winners: dict[str, Any] = {
        trial.id: {"own_units": trial.test and {}, "check": None} for trial in state.winners().values()
    }
    steps = {"in Python": module_call(folder)}
    return Subject(line, sweep.ranking.label, next_steps=steps, status=status, status_of_winners=winners)
