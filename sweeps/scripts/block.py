"""A script's block: how it is run, and the settings that are searched."""

import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, override

from pydantic import BeforeValidator, Field, ValidationError

from sweeps.errors import InputError, nearest
from sweeps.models.settings import Values
from sweeps.spec.blocks import Block, Coordinates
from sweeps.spec.section import Names, Section
from sweeps.spec.settings import Link, Spaces, is_swept, read_option, spaces_in_lists
from sweeps.trainers.config import Config
from sweeps.trainers.scripts.sandbox.project import find_project_root
from sweeps.trainers.scripts.script import MACROS, PLAIN_COMMAND, Script, SummaryRule, search_path


def _words(written: Any) -> Any:
    if isinstance(written, str):
        return shlex.split(written)
    return (
        [word if isinstance(word, list | dict) else str(word) for word in written]
        if isinstance(written, list)
        else written
    )


Words = Annotated[list[str], BeforeValidator(_words, json_schema_input_type=list[str | float | bool] | str)]


class ScriptKeys(Section):
    """Any other key of its block is a setting."""

    script: str | None = None
    """The Python file. It runs as `__main__`, in a process of its own."""
    args: Words = Field(default_factory=list)
    """Fixed arguments, before the settings."""
    command: Words = Field(default_factory=lambda: PLAIN_COMMAND, min_length=1)
    """The whole command line, with W&B's macros."""
    printed: dict[str, str] = Field(default_factory=dict)
    """Scores by regular expression, from standard output and error."""
    workdir: str | None = None
    """Where it runs. Default: the script's folder."""
    per_epoch: Annotated[int, Field(ge=1)] = 1
    """How many of the script's epochs are averaged into one."""
    shared: Names = Field(default_factory=list)
    """Paths that trials may write to in place, such as a download cache."""


@dataclass(frozen=True, kw_only=True)
class ScriptBlock(Block):
    script: Script
    may_ignore_settings = True

    @override
    def config(self, at: Coordinates) -> Config:
        return replace(super().config(at), details=dict(vars(self.script)))


def read_block(
    name: str, written: Values, ranks: int, project_root: str | None, summary: SummaryRule | None
) -> ScriptBlock:
    where = f"models.{name}"
    keys = _keys({key: value for key, value in written.items() if key in ScriptKeys.model_fields}, where)
    settings = {key: value for key, value in written.items() if key not in ScriptKeys.model_fields}
    if not isinstance(grouped := settings.pop("parameters", {}), dict):
        raise InputError(f"{where}.parameters: must be a mapping of settings.")
    spaces = Spaces()
    for setting, value in (settings | grouped).items():
        spaces |= read_option((setting,), value, where)
    if any(isinstance(space, Link) for space in spaces.values()):
        raise InputError(f"{where}: same_as is for a task. A script has no settings under train.")
    assert keys.workdir
    if not (project_root and Path(keys.workdir).is_relative_to(project_root)):  # as a second block's may not be
        project_root = str(find_project_root(Path(keys.workdir)))
    script = Script(
        keys.workdir,
        keys.script,
        _command(keys, where),
        keys.printed,
        keys.per_epoch,
        [str(Path(keys.workdir, Path(path).expanduser()).resolve()) for path in keys.shared],
        list(dict.fromkeys(path[0] for path, space in spaces.items() if is_swept(space))),
        ranks,
        project_root,
        summary,
    )
    return ScriptBlock(name, {"model": spaces}, None, spaces_in_lists(settings | grouped, where), script=script)


def _keys(written: Values, where: str) -> ScriptKeys:
    try:
        keys = ScriptKeys.model_validate(written)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise InputError(
            f"{where}.{error['loc'][0]}: {error['msg'].replace('Input should', 'must')}, not {error['input']!r}. "
            "A setting of that name goes under `parameters`."
        ) from None
    for name, pattern in keys.printed.items():
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise InputError(f"{where}.printed.{name}: that is no regular expression: {error}.") from None
        if groups != 1:
            raise InputError(
                f"{where}.printed.{name}: it needs one group, around the number, as in 'loss (\\S+)'. It has {groups}."
            )
    return keys


def _command(keys: ScriptKeys, where: str) -> list[str]:
    for word in keys.command:
        if (macro := re.fullmatch(r"\$\{(\w+)\}", word)) and macro[1] not in MACROS:
            raise InputError(f"{where}.command: there is no macro {word}. {nearest(macro[1], MACROS)}")
    if "${program}" in keys.command and not keys.script:
        raise InputError(f"{where}.script: name the Python file to run.")
    place = next((n for n, word in enumerate(keys.command) if word.startswith("${args")), len(keys.command))
    return [*keys.command[:place], *keys.args, *keys.command[place:]]


def check_runnable(script: Script, where: str = "") -> None:
    workdir, first = Path(script.workdir), script.command[0]
    if script.program and not Path(script.program).is_file():
        raise InputError(f"{where}script: there is no file {script.program}.")
    if not workdir.is_dir():
        raise InputError(f"{where}workdir: there is no folder {workdir}.")
    places = search_path()
    if "${" not in first and not ((workdir / first).is_file() if "/" in first else shutil.which(first, path=places)):
        raise InputError(f"{where}command: there is no program {first}.")
    beside = Path(script.program).parent if script.program else workdir
    for namesake in (beside / "sweeps.py", beside / "sweeps" / "__init__.py"):
        if namesake.exists() and not namesake.parent.samefile(Path(__file__).parent.parent):
            raise InputError(f"{namesake} has this package's name, and the script would get ours. Rename it.")
