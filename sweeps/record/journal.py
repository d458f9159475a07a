"""The append-only JSON Lines file that is a sweep's one record."""

import dataclasses
import fcntl
import json
import os
import threading
import time
import weakref
from pathlib import Path
from typing import IO, Any, Self

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from sweeps.errors import InputError
from sweeps.record.events import FORMAT, Entry, Event
from sweeps.record.state import fold

# In a list, because a config does not reach a dataclass that is adapted directly.
_LINE = TypeAdapter(list[Entry], config=ConfigDict(ser_json_inf_nan="strings"))


def encode(entry: Entry) -> bytes:
    return _LINE.dump_json([entry])[1:-1] + b"\n"


def _in_utf8(value: Any) -> Any:
    """Python reads a file name that is not UTF-8 as text that cannot be written. Any error may quote one."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_in_utf8(vars(value)))
    if isinstance(value, dict):
        return {_in_utf8(key): _in_utf8(part) for key, part in value.items()}
    return type(value)(map(_in_utf8, value)) if isinstance(value, list | tuple) else value


def decode(content: bytes, name: object = "the journal") -> list[Entry]:
    """A last line with no newline was torn by a crash, and is dropped."""
    entries = []
    for number, line in enumerate(content.split(b"\n")[:-1], start=1):
        try:
            if number == 1 and (written := json.loads(line)["event"]["format"]) != FORMAT:
                if written > FORMAT:
                    raise InputError(f"{name} has format {written}, from a newer version. Upgrade sde-sweeps.")
                raise InputError(f"{name} has format {written}, and its folder is read-only or has no room to upgrade.")
            entries += _LINE.validate_json(b"[%b]" % line)
        except (ValidationError, json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            if unknown := _unknown_word(error):
                raise InputError(
                    f'{name}: line {number} has "{unknown}", which comes from a newer version. '
                    "Upgrade sde-sweeps to open it."
                ) from None
            raise damaged(name, number) from None
    return entries


def damaged(name: object, line: int) -> InputError:
    return InputError(
        f"{name}: line {line} is damaged. Restore the file from a copy. Failing that, keep a copy and cut it before "
        "that line, which forgets all that came after."
    )


def _unknown_word(error: Exception) -> str | None:
    """In a line that is whole: a type of event or report, or a value such as a verdict, that is not known here."""
    for found in error.errors() if isinstance(error, ValidationError) else ():
        if found["type"] == "union_tag_invalid":
            return found["ctx"]["tag"]
        if found["type"] == "literal_error" and isinstance(found["input"], str):
            return found["input"]
    return None


def read(path: Path) -> list[Entry]:
    entries = decode(path.read_bytes(), path)
    if not entries:
        raise InputError(f"{path} is empty: the sweep stopped before it began. Remove the folder and launch again.")
    return entries


def _lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_against_drivers(file: IO[bytes]) -> bool:
    """False if one has it. A `status` holds the lock for an instant, and only a driver for a second."""
    for _ in range(20):
        if _lock(file, fcntl.LOCK_EX):
            return True
        time.sleep(0.05)
    return False


def has_driver(path: Path) -> bool:
    """The kernel drops a lock when its holder dies, however it dies."""
    with path.open("rb") as file:
        return not _lock(file, fcntl.LOCK_SH)


_held: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _let_go() -> None:
    """A forked child shares its parent's locks, and could outlive it."""
    for file in _held:
        file.close()


os.register_at_fork(after_in_child=_let_go)


class Journal:
    """The journal as its one writer holds it. Any of the writer's threads may append."""

    def __init__(self, path: Path) -> None:
        self._file, self._mutex = path.open("r+b", buffering=0), threading.Lock()
        _held.add(self._file)
        try:
            if not lock_against_drivers(self._file):
                raise InputError(f"{path.parent} is in use by a running sweep. Stop that one first.")
            self.entries = read(path)
        except InputError:
            self._file.close()
            raise
        self._end = path.read_bytes().rfind(b"\n") + 1
        self._file.truncate(self._end)
        self.state = fold(self.entries)

    def append(self, *events: Event) -> None:
        """On disk when this returns. If it raises, as on a full disk, the file is as it was."""
        with self._mutex:
            entries = [Entry(round(time.time(), 3), event) for event in events]
            try:
                content = b"".join(map(encode, entries))
            except PydanticSerializationError:
                entries = _in_utf8(entries)
                content = b"".join(map(encode, entries))
            try:
                written = 0
                while written < len(content):
                    written += os.pwrite(self._file.fileno(), content[written:], self._end + written)
                os.fsync(self._file.fileno())
            except BaseException:
                self._file.truncate(self._end)
                raise
            self._end += len(content)
            for entry in entries:
                self.state.apply(entry)
            self.entries += entries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._file.close()
