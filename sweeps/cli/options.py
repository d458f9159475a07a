"""The arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sweeps.errors import InputError

if TYPE_CHECKING:
    from sweeps.record.folder import Folder
    from sweeps.record.state import State
    from sweeps.run.workload import Kind

Directory = Annotated[Path, Argument(metavar="DIR", help="The sweep's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="The table: CSV, TSV, JSON, Parquet or Excel.")]
MovedData = Annotated[
    Path | None, Option("--data", metavar="FILE", help="Where the sweep's table is, if it has moved.")
]
Time = Annotated[list[str] | None, Option(metavar="COLUMN", help="The time column. Repeat it for a time in parts.")]
Target = Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to forecast. Repeatable.")]
Input = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column that models see. Repeatable. Default: the targets.")
]
Id = Annotated[list[str] | None, Option(metavar="COLUMN", help="A column that tells series apart. Repeatable.")]
Missing = Annotated[list[str] | None, Option(metavar="VALUE", help="A value that means missing. Repeatable.")]
Lookback = Annotated[int | None, Option(metavar="STEPS", help="Steps that a model sees.")]
Horizon = Annotated[int | None, Option(metavar="STEPS", help="Steps to forecast.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY.PATH=YAML", help="Override any key of the spec. Repeatable.")
]
Address = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="A running Ray cluster, auto, or in-process for no Ray. Default: RAY_ADDRESS."),
]
Task = Annotated[str | None, Option(metavar="FILE.py:CLASS", help="Your own model, with its data and its loss.")]
Dashboard = Annotated[bool, Option(help="Whether a Ray that is started here has a dashboard.")]

_KEYS = {
    "data": "data.path",
    "time": "data.time",
    "target": "data.targets",
    "input": "data.inputs",
    "id": "data.id",
    "missing": "data.missing",
    "lookback": "data.lookback",
    "horizon": "data.horizon",
    "trials": "search.trials",
}


def overrides(arguments: dict[str, Any]) -> dict[str, Any]:
    """The spec's keys that a command's arguments set."""
    from sweeps.spec.load import parse_assignment

    flags = {key: arguments[name] for name, key in _KEYS.items() if arguments.get(name) not in (None, [])}
    return dict(map(parse_assignment, arguments["assignments"] or [])) | flags


def check_writable(file: Path, sources: list[Path | None]) -> None:
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file.")
    if any(source and source.resolve() == file.resolve() for source in sources):
        raise InputError(f"{file} is the table itself. Choose another file to write.")


def opened(directory: Path) -> "tuple[Folder, State, Kind]":
    from sweeps import kinds

    return kinds.opened(directory)
