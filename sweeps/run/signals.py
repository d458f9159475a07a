"""Turns Ctrl-C, SIGTERM and a closed terminal into an orderly stop, with a deadline."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
DEADLINE = 25.0  # seconds
_caught: list[dict[signal.Signals, Any]] = []  # the handlers that ours have replaced
_forking = threading.local()


def _hold() -> None:
    """Or a signal that reaches a child before it has its handlers back would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS if _caught else ())


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _hand_back() -> None:
    """A child that the user's code forks is no driver: `multiprocessing.Pool` ends its own with SIGTERM."""
    for number, handler in _caught[0].items() if _caught else ():
        signal.signal(number, handler or signal.SIG_DFL)
    _release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_hand_back)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_code = 128 + number


class Signals:
    """A handler only notes the signal. Raising from it could land in the middle of Ray's or our own bookkeeping."""

    def __init__(self, overdue: Callable[[Interrupted], None] | None = None) -> None:
        """`overdue` is called, on another thread, if the stop takes too long or Ctrl-C comes again."""
        self.received: int | None = None
        self._overdue = overdue
        self._timer: threading.Timer | None = None

    def check(self) -> None:
        if self.received:
            raise Interrupted(self.received)

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
                    signal.signal(number, self._note)

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        before = {number: signal.getsignal(number) for number in SIGNALS}
        self.install()
        _caught.append(before)
        try:
            yield
        finally:
            _caught.remove(before)
            if self._timer:
                self._timer.cancel()
            if threading.current_thread() is threading.main_thread():
                for number, handler in before.items():
                    signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, _: Any) -> None:
        again, self.received = self.received is not None, self.received or number
        if again and number != signal.SIGINT:
            return
        if self._overdue:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(0 if again else DEADLINE, self._overdue, [Interrupted(self.received)])
            self._timer.daemon = True
            self._timer.start()
        elif again:
            self.check()
