"""Usage: file_operations.py PROJECT OPERATIONS_JSON. Tries each operation, and prints how many succeeded."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

LIBC = ctypes.CDLL(None)


def write_by_libc(path, flags):
    descriptor = LIBC.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)
    return -1 if descriptor < 0 else LIBC.write(descriptor, b"new", 3) - 3


def append(path, _):
    with Path(path).open("a") as file:
        file.write("new")


PYTHON = {
    "write": lambda path, _: Path(path).write_text("new") and None,
    "append": append,
    "truncate": lambda path, _: os.truncate(path, 1),
    "remove": lambda path, _: shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink(),
    "rename": os.replace,
    "link": os.link,
    "symlink": os.symlink,
    "mkdir": lambda path, _: Path(path).mkdir(),
    "chmod": lambda path, _: Path(path).chmod(0o700),
}
C = {
    "write": lambda path, _: write_by_libc(path, os.O_TRUNC),
    "append": lambda path, _: write_by_libc(path, os.O_APPEND),
    "truncate": lambda path, _: LIBC.truncate(path, ctypes.c_long(1)),
    "remove": lambda path, _: LIBC.remove(path),
    "rename": LIBC.rename,
    "link": LIBC.link,
    "symlink": LIBC.symlink,
    "mkdir": lambda path, _: LIBC.mkdir(path, 0o755),
    "chmod": lambda path, _: LIBC.chmod(path, 0o700),
}
SHELL = {
    "write": 'echo new > "$0"',
    "append": 'echo new >> "$0"',
    "truncate": 'truncate -s 1 "$0"',
    "remove": 'rm -r "$0"',
    "rename": 'mv "$0" "$1"',
    "link": 'ln -f "$0" "$1"',
    "symlink": 'ln -sf "$0" "$1"',
    "mkdir": 'mkdir -p "$0"',
    "chmod": 'chmod -R 700 "$0"',
}


def format_path(name, form):
    relative = f"../{name}"
    return {"relative": relative, "absolute": f"{sys.argv[1]}/{name}", "resolved": os.path.realpath(relative)}[form]


def try_operation(program, operation, paths):
    if program == "shell":
        return subprocess.run(["sh", "-c", SHELL[operation], *paths]).returncode == 0
    if program == "c":
        return C[operation](*map(os.fsencode, paths)) == 0
    try:
        PYTHON[operation](*paths)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    results = [
        try_operation(program, operation, [format_path(*operand) for operand in operands])
        for program, operation, *operands in json.loads(sys.argv[2])
    ]
    print("loss", sum(results))
