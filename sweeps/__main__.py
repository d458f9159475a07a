"""The program's start."""

import os
import sys


def run() -> None:
    """A command that may run the user's code starts Python again with fixed hashes, as a sweep's workers have."""
    arguments = sys.argv[1:]
    is_the_program = sys.orig_argv[-len(arguments) :] == arguments
    runs_code = arguments[:1] in (["launch"], ["resume"], ["rerun"], ["doctor"])
    if runs_code and is_the_program and os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    from sweeps.cli import main

    main()


if __name__ == "__main__":
    run()
