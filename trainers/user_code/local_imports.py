"""The user's modules that lie outside a sweep's code folder: finding them, and importing the sweep's copies instead.

A copy keeps its original's `__file__` and `__path__`, so it still finds the files and submodules that lie beside that.
"""

import ast
import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

FOLDER = "imported"  # within the code folder
_NEVER = ("__main__", "__mp_main__", "torch", "torchsde", "ray", "sweeps")  # even if they run from a checkout


@dataclass(frozen=True)
class LocalModule:
    origin: str  # its file, or the folder of a package that has no __init__.py
    source: bytes


@cache
def _library_roots() -> list[Path]:
    ours = Path(sys.modules["sweeps"].__path__[0])
    linked = [entry.resolve() for entry in ours.iterdir() if entry.is_symlink()]  # in a clone
    return [Path(os.__file__).parent, ours, *linked]


@cache
def is_library(file: str) -> bool:
    """Whether it belongs to Python, to an installed package or to us."""
    installed = "/site-packages/" in file or "/dist-packages/" in file or file.startswith("<frozen")
    return installed or any(file.startswith(f"{root}/") for root in _library_roots())


def as_files(modules: Mapping[str, LocalModule]) -> Iterator[tuple[str, bytes]]:
    """By their paths in the code folder. A module counts once its origin is there, so that comes last."""
    for name, module in modules.items():
        yield f"{FOLDER}/{name}.py", module.source
        yield f"{FOLDER}/{name}.origin", os.fsencode(module.origin)


def kept_in(code: Path) -> dict[str, LocalModule]:
    return {file.stem: _read(file) for file in (code / FOLDER).glob("*.origin")}


def _read(origin: Path) -> LocalModule:
    return LocalModule(os.fsdecode(origin.read_bytes()), origin.with_suffix(".py").read_bytes())


class _CopyLoader(SourceFileLoader):
    def __init__(self, name: str, module: LocalModule) -> None:
        super().__init__(name, module.origin)
        self.source = module.source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)


@dataclass(eq=False)
class Copies:
    """The finder of one code folder's."""

    code: Path
    before: set[str] = field(default_factory=lambda: set(sys.modules))
    examined: set[str] = field(default_factory=set)  # modules, and the files whose imports were read
    local: set[str] = field(default_factory=set)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (origin := self.code / FOLDER / f"{name}.origin").exists():
            return None
        self.local.add(name)
        module = _read(origin)
        file, loader = Path(module.origin), _CopyLoader(name, module)
        within = [str(file)] if file.suffix != ".py" else [str(file.parent)] if file.stem == "__init__" else None
        return spec_from_file_location(name, file, loader=loader, submodule_search_locations=within)

    def uncopied(self, file: Path) -> dict[str, LocalModule]:
        """Those that a model's `file` has come to need since the last call."""
        waiting, found = list(sys.modules.keys() - self.before - self.examined), {}
        if str(file) not in self.examined:  # the caller's own program may have imported some of them first
            self.examined.add(str(file))
            waiting += [name for one in file.parent.rglob("*.py") for name in imported_by(one.read_bytes())]
        while waiting:
            name = waiting.pop()
            if name in self.examined or name not in sys.modules:
                continue
            self.examined.add(name)
            if name not in self.local and (module := self._as_local(name)):
                self.local.add(name)
                found[name] = module
                waiting += [name.rpartition(".")[0], *imported_by(module.source, sys.modules[name].__package__ or "")]
        return found

    def _as_local(self, name: str) -> LocalModule | None:
        held = getattr(sys.modules[name], "__dict__", {})
        spec, file = held.get("__spec__"), held.get("__file__")
        if not spec or spec.name != name or name.partition(".")[0] in _NEVER or name.startswith("_user_"):
            return None
        origin = file or next(iter(spec.submodule_search_locations or ()), None)
        if not origin or is_library(origin) or Path(origin).is_relative_to(self.code):
            return None
        if file and not file.endswith(".py"):  # compiled
            return None
        try:
            return LocalModule(str(Path(origin).absolute()), Path(origin).read_bytes() if file else b"")
        except OSError:
            return None


def imported_by(source: bytes | str, package: str = "") -> Iterator[str]:
    """Every module that it may import. With no `package`, the name of a relative import keeps its dots."""
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = f"{package.rsplit('.', node.level - 1)[0]}." if package and node.level else "." * node.level
                base = parent + (f"{node.module}." if node.module else "")
                yield from (base.removesuffix("."), *(base + alias.name for alias in node.names))


@contextlib.contextmanager
def without_edited(code: Path) -> Iterator[None]:
    """The caller's own program may have imported an original that has been edited since. It gets those back."""
    originals = {
        name: kept
        for name, kept in kept_in(code).items()
        if type(getattr(sys.modules.get(name), "__loader__", None)) is SourceFileLoader
    }
    edited = any(
        Path(one.origin).is_file() and Path(one.origin).read_bytes() != one.source for one in originals.values()
    )
    set_aside = {name: sys.modules.pop(name) for name in originals} if edited else {}
    try:
        yield
    finally:
        sys.modules.update(set_aside)


def use_copies(code: Path) -> Copies:
    """From now on. Another sweep's modules are forgotten, since they may have the same names."""
    current = next((finder for finder in sys.meta_path if isinstance(finder, Copies)), None)
    if current and current.code == code:
        return current
    if current:
        sys.meta_path.remove(current)
        for name in current.local - current.before:
            sys.modules.pop(name, None)
    sys.meta_path.insert(0, copies := Copies(code))
    return copies
