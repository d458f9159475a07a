"""Which of a constructor's parameters its class merely keeps, as far as its source shows."""

import ast
import re
from collections.abc import Iterator

_MAKES_OPTIMIZER = re.compile(r"(?i)optim|\b(sgd|adamw?|rmsprop)$")


def idle_parameters(constructors: list[ast.FunctionDef], nodes: list[ast.AST], has_optimizers: bool) -> set[str]:
    """`constructors` are the class's and then its bases', and `nodes` all that is in its files.

    An optimiser that is neither returned by `optimizers` nor stepped is never used, and so nor is what it is given.
    """
    nodes = _reached_from_classes(nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    steps = has_optimizers or any(getattr(call.func, "attr", "") == "step" for call in calls)
    unused = [] if steps else [call for call in calls if _MAKES_OPTIMIZER.search(ast.unparse(call.func))]
    within = [node for constructor in constructors for node in ast.walk(constructor)]
    kept = [pair for node in within if isinstance(node, ast.Assign | ast.AnnAssign) for pair in _kept(node)]
    inherited = {argument.arg for base in constructors[1:] for argument in _arguments(base)}
    handed_on = (
        node
        for call in calls
        if ast.unparse(call.func).endswith(".__init__")
        for node in ast.walk(call)
        if isinstance(node, ast.Name) and node.id in inherited
    )
    no_use = {*(node for call in unused for node in ast.walk(call)), *(name for _, name in kept), *handed_on}

    def loads(among: list[ast.AST]) -> Iterator[ast.AST]:
        return (node for node in among if isinstance(getattr(node, "ctx", None), ast.Load) and node not in no_use)

    attributes = {node.attr for node in loads(nodes) if isinstance(node, ast.Attribute)}
    attributes |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    used = {node.id for node in loads(within) if isinstance(node, ast.Name)}
    used |= attributes | {name.id for attribute, name in kept if attribute in attributes}
    return {argument.arg for constructor in constructors for argument in _arguments(constructor)} - used


def _reached_from_classes(nodes: list[ast.AST]) -> list[ast.AST]:
    """Those in a class, or in a function that one names. The rest is the file's own program, which no sweep runs."""
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef) and node.col_offset == 0}
    reached = [inner for node in nodes if isinstance(node, ast.ClassDef) for inner in ast.walk(node)]
    for node in reached:
        if function := functions.pop(getattr(node, "id", None) or getattr(node, "attr", ""), None):
            reached += ast.walk(function)
    return reached


def _arguments(function: ast.FunctionDef) -> list[ast.arg]:
    return function.args.posonlyargs + function.args.args + function.args.kwonlyargs


def _kept(assignment: ast.Assign | ast.AnnAssign) -> Iterator[tuple[str, ast.Name]]:
    """Each attribute that is given a name's value, as in `self.a, self.b = a, b`."""
    for target in assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]:
        sides = (side.elts if isinstance(side, ast.Tuple) else [side] for side in (target, assignment.value))
        for left, right in zip(*sides, strict=False):
            if isinstance(left, ast.Attribute) and ast.unparse(left.value) == "self" and isinstance(right, ast.Name):
                yield left.attr, right
