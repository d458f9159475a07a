"""Imports the user's files."""

import contextlib
import copy
import importlib.util
import multiprocessing
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeps.models.noise import derive_seed
from sweeps.trainers import torch_settings
from sweeps.trainers.seeding import seeded
from sweeps.trainers.user_code import local_imports, opened_files

INHERITED_IMPORTS_KEY = "sweeps_imports"

_folders: set[Path] = set()
_settings: dict[Path, torch_settings.Settings] = {}  # what importing each model's file changed
_read: dict[Path, opened_files.Files] = {}  # and the files that it read then


@dataclass
class _InheritedImports:
    """Lets a process that multiprocessing starts by forkserver or spawn import the user's code as this one does.

    Unpickling it installs it there, as the finder and loader of `files`.
    """

    files: dict[str, Path] = field(default_factory=dict)  # by module name
    code: Path | None = None  # the directory that holds the sweep's copies of local modules

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        sys.meta_path.append(self)
        if self.code:
            local_imports.use_copies(self.code)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self.files else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return load_file(self.files[spec.name])

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing: `load_file` has run it."""


def _get_inherited_imports() -> _InheritedImports:
    """multiprocessing sends a process's `_config` to each child, which unpickles it before its target."""
    process: Any = multiprocessing.current_process()
    return process._config.setdefault(INHERITED_IMPORTS_KEY, _InheritedImports())


def load_file(path: Path) -> ModuleType:
    """Import a file once per process. It may import the files beside it."""
    name = f"_user_{path.stem}_{derive_seed(str(path)):x}"
    if name in sys.modules:
        return sys.modules[name]
    _prefer_folder(path.parent)
    _get_inherited_imports().files[name] = path
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with seeded(0):  # what it draws is then the same in every process
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _origin(module: ModuleType) -> Path:
    return Path(vars(module).get("__file__") or "")


def _prefer_folder(folder: Path) -> None:
    """Put `folder` first on the path, and forget namesakes that another of the user's folders supplied."""
    others = _folders - {folder}
    local_names = {entry.name.removesuffix(".py") for entry in folder.iterdir()} if others else set()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in local_names and not others.isdisjoint(_origin(module).parents):
            del sys.modules[name]
    _folders.add(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _import_model_file(path: Path) -> ModuleType:
    if path in _settings:
        return load_file(path)
    known, before = set(sys.modules), torch_settings.current()
    with torch_settings.applied({}):
        with opened_files.watching() as opened:
            module = load_file(path)
        _read[path] = opened.files()
        _settings[path] = {name: value for name, value in torch_settings.current().items() if value != before[name]}
    if _settings[path]:  # a file that it imports may be the cause, and must then run again for the next model
        for name in set(sys.modules) - known - {module.__name__}:
            if _origin(sys.modules[name]).is_relative_to(path.parent):
                del sys.modules[name]
    return module


@contextlib.contextmanager
def settings_of(file: str | None, code: Path, setup: Iterable[str] = ()) -> Iterator[None]:
    """Within this, torch's settings are as a model's `file` left them. It and the `setup` files lie under `code`."""
    for name in setup:
        load_file(code / name)
    path = code / file if file else None
    if path:
        local_imports.use_copies(code)
        _get_inherited_imports().code = code
        with local_imports.without_edited(code):
            _import_model_file(path)
    with torch_settings.applied(_settings[path] if path else {}):
        yield


def read_on_import(file: Path) -> opened_files.Files:
    return _read[file]


def construct(source: str | None, code: Path, /, *arguments: object, **settings: object) -> Any:
    """An instance of the user's class, with a copy of the settings of its own."""
    assert source
    file, _, name = source.rpartition(":")
    return getattr(_import_model_file(code / file), name)(*arguments, **copy.deepcopy(settings))
