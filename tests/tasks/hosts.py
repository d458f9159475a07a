"""Shorthands for running the user code of this folder, as one attempt or as a sweep."""

from pathlib import Path

from sweeps.trainers.forecasting.forecast_objective import forecast_program
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.group import Group
from sweeps.trainers.run import run
from sweeps.trainers.settings import Metric
from sweeps.trainers.tasks.task_objective import task_program
from sweeps.trainers.worker import Worker
from tests.kit import attempt, waves
from tests.sweeping import run_sweep

HERE = Path(__file__).parent
SDE = {"encoder": 4, "state": 3, "paths": 2, "eval_paths": 4}
HOSTS = ("task", "plug-in", "dynamics")
BODIES = (
    "Unfreezes",
    "StaysFrozen",
    "UsesUpAList",
    "Normalised",
    "Lazy",
    "Sparse",
    "Tied",
    "ExtraState",
    "Checkpointed",
)


def hosted(host, body, dynamics="Dynamics", **settings):
    options = {"body": body, "sizes": [5]}
    if host == "dynamics":
        source = f"ordinary.py:{dynamics}"
        return ModelConfig("sde", SDE | {"dynamics": source} | settings, options, source)
    family, name = ("task", "Task") if host == "task" else ("plugin", "PlugIn")
    return ModelConfig(family, options=options, source=f"ordinary.py:{name}")


def attempt_for(model, kind="train", train=None, **options):
    if model.family == "task":
        options.setdefault("metric", Metric())
        train = {"schedule": "constant", "clip": None, "patience": None} | (train or {})
    return attempt(model, kind, train, **options)


def messages(one, group=None, code=HERE):
    """A forecaster has 49 windows and `Task` 49 items, so a batch of 16 leaves one."""
    program = task_program(0) if one.config.details["family"] == "task" else forecast_program(waves(49))
    return list(run(program, one, Worker(code, group or Group())))


def sample(name, **settings):
    return {"task": f"{HERE / 'samples.py'}:{name}", **settings}


def sweep_of(out, models, cluster=None, whole=False, **sections):
    defaults = {
        "search": {"method": "grid", "scheduler": "none", "concurrency": 1},
        "train": {"epochs": 2, "batch_size": 16, "lr": 0.05},
    }
    spec = {"models": models, **sections, **{name: defaults[name] | sections.get(name, {}) for name in defaults}}
    return run_sweep(spec, out, cluster=cluster, whole=whole)
