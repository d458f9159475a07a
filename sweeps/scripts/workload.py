"""The user's own scripts, as the driver sees them. It never runs their code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NoReturn, Self, override

from sweeps.errors import InputError
from sweeps.policy.effects import find_ineffective_settings, group_by_curve
from sweeps.record.events import Event, Facts
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.run.director import NoWinner
from sweeps.run.options import Options
from sweeps.run.workload import Workload
from sweeps.scripts.block import check_runnable
from sweeps.scripts.spec import ScriptSpec
from sweeps.scripts.subject import describe_ineffective
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.reports import Failure, Message, SavedOutside
from sweeps.trainers.run import Program
from sweeps.trainers.scripts.program import run_script
from sweeps.trainers.scripts.script import KEPT


@dataclass(frozen=True)
class Scripts(Workload):
    spec: ScriptSpec
    unstored_files: Mapping[str, bytes] = field(repr=False)  # as they were when this driver started

    @classmethod
    @override
    def new(cls, spec: ScriptSpec, table: object = None) -> Self:
        if table is not None:
            raise InputError("data: a script reads its own. Give it the path under `args`.")
        if spec.search.repeats > 1:
            raise InputError("search.repeats: a script's seed is its own to set. Sweep it as a setting.")
        notes = [f"train.{key} has no effect on a script. Make it a setting of the block." for key in spec.train]
        if swept := [note for note, value in zip(notes, spec.train.values(), strict=True) if isinstance(value, dict)]:
            raise InputError(swept[0])
        for name in spec.models:
            check_runnable(spec.block(name).script, f"models.{name}.")
        named = spec.model_copy(update={"name": spec.name or next(iter(spec.models))})
        named._notes = [*spec._notes, *notes]
        return cls(named, named.read_unstored_files())

    @classmethod
    @override
    def reopen(cls, spec: ScriptSpec, folder: Folder, table: Path | None) -> Self:
        if table:
            raise InputError("--data: this sweep's script reads its own data.")
        return cls(spec, spec.read_unstored_files())

    @override
    def resolved(self, spec: ScriptSpec, folder: Folder) -> ScriptSpec:
        metric = spec.metric.model_copy(update={"summary": spec.metric.summary or self.spec.metric.summary})
        return self.new(spec).spec.model_copy(update={"metric": metric})

    @override
    def other_code(self, spec: ScriptSpec, files: Mapping[str, bytes], folder: Folder) -> str | None:
        """A file that has come since is none of its trials' business, and nor is a spec that lies among them."""
        for name in spec.models.keys() & self.spec.models.keys():
            scripts = (one.block(name).script for one in (self.spec, spec))
            old, new = (replace(script, swept=[], shared=[], ranks=1, project_root="") for script in scripts)
            if changed := [key for key, value in vars(new).items() if value != getattr(old, key)]:
                return f"the {'command or args' if changed[0] == 'command' else changed[0]} of models.{name}"
        files = spec.read_unstored_files() | dict(files)
        programs = {f"{KEPT}{spec.block(name).script.program}" for name in spec.models}
        compared = (name for name in files if name in programs or (folder.code / name).exists() or name in spec.setup)
        return super().other_code(
            spec, {name: files[name] for name in compared if not _is_spec(name, files[name])}, folder
        )

    @staticmethod
    @override
    def module(folder: Folder, state: State, trial: Trial) -> NoReturn:
        raise InputError("A script saves its own model. Sweep.files() is the folder that holds what it wrote.")

    @property
    @override
    def program(self) -> Program:
        return partial(run_script, self.unstored_files)

    @override
    def adapt_attempt(self, state: State, trial: Trial, attempt: Attempt) -> Attempt:
        # Until a script is known to make no backward pass, its scores are held, in case they are of one epoch.
        finished = [peer for peer in state.trials.values() if peer.block == trial.block and peer.ending == "completed"]
        expects_backward = not finished or any(not peer.scored or peer.scored.has_backward for peer in finished)
        details = attempt.config.details | {"expects_backward": expects_backward, "sweep_start_time": state.created_at}
        return replace(attempt, config=replace(attempt.config, details=details))

    @override
    def is_concluded(self, state: State) -> bool:
        return not state.open

    @override
    def conclude(self, folder: Folder, state: State, options: Options) -> Iterable[Sequence[Event]]:
        curves = group_by_curve(state.trials.values())
        if len(curves[0] if curves else ()) == len(state.trials) and (findings := find_ineffective_settings(state)):
            raise NoWinner(f"No trial is better than another. {describe_ineffective(*findings[0])}")
        return ()

    def _scripts(self) -> str:
        scripts = self.spec.get_scripts()
        return ", ".join(dict.fromkeys(Path(script.program or script.command[0]).name for script in scripts))

    @override
    def facts(self) -> Facts:
        return {"name": self._scripts(), "notes": list(self.spec._notes)}

    @override
    def plan(self) -> dict[str, str]:
        scripts = self.spec.get_scripts()
        return {
            "script": self._scripts(),
            "notes": " ".join(self.spec._notes),
            "workdir": ", ".join(dict.fromkeys(script.workdir for script in scripts)),
            "project": ", ".join(dict.fromkeys(script.project_root for script in scripts)),
        }

    @override
    def refusal(self, state: State, trial: Trial, messages: Sequence[Message]) -> str | None:
        """Once a trial of a block has completed, arguments that are rejected are one config's fault alone."""
        for message in messages:
            match message:
                case SavedOutside(path) if (first := state.saved_outside[path]) != trial.id:
                    return (
                        f"Trials {first} and {trial.id} both save to {path}, so one could read the other's weights. "
                        "Give the script a path within its workdir, or if that is meant, name it under `shared`."
                    )
                case Failure("refused" | "usage" as cause):
                    if cause == "refused" or trial.block not in state.winners():
                        return f"models.{trial.block}: {message.message}"
        return None


def _is_spec(name: str, content: bytes) -> bool:
    return name.endswith((".yaml", ".yml", ".json")) and bool(
        re.search(rb"""\b(script|program|command)["']?\s*:""", content)
    )
