"""The project's files that a sweep copies, so that an edit changes no later trial and other nodes have them.

The code beside the script is stored at launch. Other code, and configuration files, are read at launch but stored only
once a script has read them, since a project may also hold credentials.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from sweeps.trainers.scripts.sandbox.project import CODE_SUFFIXES, CONFIG_SUFFIXES, walk_nearest_first
from sweeps.trainers.scripts.script import KEPT, Script
from sweeps.trainers.user_code.local_imports import is_library

# For each group of files, nearest first. Python code beyond them is copied when a trial first imports it.
MAX_FILE_COUNT, MAX_TOTAL_BYTES = 1_000, 32 << 20
MAX_CONFIG_BYTES = 256 << 10  # a larger file is data


def is_owner_only(path: Path) -> bool:
    return not path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)


def find_files_to_store(script: Script) -> dict[str, Path]:
    """Return the files that are stored at launch, by their names in the sweep's code directory."""
    workdir = Path(script.workdir)
    words = (part for word in script.command for part in word.split("=") if len(part) < 256)
    named = [Path(os.path.normpath(workdir / word)) for word in (*filter(None, [script.program]), *words)]
    named = [path for path in named if str(path) == script.program or _is_code(path) or _is_config(path)]
    nearby_code = filter(_is_code, _walk(script, _get_own_directories(script)))
    return {f"{KEPT}{path}": path for path in (*named, *_take_within_limits(nearby_code))}


def read_unstored_files(script: Script) -> dict[str, bytes]:
    """Return the contents of the other files, by the names that they would have there."""
    own_directories = _get_own_directories(script)
    paths = list(_walk(script, [*own_directories, Path(script.project_root)]))
    code = (path for path in paths if _is_code(path) and set(own_directories).isdisjoint(path.parents))
    selected = [*_take_within_limits(code), *_take_within_limits(filter(_is_config, paths))]
    return {f"{KEPT}{path}": path.read_bytes() for path in selected}


def _get_own_directories(script: Script) -> list[Path]:
    return [Path(script.workdir), *([Path(script.program).parent] if script.program else [])]


def _walk(script: Script, directories: list[Path]) -> Iterator[Path]:
    for entry in walk_nearest_first(directories, map(Path, script.shared)):
        if entry.name.endswith((*CODE_SUFFIXES, *CONFIG_SUFFIXES)) and entry.path not in script.shared:
            yield Path(entry.path)


def _is_readable_file(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK)


def _is_code(path: Path) -> bool:
    return path.suffix in CODE_SUFFIXES and _is_readable_file(path) and not is_library(str(path))


def _is_config(path: Path) -> bool:
    if not (path.suffix in CONFIG_SUFFIXES and _is_readable_file(path)):
        return False
    return path.stat().st_size <= MAX_CONFIG_BYTES and not is_owner_only(path)


def _take_within_limits(paths: Iterable[Path]) -> Iterator[Path]:
    total_bytes = 0
    for count, path in enumerate(paths, start=1):
        total_bytes += path.stat().st_size
        if count > MAX_FILE_COUNT or total_bytes > MAX_TOTAL_BYTES:
            return
        yield path
