"""Keeps what an attempt prints, and still lets it be seen where it would have been."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

MAX_KEPT = 1_000_000  # the last bytes or characters of each epoch


class _Tee:
    def __init__(self, shown: TextIO, kept: TextIO) -> None:
        self._shown, self._kept = shown, kept

    def write(self, text: str) -> int:
        for stream in (self._kept, self._shown):
            stream.write(text)
            stream.flush()  # the process may crash next
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shown, name)


class OutputFile:
    """For a process of its own. It takes the descriptors, so it has what C libraries and child processes print."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("a", encoding="utf-8", errors="backslashreplace")
        self._shown: list[TextIO] = []
        for name, descriptor in (("stdout", 1), ("stderr", 2)):
            getattr(sys, name).flush()
            shown = os.fdopen(os.dup(descriptor), "w", encoding="utf-8", errors="backslashreplace")
            os.dup2(self._file.fileno(), descriptor)
            setattr(sys, name, _Tee(shown, self._file))
            self._shown.append(shown)

    def show(self, text: str) -> None:
        """Without keeping it."""
        for stream in self._shown:
            print(text, end="", file=stream, flush=True)

    def take(self) -> str:
        text = read_end(self.path)
        self._file.truncate(0)
        return text


def read_end(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_KEPT))
        return file.read().decode(errors="backslashreplace")


class OutputBuffer:
    """For a process that is shared with the caller. It has only what goes through `sys.stdout` and `sys.stderr`."""

    def __init__(self) -> None:
        self._buffer = io.StringIO()

    @contextlib.contextmanager
    def keeping(self) -> Iterator[None]:
        out: Any = _Tee(sys.stdout, self._buffer)
        errors: Any = _Tee(sys.stderr, self._buffer)
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
            yield

    def take(self) -> str:
        text = self._buffer.getvalue()[-MAX_KEPT:]
        self._buffer.seek(0)
        self._buffer.truncate()
        return text
