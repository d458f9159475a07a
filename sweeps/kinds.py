"""The table of the kinds of work, and what the API and the command line do by way of it."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from sweeps.errors import InputError
from sweeps.forecasting.spec.schema import ForecastSpec
from sweeps.forecasting.views import subject as forecasts
from sweeps.record.folder import Folder
from sweeps.record.inputs import stored_spec
from sweeps.record.journal import has_driver
from sweeps.record.state import State
from sweeps.run.workload import Kind, Workload
from sweeps.scripts import subject as scripts
from sweeps.scripts.spec import ScriptSpec
from sweeps.scripts.wandb import from_wandb
from sweeps.spec import load
from sweeps.spec.json_schema import Schema, train_section
from sweeps.spec.schema import Spec
from sweeps.tasks import subject as tasks
from sweeps.tasks.spec import TaskSpec, with_task
from sweeps.tracking.store import relocate
from sweeps.upgrade.folders import find_table, upgrade

if TYPE_CHECKING:
    from sweeps.run.launch import Launch
    from sweeps.run.steering import Steering

# A spec is of the first kind that owns one of its blocks, and otherwise of the last.
KINDS = [
    Kind("task", TaskSpec, lambda: resolve_name("sweeps.tasks.workload:Tasks"), tasks.subject),
    Kind("script", ScriptSpec, lambda: resolve_name("sweeps.scripts.workload:Scripts"), scripts.subject),
    Kind(
        "forecasting",
        ForecastSpec,
        lambda: resolve_name("sweeps.forecasting.workload:Forecasting"),
        forecasts.subject,
        forecasts.page,
    ),
]


def kind_of(state: State) -> Kind:
    if not (found := [kind for kind in KINDS if kind.name == state.sweep.kind]):
        raise InputError(f'This sweep is of the kind "{state.sweep.kind}", from a newer version. Upgrade sde-sweeps.')
    return found[0]


def opened(path: str | Path) -> tuple[Folder, State, Kind]:
    """Upgraded if it is old. If it has moved, MLflow's paths follow, and with them any model that was registered."""
    state = (folder := upgrade(path)).state()
    if folder.is_writable and not has_driver(folder.journal):
        with contextlib.suppress(sqlite3.Error):  # `ui` and `resume` will say what is wrong with it
            relocate(folder)
    return folder, state, kind_of(state)


def _kind_for(spec: Spec) -> Kind:
    return next(kind for kind in KINDS if type(spec) is kind.spec)


def _written_kind(document: load.Document) -> Kind:
    blocks = load.written_blocks(document).values()
    return next((kind for kind in KINDS if any(kind.spec.owns(block, kind.name) for block in blocks)), KINDS[-1])


def load_spec(
    source: str | Path | Mapping[str, Any] | None, overrides: Mapping[str, Any] | None = None, task: str | None = None
) -> Spec:
    """Paths come out absolute: a file's are relative to that file, and all others to the working folder."""
    file = Path(source) if isinstance(source, str | Path) else None
    with load.naming(file):
        document = load.read_document(file) if file else load.plain(source or {})
        _map_paths(document, load.absolute(folder := file.parent if file else Path()))
        is_script = task is None and load.is_wandb(document) and document.keys() & {"program", "command"}
        document, notes = from_wandb(document, folder) if is_script else with_task(document, task)
        for key, value in (overrides or {}).items():
            load.assign(document, key, value)
        _map_paths(document, load.absolute(Path()))
        form = _written_kind(document).spec
        spec = load.validate(form, form.completed(document, folder))
        spec.blocks()
        spec._notes = notes
        return spec


def _map_paths(document: load.Document, change: Callable[[str], str]) -> None:
    load.map_code_paths(document, _written_kind(document).spec.code_keys, change)
    for kind in KINDS:
        kind.spec.map_paths(document, change)


def prepare(spec: Spec, table: object = None) -> Workload:
    return _kind_for(spec).workload().new(spec, table)


def plan_launch(spec: Spec, out: str | Path | None, table: object = None) -> Launch:
    from sweeps.run import launch

    return launch.plan_launch(_kind_for(spec), spec, out, table)


def steering(
    folder: Folder, trials: int | None, time_limit: float | str | None, source: str | Path | Mapping[str, Any] | None
) -> Steering:
    """A spec that leaves its task to `--task`, as a W&B file does, gets the sweep's."""
    from sweeps.run.steering import Steering

    if source is None:
        return Steering(trials, time_limit)
    with load.naming(file := Path(source) if isinstance(source, str | Path) else None):
        document = load.read_document(file) if file else load.plain(source)
    state, blocks = folder.state(), load.written_blocks(document).values()
    lacks_task = state.sweep.kind == "task" and not any("task" in block for block in blocks)
    task = next(iter(stored_spec(folder, TaskSpec).models.values()))["task"] if lacks_task else None
    return Steering(trials, time_limit, load_spec(source, task=task and str(folder.code / task)))


def reopen(folder: Folder, table: Path | None = None) -> Workload:
    find_table(folder, table)
    kind = kind_of(folder.state())
    return kind.workload().reopen(stored_spec(folder, kind.spec), folder, table)


def json_schema() -> Schema:
    """One for all kinds, so that an editor can complete a spec before it is known which it is."""
    schemas = [kind.spec.model_json_schema() for kind in KINDS]
    merged = {part: {k: v for schema in schemas for k, v in schema[part].items()} for part in ("properties", "$defs")}
    metrics = [schema["properties"]["metric"] for schema in schemas]
    blocks = [block for kind in reversed(KINDS) for block in kind.spec.block_schemas()]
    merged["properties"] |= {
        "metric": {"anyOf": [*metrics, {"type": "array", "items": {"anyOf": metrics}, "minItems": 1}]},
        "train": train_section(),
        "models": {"type": "object", "additionalProperties": {"anyOf": blocks}},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schemas[-1], **merged, "title": "Spec"}
