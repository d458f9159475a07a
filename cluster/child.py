"""A process for the user's code, which may crash, hang or change torch's settings."""

import math
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, wait
from typing import Any, Self

from joblib.externals.loky import ProcessPoolExecutor  # multiprocessing's would run the caller's program again


def _silence() -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


class Child:
    """It starts at the first call, and again after it has ended."""

    def __init__(self, limit: float = math.inf, tick: Callable[[], None] = lambda: None) -> None:
        """`limit` is for each call, in seconds."""
        self.limit, self.tick = limit, tick
        self._pool: Any = None

    def call[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Raises TimeoutError or ChildProcessError if there is no answer."""
        self._pool = self._pool or ProcessPoolExecutor(1, initializer=_silence)
        answer, deadline = self._pool.submit(function, *arguments), time.monotonic() + self.limit
        while not wait([answer], 0.05).done and time.monotonic() < deadline:
            self.tick()
        self.tick()  # Ctrl-C reaches the child too, which is no finding
        if answer.done() and not isinstance(answer.exception(), BrokenExecutor):
            return answer.result()
        error = answer.exception() if answer.done() else None
        self.end()
        if not error:
            raise TimeoutError
        code = re.search(r"exit codes .*\((-?\d+)\)", str(error))
        raise ChildProcessError(f"its process died{f', with exit code {code[1]}' if code else ''}")

    def end(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
