"""The user's own tasks, as the driver sees them. It never runs their code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, override

from torch import nn

from sweeps.errors import InputError
from sweeps.record.events import Facts
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.run.workload import Workload
from sweeps.tasks.saved import EXPORT, Export, ModuleRecipe
from sweeps.tasks.spec import TRAIN_DEFAULTS, TaskSpec
from sweeps.tracking.models import save_model
from sweeps.trainers.optimizers import Interval
from sweeps.trainers.run import Program
from sweeps.trainers.state.checkpoint import TrainingState
from sweeps.trainers.state.portable import loaded
from sweeps.trainers.tasks.task_objective import task_program


@dataclass(frozen=True)
class Tasks(Workload):
    spec: TaskSpec
    default_interval: Interval | None = None
    has_preflight = True

    @classmethod
    @override
    def new(cls, spec: TaskSpec, table: object = None) -> Self:
        if table is not None:
            raise InputError("data: a task brings its own, from its method `data`. Leave out the table.")
        name = spec.name or next(iter(spec.models.values()))["task"].rpartition(":")[2]
        return cls(spec.model_copy(update={"name": name, "train": TRAIN_DEFAULTS | spec.train}))

    @classmethod
    @override
    def reopen(cls, spec: TaskSpec, folder: Folder, table: Path | None) -> Self:
        if table:
            raise InputError("--data: this sweep's task brings its own data.")
        interval = folder.state().results.get("default_interval")
        return cls(spec, interval.value if interval else None)

    @override
    def resolved(self, spec: TaskSpec, folder: Folder) -> TaskSpec:
        """Its data is compared on a worker, as at any resume."""
        return self.new(spec).spec.model_copy(update={"workdir": self.spec.workdir})

    @staticmethod
    @override
    def module(folder: Folder, state: State, trial: Trial) -> nn.Module:
        return _recipe(state, trial).module(_tensors(folder, trial), folder.code)

    @property
    @override
    def program(self) -> Program:
        return task_program(self.spec.search.seed, self.default_interval)

    @property
    @override
    def workdir(self) -> str | None:
        return self.spec.workdir

    def _tasks(self) -> str:
        return ", ".join(dict.fromkeys(Path(block["task"]).name for block in self.spec.models.values()))

    @override
    def facts(self) -> Facts:
        return {"name": self._tasks(), "notes": list(self.spec._notes)}

    @override
    def plan(self) -> dict[str, str]:
        return {"task": self._tasks(), "notes": " ".join(self.spec._notes), "workdir": self.workdir or ""}

    @override
    def export(self, folder: Folder, state: State) -> None:
        best = state.ranking()[0]
        model = EXPORT.dump_json(Export(_recipe(state, best)), indent=1), _tensors(folder, best)
        save_model(folder, "task_pyfunc.py", model, True, (), metadata={"sweep": state.sweep.name, "trial": best.id})


def _recipe(state: State, trial: Trial) -> ModuleRecipe:
    return ModuleRecipe(trial.config, trial.created.seed, state.sweep.seed, state.sweep.setup, state.sweep.workdir)


def _tensors(folder: Folder, trial: Trial) -> dict[str, Any]:
    best, left = TrainingState.load(folder.weights_of(trial)).best, folder.left_by_data(trial.id)
    return {"snapshot": vars(best), "left": loaded(left.read_bytes()) if left.exists() else {}}
