"""The user's code that a script needs, to be put beside it."""

import ast
import importlib.util
import linecache
import re
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from sweeps.trainers.user_code.local_imports import imported_by, is_library


class NoSource(Exception):
    """No script could import it."""


def is_installed(definition: Any) -> bool:
    """Whether a class or a function comes from a library. A script must run without ours."""
    name = definition.__module__ or "builtins"
    if name.partition(".")[0] == "sweeps":
        raise NoSource
    file = _globals(definition).get("__file__")
    return is_library(file) if file else name != "__main__" and name in sys.modules and not _source(definition)


def home(definition: Any) -> str:
    """The module in which a script finds it."""
    if is_installed(definition):
        return definition.__module__
    if "<" in definition.__qualname__:  # a lambda, or within a function
        raise NoSource
    stem = Path(_globals(definition).get("__file__") or "notebook").stem
    plain = (
        stem.isidentifier() and not stem.startswith("_") and stem not in (*sys.stdlib_module_names, "repro", "torch")
    )
    return stem if plain else "my_" + re.sub(r"\W", "_", stem)


def files(definitions: list[Any], whole: bool) -> dict[str, bytes] | None:
    """The files that define them, and the user's modules that those import. None where `whole` adds nothing.

    Unless `whole`, a file is cut down to the statements that they need: the rest may load data, or train.
    """
    wanted: dict[str, list[Any]] = defaultdict(list)
    for definition in definitions:
        if not is_installed(definition):
            wanted[home(definition)].append(definition)
    found, imported, was_cut = {}, set(), False
    for name, each in wanted.items():
        source, namespace = _source(each[0]), _globals(each[0])
        everything = _parsed(source, namespace.get("__package__"))
        needed = _needed(everything, {one.__qualname__.partition(".")[0] for one in each})
        was_cut |= len(needed) < len(everything) and namespace.get("__name__") != "__main__"
        kept = everything if whole else needed
        found[f"{name}.py"] = "\n\n".join(map(ast.unparse, kept)).encode() + b"\n"
        imported |= _imports(found[f"{name}.py"])
    found = _modules(imported) | found
    if "sweeps" in imported:
        raise NoSource
    return found if was_cut or not whole else None


def _globals(definition: Any) -> dict[str, Any]:
    """A file that was run by its path may not be in `sys.modules`."""
    module = sys.modules.get(definition.__module__)
    if module and hasattr(module, definition.__qualname__.partition(".")[0]):
        return vars(module)
    parts = (getattr(part, "__func__", part) for part in [definition, *vars(definition).values()])
    return next((part.__globals__ for part in parts if isinstance(part, FunctionType)), {})


def _source(definition: Any) -> list[str]:
    """Its file's text, or a notebook's cells."""
    namespace = _globals(definition)
    file = namespace.get("__file__")
    return ["".join(linecache.getlines(file))] if file else list(namespace.get("_ih", []))


def _parsed(texts: list[str], package: str | None) -> list[ast.stmt]:
    statements = []
    for text in texts:
        try:
            statements += [part for statement in ast.parse(text).body for part in _one_by_one(statement)]
        except SyntaxError:  # a cell that never ran
            continue
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.ImportFrom) and node.level and package:
            node.module, node.level = importlib.util.resolve_name("." * node.level + (node.module or ""), package), 0
    return statements


def _one_by_one(statement: ast.stmt) -> list[ast.stmt]:
    """Of `import sweeps, torch`, a script may need only a part."""
    return [ast.Import([name]) for name in statement.names] if isinstance(statement, ast.Import) else [statement]


def _needed(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    tables = [symtable.symtable(ast.unparse(statement), "", "exec") for statement in statements]
    binds = [{s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()} for table in tables]
    if not names <= set().union(*binds):
        raise NoSource
    kept = {
        turn for turn, one in enumerate(statements) if re.match(r"from (__future__|.* import \*$)", ast.unparse(one))
    }
    while more := {turn for turn, bound in enumerate(binds) if bound & names} - kept:
        kept |= more
        names = names.union(*(_reads(tables[turn]) for turn in more))
    return [statements[turn] for turn in sorted(kept)]


def _reads(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for child in table.get_children():
        yield from _reads(child)


def _imports(source: bytes) -> set[str]:
    return {name.partition(".")[0] for name in imported_by(source)}


def _is_library_package(name: str) -> bool:
    """What it has generated elsewhere, as torch.compile does, is the library's too."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and is_library(file)


def _modules(packages: set[str]) -> dict[str, bytes]:
    """The user's own among them, as far as they are loaded. It adds what they import to `packages`."""
    found: dict[str, bytes] = {}
    while True:
        before, own = len(found), {name for name in packages - {"sweeps"} if not _is_library_package(name)}
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if name.partition(".")[0] in own else None
            if file and file.endswith(".py") and not is_library(file):
                path = name.replace(".", "/") + ("/__init__.py" if Path(file).stem == "__init__" else ".py")
                found[path] = Path(file).read_bytes()
                packages |= _imports(found[path])
        if len(found) == before:
            return found
