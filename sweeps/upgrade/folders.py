"""Opens a sweep's folder, and takes one of an older format to today's.

The new files are written into a draft, and checked there. Renaming the draft decides the matter: before that the folder
is as it was, and afterwards whoever opens it next moves the rest into place.
"""

import atexit
import contextlib
import json
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

from sweeps.errors import InputError
from sweeps.record import journal
from sweeps.record.events import FORMAT
from sweeps.record.folder import Folder, locking, write_whole
from sweeps.upgrade.scripts import remove_secrets
from sweeps.views.wording import one_line

DRAFT, READY = "upgrade.part", "upgrade.ready"
WANTED = "table-wanted.json"  # what identifies the table, until it has been found


def upgrade(path: str | Path) -> Folder:
    """A folder that is read-only, or that a driver holds, stays as it is. What is converted then lies elsewhere."""
    folder = Folder(Path(path))
    if not folder.journal.is_file():
        raise InputError(f"{path} is not a sweep folder: it has no {folder.journal.name}.")
    if not _is_old(folder) and not (folder.root / READY).exists():
        return folder
    if folder.is_writable:
        with contextlib.suppress(OSError), locking(folder.root), folder.journal.open("rb") as held:  # a full disk, say
            if (folder.root / READY).exists() or journal.lock_against_drivers(held):
                _upgrade_in_place(folder)
                return folder
    if (folder.root / READY).exists():
        return Folder(folder.path, folder.root / READY)
    return Folder(folder.path, _converted_elsewhere(folder, folder.journal.stat().st_mtime_ns))


def find_table(folder: Folder, named: Path | None) -> None:
    """For a sweep that was upgraded while its table was gone. `named` may be that table."""
    if folder.stored(WANTED).exists():
        from sweeps.upgrade.tables import adopt_table

        with contextlib.suppress(OSError):
            if adopt_table(folder, json.loads(folder.stored(WANTED).read_bytes()), named):
                folder.stored(WANTED).unlink()


def _is_old(folder: Folder) -> bool:
    """The journal's reader says what is wrong with a first line that has no format."""
    with contextlib.suppress(ValueError, KeyError, TypeError), folder.journal.open("rb") as file:
        return json.loads(file.readline())["event"]["format"] < FORMAT
    return False


def _upgrade_in_place(folder: Folder) -> None:
    draft, ready = folder.root / DRAFT, folder.root / READY
    if not ready.exists() and _is_old(folder):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _convert(folder, draft)
            remove_secrets(folder)
            draft.rename(ready)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    # The journal first, so that an older version refuses the folder from here on.
    for file in sorted(filter(Path.is_file, ready.rglob("*")), key=lambda file: file.name != folder.journal.name):
        file.replace(folder.root / file.relative_to(ready))
    shutil.rmtree(ready, ignore_errors=True)


@lru_cache
def _converted_elsewhere(folder: Folder, _version: int) -> Path:
    atexit.register(shutil.rmtree, copy := Path(tempfile.mkdtemp(prefix="sweeps-upgrade-")), ignore_errors=True)
    _convert(folder, copy)
    return copy


def _convert(folder: Folder, into: Path) -> None:
    from sweeps.upgrade.convert import check, converted_files

    try:
        for name, content in converted_files(folder, WANTED):
            write_whole(into / name, content)
        check(folder, converted := Folder(folder.path, into))
    except (InputError, OSError):
        raise
    except Exception as error:  # JSON, torch and missing keys each have their own
        raise InputError(f"{folder.path} is damaged, and cannot be upgraded: {one_line(repr(error))}") from error
    find_table(converted, None)
