"""Run as `python -m tests.forking.server LISTENER_FD`. It ends when its standard input is closed."""

import atexit
import contextlib
import fcntl
import gc
import importlib
import io
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import termios
import threading
from importlib.machinery import PathFinder
from pathlib import Path

PRELOADED_MODULES = (
    "torch._dynamo",
    "matplotlib.figure",
    "mlflow.pyfunc",
    "numba",
    "scipy.stats",
    "statsforecast.models",
    "sweeps.scripts.workload",
    "sweeps.cli",
    "sweeps.forecasting.workload",
    "sweeps.report.page",
    "sweeps.run.driver",
    "sweeps.tasks.workload",
)
POLL_SECONDS = 0.02
MAX_REQUEST_BYTES, MAX_DESCRIPTORS = 1 << 20, 64


def preload_modules():
    gc.disable()
    from sweeps.cluster.private import set_local_environment

    set_local_environment()
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    assert "ray" not in sys.modules, "A command that starts no trial must not import Ray."
    importlib.import_module("ray.tune")
    from sweeps.tracking import store
    from tests import shortcuts

    shortcuts.skip_seed_tracebacks()
    shortcuts.cache_classical_fits()
    store._empty_database()
    gc.freeze()
    gc.enable()


def accept_request(listener):
    """Return a request and its file descriptors, in a new process. The server itself never returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        with connection:
            if os.fork():
                continue
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            message, descriptors, *_ = socket.recv_fds(connection, MAX_REQUEST_BYTES, MAX_DESCRIPTORS)
            if pid := os.fork():
                for descriptor in descriptors:
                    os.close(descriptor)
                monitor_process(pid, connection)
            return marshal.loads(message), descriptors
    os._exit(0)


def monitor_process(pid, connection):
    """Send the process's id and then its exit status. Kill it if the client disconnects first."""
    with contextlib.suppress(ConnectionError):
        connection.send(b"%d" % pid)
        while not (exited := os.waitpid(pid, os.WNOHANG))[0]:
            if select.select([connection], [], [], POLL_SECONDS)[0]:
                raise ConnectionError
        connection.send(b"%d" % os.waitstatus_to_exitcode(exited[1]))
        os._exit(0)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os._exit(0)


def adopt_process_state(request, descriptors):
    """Take the client's namespaces, working directory, file descriptors, environment and signal mask."""
    import numpy as np
    import ray
    import torch

    os.setsid()
    for name in ("user", "mnt"):
        namespace = Path(f"/proc/{request['pid']}/ns/{name}")
        if not namespace.samefile(f"/proc/self/ns/{name}"):
            with namespace.open() as file:
                os.setns(file.fileno())
    os.chdir(request["cwd"])
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(request["descriptors"]) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for copy, target in zip(copies, request["descriptors"], strict=True):
        os.dup2(copy, target)
        os.close(copy)
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None
    for name, descriptor in (("stdout", 1), ("stderr", 2)):  # the server's streams remember that they were seekable
        stream = io.TextIOWrapper(io.FileIO(descriptor, "w", closefd=False), write_through=True)
        stream.reconfigure(errors=getattr(sys, name).errors)
        vars(sys).update({name: stream, f"__{name}__": stream})
    with contextlib.suppress(OSError):  # unless it is no terminal, or controls another session
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked_signals"])
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", 1)))
    torch.seed()
    np.random.seed()
    # Ray reads this from the environment on import.
    ray._private.worker.global_worker.original_visible_accelerator_ids = (
        ray._private.utils.get_visible_accelerator_ids()
    )


def run_program(arguments, path):
    """Do what `python ARGUMENTS` does, for a script, `-m` or `-c`."""
    sys.orig_argv, sys.path[:] = [sys.executable, *arguments], path
    sys.argv = arguments[1:] if arguments[0] in ("-m", "-c") else arguments
    sys.modules.pop("sitecustomize", None)
    sys.forked_by_test_server = True
    importlib.invalidate_caches()
    if importlib.util.find_spec("sitecustomize"):  # which instruments a trial's script
        importlib.import_module("sitecustomize")
    if (spec := PathFinder.find_spec("sweeps")) and not Path(spec.origin).samefile(sys.modules["sweeps"].__file__):
        for name in [name for name in sys.modules if name.partition(".")[0] == "sweeps"]:
            del sys.modules[name]  # another installation is under test
    if os.environ.get("SWEEPS_TEST_SKIP_CHARTS"):
        sys.modules["matplotlib.figure"].Figure.savefig = lambda *_, **__: None
    if arguments[0] in ("-m", "-c"):
        sys.path.insert(0, os.fspath(Path.cwd()))
    if arguments[0] == "-m":
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.path.insert(0, os.fspath(Path(arguments[0]).resolve().parent))
        runpy.run_path(os.fspath(Path(arguments[0]).absolute()), run_name="__main__")


def get_exit_status(function, *arguments):
    try:
        function(*arguments)
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames.tb_next and frames.tb_frame.f_code.co_filename in (__file__, "<frozen runpy>"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def main():
    preload_modules()
    request, descriptors = accept_request(socket.socket(fileno=int(sys.argv[1])))
    adopt_process_state(request, descriptors)
    status = get_exit_status(run_program, request["arguments"], request["path"])
    # The interpreter's own exit would take most of a second to tear down the preloaded modules.
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    os._exit(status)


if __name__ == "__main__":
    main()
