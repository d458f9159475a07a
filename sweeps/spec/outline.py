"""What can be learnt of the user's Python files without running them."""

import ast
from dataclasses import dataclass, field, replace
from pathlib import Path

from sweeps.errors import InputError, nearest
from sweeps.spec.parameter_use import idle_parameters
from sweeps.trainers.user_code.local_imports import imported_by


@dataclass(frozen=True)
class ClassOutline:
    name: str
    parameters: list[str] = field(default_factory=list)  # those that its constructor is known to take
    open_ended: bool = True  # it may take others
    has_kwargs: bool = True  # as far as can be told, even where that is too unsure to refuse a setting
    methods: set[str] = field(default_factory=set)
    literals: dict[str, str] = field(default_factory=dict)  # `noise_type` and `sde_type`, where they are written out
    words: set[str] = field(default_factory=set)  # its files' attributes and strings, by which it may read **kwargs
    required: list[str] = field(default_factory=list)  # the parameters with no default
    inherited: list[str] = field(default_factory=list)  # those of a constructor that it reaches elsewhere
    idle: set[str] = field(default_factory=set)  # the parameters that nothing reads
    flags: set[str] = field(default_factory=set)  # those that default to True or False
    bases: set[str] = field(default_factory=set)

    def takes(self, name: str) -> bool:
        return self.open_ended or name in self.parameters


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error


def split_source(source: object) -> tuple[Path, str]:
    file, _, name = str(source).rpartition(":")
    if not isinstance(source, str) or not file.endswith(".py") or not name.isidentifier():
        raise InputError(f'write it as "file.py:ClassName", not {source!r}.')
    return Path(file), name


def outline(source: str) -> ClassOutline:
    path, name = split_source(source)
    nodes = list(ast.walk(parse(path)))
    own_classes = _classes(nodes)
    if name not in own_classes:
        bound = {node.id for node in nodes if isinstance(node, ast.Name)}
        bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        if not bound & {name, "*"}:
            raise InputError(f'{path} has no class "{name}". {nearest(name, own_classes) if own_classes else ""}')
    nodes = [node for file in files_needed(path) if file != path for node in ast.walk(parse(file))] + nodes
    classes = _classes(nodes)
    if name not in classes:
        return ClassOutline(name)
    lineage = _lineage(classes[name], classes)
    functions = [node for one in lineage for node in one.body if isinstance(node, ast.FunctionDef)]
    words = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    words |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    literals = _literals(lineage[0]) if name in own_classes else {}
    bases = {ast.unparse(base).rpartition(".")[2] for one in lineage for base in one.bases}
    methods = {function.name for function in functions}
    known = ClassOutline(name, methods=methods, literals=literals, words=words, bases=bases)
    constructors = [function for function in functions if function.name == "__init__"]
    if not constructors:
        return known
    own, inherited = constructors[0].args, [p for base in constructors[1:] for p in _parameters(base.args)]
    idle = idle_parameters(constructors, nodes, "optimizers" in methods)
    known = replace(known, has_kwargs=own.kwarg is not None, idle=idle, flags=_flags(own))
    if name not in own_classes or constructors[0] not in lineage[0].body:  # found by its name alone, so not for sure
        return replace(known, inherited=_parameters(own) + (inherited if own.kwarg else []))
    positional = [argument.arg for argument in own.posonlyargs + own.args][1:]
    required = positional[: len(positional) - len(own.defaults)]
    required += [a.arg for a, default in zip(own.kwonlyargs, own.kw_defaults, strict=True) if default is None]
    passes_on = own.kwarg is not None
    return replace(
        known,
        parameters=_parameters(own),
        open_ended=passes_on,
        required=required,
        inherited=inherited if passes_on else [],
    )


def _classes(nodes: list[ast.AST]) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}


def _parameters(arguments: ast.arguments) -> list[str]:
    return [argument.arg for argument in arguments.posonlyargs + arguments.args + arguments.kwonlyargs][1:]


def _flags(arguments: ast.arguments) -> set[str]:
    positional = zip(reversed(arguments.posonlyargs + arguments.args), reversed(arguments.defaults), strict=False)
    pairs = [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    return {argument.arg for argument, default in pairs if isinstance(getattr(default, "value", None), bool)}


def _lineage(definition: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> list[ast.ClassDef]:
    """It and its bases, as far as they are in the user's files."""
    found = [definition]
    for one in found:
        bases = (classes.get(ast.unparse(base).rpartition(".")[2]) for base in one.bases)
        found += [base for base in bases if base and base not in found]
    return found


def _literals(definition: ast.ClassDef) -> dict[str, str]:
    found: dict[str, str] = {}
    for node in ast.walk(definition):
        if isinstance(node, ast.Assign | ast.keyword) and isinstance(node.value, ast.Constant):
            name = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0]).removeprefix("self.")
            if name in ("noise_type", "sde_type"):
                found[name] = str(node.value.value)
    return found


def files_needed(path: Path) -> list[Path]:
    """The file, and those in or below its folder that it imports, directly or not."""
    found, queue = {path}, [path]
    while queue:
        file = queue.pop()
        for imported in _imports(file, path.parent):
            if imported not in found:
                found.add(imported)
                queue.append(imported)
    return sorted(found)


def _imports(file: Path, root: Path) -> list[Path]:
    """modulefinder would do this, but it fails on a package that has no __init__.py."""
    parse(file)  # for its errors
    candidates = []
    for dotted in imported_by(file.read_bytes()):
        level = len(dotted) - len(dotted.lstrip("."))
        folder = file.parents[min(level, len(file.parents)) - 1] if level else root
        for part in filter(None, dotted.split(".")):
            candidates += [folder / f"{part}.py", folder / part / "__init__.py"]
            folder = folder / part
    return [path for path in candidates if path.is_file() and path.is_relative_to(root)]
