"""Writes the manual's reference pages from the code: `make docs`. A test fails if one is out of date."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import sweeps
from sweeps.cli import app
from sweeps.forecasting.spec.schema import Data, Final, ForecastSpec, Split
from sweeps.models.sde.solvers import SOLVERS
from sweeps.models.settings import FrameSettings, LSTMSettings, SDESettings
from sweeps.scripts.block import ScriptKeys
from sweeps.scripts.spec import ScriptRanking, ScriptSpec
from sweeps.spec.schema import Resources, Search, Tracking, Triage
from sweeps.tasks.spec import TaskSpec
from sweeps.trainers.settings import TrainSettings

HERE = Path(__file__).parent
Row = tuple[str, ...]


def table(headers: Row, rows: Iterable[Row]) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "\n".join(
        f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in row)} |" for row in lines
    )


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def key(name: str, default: object, annotation: Any, meaning: str) -> Row:
    among = [f"`{choice}`" for choice in dict.fromkeys(choices(annotation))]
    plain = isinstance(default, str | int | float)
    shown = f"`{default if isinstance(default, str) else json.dumps(default)}`" if plain else ""
    return f"`{name}`", shown, meaning + (f" One of {', '.join(among)}." if len(among) > 1 else "")


def keys(*kinds: type, without: Iterable[str] = ()) -> str:
    """Those with no description have a table of their own."""
    rows = {}
    for kind in kinds:
        if issubclass(kind, BaseModel):
            found = [(name, f.default, f.annotation, f.description) for name, f in kind.model_fields.items()]
        else:
            found = [(f.name, f.default, f.type, f.metadata["description"]) for f in dataclasses.fields(kind)]
        rows |= {one[0]: key(*one) for one in found if one[3] and one[0] not in without}
    return table(("key", "default", "meaning"), rows.values())


def spec() -> Iterator[str]:
    shared = [field.name for field in dataclasses.fields(FrameSettings)]
    yield "# The spec"
    yield (
        "A spec is a YAML file, with paths relative to itself. `launch --dry-run` checks one, and\n"
        "`--set key.path=VALUE` overrides any key. A duration is seconds, or text like `1h30m`. Any setting under\n"
        "`train` or `models` may be a [search space](search.md#search-spaces)."
    )
    yield (
        "For completion in an editor, save `sweeps schema > sweep.schema.json`, and start the spec with\n"
        "`# yaml-language-server: $schema=sweep.schema.json`."
    )
    sections = {
        "Top level": (
            "The other top-level keys are the sections below.",
            keys(TaskSpec, ScriptSpec, ForecastSpec, without=["metric"]),
        ),
        "`metric`": ("For a table, a name alone: [one of its scores](data.md#scores).", keys(ScriptRanking)),
        "`search`": ("See [The search](search.md).", keys(Search)),
        "`resources`": ("See [GPUs and clusters](running.md).", keys(Resources)),
        "`triage`": ("See [Triage](triage.md).", keys(Triage)),
        "`tracking`": ("See [MLflow](results.md#mlflow).", keys(Tracking)),
        "`train`": (
            "For tasks and tables. A block may have a `train` of its own. For a task, `schedule` defaults to\n"
            "`constant`, and `clip` and `patience` to none.",
            keys(TrainSettings),
        ),
        "`data`": ("For a table. See [Tables](data.md).", keys(Data)),
        "`data.split`": ("Each series is cut in time order.", keys(Split)),
        "`final`": ("For a table. See [Forecasts](forecasts.md).", keys(Final)),
        "`models`": (
            "Each named block is a [script](#a-scripts-block), a [task](tasks.md), or a [forecaster](models.md). A\n"
            "forecaster's `type` is `lstm` or `sde`, and defaults to its name. Both types take these:",
            keys(FrameSettings),
        ),
        "An `lstm` block": (keys(LSTMSettings, without=shared),),
        "An `sde` block": (keys(SDESettings, without=shared),),
        "Solvers": (
            table(
                ("solver", "`sde_type`", "`noise`", "fused"),
                (
                    (f"`{name}`", ", ".join(row.sde_types), ", ".join(row.noises), "yes" if row.scheme else "no")
                    for name, row in SOLVERS.items()
                ),
            ),
        ),
        "A script's block": ("Any other key is a setting. See [Scripts](scripts.md).", keys(ScriptKeys)),
    }
    for heading, parts in sections.items():
        yield from (f"## {heading}", *parts)


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "`sweeps` and `python -m sweeps` are the same."
    yield "The exit status is 0 for success, 1 for a failure and 2 for bad input."
    for name, command in typer.main.get_command(app).commands.items():
        context, rows = command.make_context(name, [], resilient_parsing=True), []
        for parameter in command.params:
            usage, meaning = parameter.get_help_record(context)
            rows.append((f"`{usage}`", re.sub(r"\s*\[required\]", "", meaning)))
        yield from (f"## {name}", f"    sweeps {name} {' '.join(command.collect_usage_pieces(context))}", command.help)
        yield from [table(("argument", "meaning"), rows)] if rows else ()


def function(name: str, one: Any) -> Iterator[str]:
    signature = inspect.signature(one)  # noqa: TID251 - these are our own functions
    bare = [part.replace(annotation=part.empty) for part in signature.parameters.values() if part.name != "self"]
    yield f"```python\n{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}\n```"
    yield inspect.getdoc(one)


def python() -> Iterator[str]:
    yield from ("# Python", "These names are the whole public API.")
    for name in sorted(sweeps.__all__, key=lambda name: name[0].isupper()):
        yield f"## {name}"
        if not inspect.isclass(one := getattr(sweeps, name)):
            yield from function(f"sweeps.{name}", one)
            continue
        yield inspect.getdoc(one)
        for method, body in vars(one).items():
            if inspect.isfunction(body) and body.__doc__ and not method.startswith("_"):
                yield from function(f"{name}.{method}", body)


def pages() -> dict[Path, str]:
    note = "<!-- Generated from the code by `make docs`. -->"
    return {HERE / f"{page.__name__}.md": "\n\n".join([note, *page()]) + "\n" for page in (spec, commands, python)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
