"""A script as its block describes it, and the command line that its settings make."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sweeps.models.settings import Values
from sweeps.trainers.config import Config

SummaryRule = Literal["best", "last", "mean"]
KEPT = "files"  # in a sweep's code folder: the copies of the user's, under their absolute paths
PLAIN_COMMAND = ["${interpreter}", "${program}", "${args}"]
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\d.])(\d+)(e[-+]\d+)')  # a string, or a float with no point
_ENVVAR = re.compile(r"\$\{envvar:([^}]*)\}")


def search_path() -> str:
    """A script's PATH, in which `python` is ours."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


@dataclass(frozen=True)
class Script:
    workdir: str
    program: str | None  # its absolute path
    command: list[str]  # with macros
    printed: dict[str, str] = field(default_factory=dict)
    per_epoch: int = 1
    shared: list[str] = field(default_factory=list)
    swept: list[str] = field(default_factory=list)  # the settings that it must not ignore
    ranks: int = 1  # of its trials. With several it expects torchrun's variables, even in a replay on one.
    project_root: str = ""
    summary: SummaryRule | None = None
    sweep_start_time: float | None = None
    expects_backward: bool = True  # False once a trial of its block has finished without a backward pass

    @staticmethod
    def of(config: Config) -> "Script":
        return Script(**config.details)

    @property
    def passes_settings(self) -> bool:
        return any(word.startswith("${args") for word in self.command)

    @property
    def variable_names(self) -> list[str]:
        """Those of its `${envvar:NAME}` macros."""
        return [name for word in self.command for name in _ENVVAR.findall(word)]

    def command_line(
        self, settings: Values, folder: str, json_file: str, get_variable: Callable[[str], str]
    ) -> list[str]:
        """It is run in `folder`, which stands for its `workdir`."""
        lists = _expansions(settings) | {
            "env": ["/usr/bin/env"],
            "interpreter": [sys.executable],
            "program": [os.path.relpath(self.program or ".", self.workdir)],
            "args_json_file": [json_file],
        }

        def expanded(word: str) -> list[str]:
            if word[:2] + word[-1:] == "${}" and word[2:-1] in lists:
                return lists[word[2:-1]]
            return [_ENVVAR.sub(lambda match: get_variable(match[1]), word.replace("${trial_dir}", folder))]

        return [part for word in self.command for part in expanded(word)]


def dump_json(value: Any) -> str:
    """Return JSON that PyYAML reads as the same value. It takes `1e-05`, without a point, for a string."""
    text = json.dumps(value, ensure_ascii=False)
    return _JSON_TOKEN.sub(lambda token: f"{token[1]}.0{token[2]}" if token[1] else token[0], text)


def as_flag(name: str, value: Any) -> str:
    return f"--{name}={value}"


def dotted(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _expansions(settings: Values) -> dict[str, list[str]]:
    """As in W&B's `create_sweep_command_args`, but Hydra gets groups, lists and None in its own grammar."""
    pairs = settings.items()
    overrides = [
        f"{name}={json.dumps(value) if value is None or isinstance(value, list) else value}"
        for name, value in dotted(settings)
    ]
    return {
        "args": [as_flag(name, value) for name, value in pairs],
        "args_no_equals": [word for name, value in pairs for word in (f"--{name}", str(value))],
        "args_no_boolean_flags": [
            f"--{name}" if value is True else as_flag(name, value) for name, value in pairs if value is not False
        ],
        "args_json": [dump_json(settings)],
        "args_no_hyphens": overrides,
        "args_append_hydra": [f"+{one}" for one in overrides],
        "args_override_hydra": [f"++{one}" for one in overrides],
    }


MACROS = (*_expansions({}), "args_json_file", "env", "interpreter", "program", "trial_dir")
