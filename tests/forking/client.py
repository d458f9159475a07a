"""Starts the fork server, and runs Pythons on it."""

import atexit
import contextlib
import functools
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.forking.site.sitecustomize import SOCKET_VARIABLE, request_process

ROOT = Path(__file__).parents[2]
PATH = list(sys.path)  # without the directories that earlier tests' sweeps have added since


@functools.cache
def start_server():
    """Return its address at once. Requests queue until it has done its imports."""
    directory = Path(tempfile.mkdtemp(prefix="sweeps-fork-server-"))
    atexit.register(shutil.rmtree, directory)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(os.fspath(directory / "socket"))
        listener.listen()
        server = subprocess.Popen(
            [
                sys.executable,
                "-u",
                "-Wignore:This process:DeprecationWarning",
                "-m",
                "tests.forking.server",
                str(listener.fileno()),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": "0"},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    atexit.register(server.stdin.close)
    return directory / "socket"


def set_automatic_forking(is_enabled):
    """Switch by a link, since the shared Ray cluster keeps the environment with which it started."""
    link = start_server().with_name("enabled")
    if SOCKET_VARIABLE not in os.environ:
        python_path = [os.fspath(Path(__file__).with_name("site")), *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ["PYTHONPATH"] = os.pathsep.join(python_path)
        os.environ.update({SOCKET_VARIABLE: os.fspath(link), f"{SOCKET_VARIABLE}_PREFIX": sys.prefix})
    link.unlink(missing_ok=True)
    if is_enabled:
        link.symlink_to(start_server())


class Python:
    """`python -m` or `python -c`, in a session of its own. Its `stdout` has its errors too, unless they have a file."""

    def __init__(self, *arguments, cwd=".", env=None, errors=None, terminal=None):
        reader, writer = os.pipe()
        self.stdout, self.returncode = os.fdopen(reader), None
        with contextlib.ExitStack() as stack:

            def open_descriptor(path):
                descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY)
                stack.callback(os.close, descriptor)
                return descriptor

            stack.callback(os.close, writer)
            output = open_descriptor(terminal) if terminal else writer
            descriptors = {0: open_descriptor(os.devnull), 1: output, 2: errors.fileno() if errors else output}
            variables = {"PYTHONHASHSEED": "0", **(env or os.environ)}  # or the command would start Python again
            self._connection, self.pid = request_process(
                os.fspath(start_server()), [*map(str, arguments)], descriptors, os.path.abspath(cwd), variables, PATH
            )

    def wait(self, timeout=300):
        if self.returncode is None and select.select([self._connection], [], [], timeout)[0]:
            self.returncode = int(self._connection.recv(32))
            self._connection.close()
        return self.returncode

    def poll(self):
        return self.wait(0)

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def python(*arguments, **options):
    """Run a `Python` to its end."""
    with tempfile.TemporaryFile("w+") as errors:
        process = Python(*arguments, errors=errors, **options)
        with process.stdout:
            output = process.stdout.read()
        status = process.wait()
        errors.seek(0)
        return subprocess.CompletedProcess(arguments, status, output, errors.read())
