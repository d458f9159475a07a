"""A process that the user's code forks must never return into ours, where it would go on as a second copy."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def ending_here() -> Iterator[Callable[[], None]]:
    """A child that raises out of this ends as a program would. It gives a function that ends one which has run on."""
    parent = os.getpid()

    def end_if_forked(code: int = 0) -> None:
        if os.getpid() != parent:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(code)

    try:
        yield end_if_forked
    except SystemExit as error:
        end_if_forked(error.code if isinstance(error.code, int) else int(error.code is not None))
        raise
    except BaseException:
        if os.getpid() != parent:
            traceback.print_exc()
        end_if_forked(1)
        raise
