"""Reads a W&B sweep file that has a `program` or a `command` as the spec of a script."""

import re
from pathlib import Path
from typing import Any

from sweeps.scripts.block import ScriptKeys
from sweeps.spec.load import Document, absolute
from sweeps.spec.settings import under
from sweeps.spec.wandb import as_wandb_means, mapping, sections

_OF_THE_BLOCK = tuple(key for key in ScriptKeys.model_fields if key != "script")  # which may be added to the file


def from_wandb(file: Document, folder: Path) -> tuple[Document, list[str]]:
    """The spec, and notes on what had no meaning here. `folder` is the file's."""
    spec, notes = sections(file, ("program", "project_root", *_OF_THE_BLOCK))
    block = {key: file[key] for key in _OF_THE_BLOCK if file.get(key) is not None}
    block["workdir"] = absolute(folder)(str(block.get("workdir", ".")))
    program, command = file.get("program"), block.get("command")
    if isinstance(command, list) and "-m" in command and not Path(block["workdir"], str(program)).is_file():
        block["command"] = [program if word == "${program}" else word for word in command]  # a module's name
    elif program is not None:
        block["script"] = absolute(Path(block["workdir"]))(str(program))
    block["parameters"] = _spaces(mapping(file, "parameters"), "parameters", spec["search"]["method"] == "grid")
    name = re.sub(r"^\W+|[^\w.+-]+", "", Path(str(program or "")).stem)[:60] or "program"
    return spec | {"models": {name: block}, "project_root": file.get("project_root")}, notes


def _spaces(parameters: Document, where: str, grid: bool) -> Document:
    def read(name: str, space: Any) -> Any:
        if isinstance(space, dict) and "parameters" in space:
            return {"parameters": _spaces(mapping(space, "parameters"), f"{where}.{name}", grid)}
        with under(f"{where}.{name}: "):
            return as_wandb_means(space, grid)

    return {name: read(name, space) for name, space in parameters.items()}
