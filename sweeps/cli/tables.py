"""The commands for getting from a table or a script to a spec."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sweeps.cli import options
from sweeps.errors import InputError

if TYPE_CHECKING:
    from sweeps.forecasting.spec.schema import ForecastSpec


def _table_spec(changes: dict[str, object]) -> "ForecastSpec":
    from sweeps.forecasting.spec.schema import ForecastSpec
    from sweeps.kinds import load_spec

    if not isinstance(spec := load_spec(None, changes), ForecastSpec):
        raise InputError("--set: this command reads a table, and a task has none.")
    return spec


def inspect(
    data: Annotated[Path, Argument(metavar="FILE", help="The table.", show_default=False)],
    time: options.Time = None,
    target: options.Target = None,
    input: options.Input = None,
    id: options.Id = None,
    missing: options.Missing = None,
    lookback: options.Lookback = None,
    horizon: options.Horizon = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Show how a table is read."""
    changes = options.overrides(locals())
    from sweeps.forecasting.data.grid import check_absent, settled
    from sweeps.forecasting.tables.table import read_table
    from sweeps.forecasting.views.table import print_table, summarise
    from sweeps.views.console import make_console

    section = _table_spec(changes).data
    table = settled(read_table(data, section))
    targets = section.targets or (table.numeric if len(table.numeric) == 1 else [])
    for name in [*section.targets, *section.inputs, *section.known_ahead] or table.problems:
        table.column(name, "--target or --input")
    for name in (table.column(name, "--target") for name in targets):
        if name in table.numeric:
            check_absent(table, name)
    if as_json:
        print(json.dumps(summarise(table), indent=1))
    else:
        print_table(make_console(), table.name, summarise(table))


def init(
    data: options.Data = None,
    script: Annotated[Path | None, Option(metavar="FILE.py", help="Your training script, in place of a table.")] = None,
    time: options.Time = None,
    target: options.Target = None,
    input: options.Input = None,
    id: options.Id = None,
    missing: options.Missing = None,
    lookback: options.Lookback = None,
    horizon: options.Horizon = None,
    assignments: options.Set = None,
    out: Annotated[Path, Option(metavar="FILE", help="The spec to write.")] = Path("sweep.yaml"),
) -> None:
    """Write a commented spec to start from, for a script or a table."""
    changes = options.overrides(locals())
    if out.exists():
        raise InputError(f"{out} exists. Remove it, or choose another file with --out.")
    if script and changes:
        raise InputError(f"--script takes only --out. Edit the rest in {out}.")
    if not (source := script or data):
        raise InputError("Name a script with --script, or a table with --data.")

    from sweeps.record.folder import write_whole

    path = str(source) if source.is_absolute() else os.path.relpath(source.resolve(), out.resolve().parent)
    text, notes = _for_script(script, path) if script else _for_table(changes, path, out)
    write_whole(out, text.encode())
    from sweeps.views.wording import format_command

    print(*notes, f"Wrote {out}. Run it with: {format_command('launch', str(out))}", sep="\n")


def _for_script(script: Path, path: str) -> tuple[str, list[str]]:
    from sweeps.scripts.outline import outline
    from sweeps.scripts.template import commented_spec

    return commented_spec(outline(script), path)


def _for_table(changes: dict[str, object], path: str, out: Path) -> tuple[str, list[str]]:
    if unkept := [key for key in changes if key.split(".")[0] not in ("data", "name", "metric", "final", "train")]:
        raise InputError(f"--set {unkept[0]}: init takes data, name, metric, final and train. Edit the rest in {out}.")
    from sweeps.forecasting.data.prepare import prepare
    from sweeps.forecasting.spec.template import commented_spec
    from sweeps.forecasting.views.subject import data_line

    prepared = prepare(_table_spec(changes))
    return commented_spec(prepared.spec, path, data_line(prepared.facts())), list(prepared.table.notes)


def schema() -> None:
    """Print the spec's JSON Schema, for an editor's completion."""
    from sweeps.kinds import json_schema

    print(json.dumps(json_schema(), indent=1))
