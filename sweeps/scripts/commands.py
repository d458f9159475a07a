"""The commands that are shown for a script's trial."""

import shlex
from pathlib import Path

from sweeps.record.folder import Folder
from sweeps.record.trial import Trial
from sweeps.trainers.scripts.script import KEPT, Script
from sweeps.views.wording import command


def get_arguments(trial: Trial, variable_format: str = "${}") -> list[str]:
    """Return its command line within its working directory, with the name of each variable and not the value."""
    return Script.of(trial.config).command_line(trial.config["model"], ".", "settings.json", variable_format.format)


def format_repeat_command(folder: Folder, trial: Trial) -> str:
    """Return the script's own command if that trains what the trial did, and otherwise `sweeps rerun`."""
    if trial.standalone is None or _has_project_changed(folder):
        return command("rerun", folder, trial.id, *(["--with-fix"] if trial.latest_training.plan.change else []))
    assignments = [
        f"{name}={shlex.quote(value)}" + (':"$PATH"' if name == "PATH" else "")
        for name, value in trial.standalone.variables.items()
    ]
    words = [part for word in get_arguments(trial, "\0{}\0") for part in trial.respelt.get(word, [word])]
    return " ".join(["cd", shlex.quote(Script.of(trial.config).workdir), "&&", *assignments, *map(_quote, words)])


def _quote(word: str) -> str:
    """Quote it for a shell. Each name between two NUL characters is a variable to expand."""
    parts = word.split("\0")
    quoted = (f'"${part}"' if index % 2 else shlex.quote(part) for index, part in enumerate(parts) if part)
    return "".join(quoted) or "''"


def _has_project_changed(folder: Folder) -> bool:
    copies = [path for path in (folder.code / KEPT).rglob("*") if path.is_file()]
    try:
        return any(path.read_bytes() != Path("/", path.relative_to(folder.code / KEPT)).read_bytes() for path in copies)
    except OSError:
        return True
