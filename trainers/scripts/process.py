"""A command and all that it starts, under a keeper."""

import codecs
import contextlib
import os
import pickle
import queue
import select
import selectors
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from sweeps.trainers.scripts.channel import OUTPUT_VARIABLE, Moment
from sweeps.trainers.scripts.sandbox.base import Sandbox, SandboxUnavailableError

KEEPER = Path(__file__).with_name("keeper.py")
MAX_UNREAD_PIECES, MAX_PIECE_BYTES = 4096, 16 << 10  # of output, past which the command waits


class ProcessTree:
    def __init__(
        self,
        command: list[str],
        sandbox: Sandbox,
        variables: dict[str, str],
        get_moment: Callable[[], Moment],
        interactive: bool = False,
    ) -> None:
        """The sandbox's scratch directory is removed with it. Raises SandboxUnavailableError."""
        ours, theirs = os.pipe()
        given = os.dup(0) if interactive else os.open(os.devnull, os.O_RDONLY)
        (sandbox_file := sandbox.scratch / "sandbox").write_bytes(pickle.dumps(sandbox))
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", KEEPER, sandbox_file, str(given), str(theirs), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env=variables | {OUTPUT_VARIABLE: str(os.fstat(ours).st_ino)},
            pass_fds=(given, theirs),
            start_new_session=True,
        )
        os.close(given)
        os.close(theirs)
        keeper.wait()  # it has forked
        assert keeper.stdin and keeper.stdout
        self._orders: IO[bytes] = keeper.stdin
        self._answers: IO[bytes] = keeper.stdout
        self._pieces: queue.Queue[tuple[Moment, str]] = queue.Queue(MAX_UNREAD_PIECES)
        self._status: int | None = None
        self.is_reading = False  # whether a piece has left the pipe, and is not yet in the queue
        self._reader = threading.Thread(target=self._read, args=(ours, get_moment), daemon=True)
        self._reader.start()
        if obstacle := self._answers.readline().decode().strip():
            self.close()
            raise SandboxUnavailableError(obstacle)

    def _read(self, pipe: int, get_moment: Callable[[], Moment]) -> None:
        """Take each piece's moment while it is still in the pipe, for which the script waits before it goes on."""
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while selector.select():
                self.is_reading, moment = True, get_moment()
                if not (piece := os.read(pipe, MAX_PIECE_BYTES)):
                    break
                self._pieces.put((moment, decoder.decode(piece)))
                self.is_reading = False
        os.close(pipe)

    def wait(self, seconds: float) -> None:
        """Wait until it has ended, unless there is output to take."""
        timeout = seconds if self._pieces.empty() else 0
        if self._status is None and select.select([self._answers], [], [], timeout)[0]:
            self._status = int(self._answers.readline() or -signal.SIGKILL)
        if self._status is not None:
            self._reader.join(timeout)

    def take_output(self) -> tuple[list[tuple[Moment, str]], int | None]:
        """Return its output, and its exit status once all of that has been taken. A signal's is negative."""
        status = None if self._reader.is_alive() else self._status
        return [self._pieces.get() for _ in range(self._pieces.qsize())], status

    def signal(self, number: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._orders.write(bytes([number]))

    def end(self) -> None:
        """It returns once they are gone. The scratch folder stays."""
        self.signal(signal.SIGKILL)
        while self.take_output()[1] is None:
            self.wait(0.05)

    def close(self) -> None:
        self.end()
        self._orders.close()
        self._answers.read()
        self._answers.close()
