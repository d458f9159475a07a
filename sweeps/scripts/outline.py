"""What a script's text says of its arguments and its scores. None of it is run."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps.spec.outline import parse

_LOGGING = ("log", "log_dict", "log_metric", "log_metrics", "add_scalar")
_SWITCHES = ("store_true", "store_false")
# A score's label in a format string, such as `valid loss {:5.2f}` or `val_acc=%.3f`.
_LABEL = re.compile(r"(?i)\b((?:(?:val|test|eval|dev)[a-z]*[ _/])?(?:loss|acc[a-z]*|error|mse|mae|ppl))([\s:=]+)[{%]")


@dataclass(frozen=True)
class Argument:
    name: str
    default: Any = None
    choices: list[Any] | None = None
    required: bool = False


@dataclass(frozen=True)
class Outline:
    arguments: list[Argument]
    logged: list[str]  # scores
    printed: dict[str, str]  # scores, with their regular expressions
    hydra: bool


def outline(script: Path) -> Outline:
    tree = parse(script)
    nodes = sorted((node for node in ast.walk(tree) if hasattr(node, "lineno")), key=lambda node: vars(node)["lineno"])
    calls = [(ast.unparse(node.func).rpartition(".")[2], node) for node in nodes if isinstance(node, ast.Call)]
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    arguments = [one for name, call in calls if name in ("add_argument", "option") and (one := _declared(call))]
    for call in (call for name, call in calls if name == "Fire" and call.args):
        arguments += _of_function(functions[name]) if (name := ast.unparse(call.args[0])) in functions else []
    logged = [score for name, call in calls if name in _LOGGING and call.args for score in _names(call.args[0])]
    texts = (ast.unparse(node) for node in nodes if isinstance(node, ast.JoinedStr | ast.Constant))
    printed = {
        re.sub(r"\W", "_", label.lower()): label + re.sub(r"\s+", r"\\s*", gap.rstrip()) + r"\s*(\S+)"
        for text in texts
        for label, gap in _LABEL.findall(text)
    }
    hydra = any(ast.unparse(call.func) == "hydra.main" for _, call in calls)
    return Outline(list({one.name: one for one in arguments}.values()), list(dict.fromkeys(logged)), printed, hydra)


def _literal(node: ast.expr | None) -> Any:
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def _declared(call: ast.Call) -> Argument | None:
    """To argparse or click."""
    flags = [flag for flag in map(_literal, call.args) if isinstance(flag, str)]
    given = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
    if not flags or given.get("action") in ("help", "version"):
        return None
    flag, choices = max(flags, key=lambda one: (one.startswith("-"), len(one))), given.get("choices")
    name = flag.lstrip("-").partition("/")[0]  # click takes it only as it is written
    positional = not flag.startswith("-") and given.get("nargs") not in ("?", "*")
    return Argument(
        name.replace("-", "_") if ast.unparse(call.func).endswith("add_argument") else name,
        False if given.get("action") in _SWITCHES else given.get("default"),
        list(choices) if isinstance(choices, list | tuple) else None,
        bool(given.get("required")) or positional,
    )


def _of_function(function: ast.FunctionDef) -> Iterator[Argument]:
    given = function.args
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    for parameter, default in zip([*given.args, *given.kwonlyargs], defaults, strict=True):
        yield Argument(parameter.arg, _literal(default), required=default is None)


def _names(first: ast.expr) -> list[str]:
    """In the first argument of a call that logs."""
    keys = first.keys if isinstance(first, ast.Dict) else [first]
    return [name for name in map(_literal, keys) if isinstance(name, str)]
