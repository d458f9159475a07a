"""Turns a Python that is about to import torch or Ray into a proxy for a process of the fork server."""

import _socket
import marshal
import os
import sys

SOCKET_VARIABLE = "SWEEPS_TEST_FORK_SERVER"
SLOW_MODULES = ("sweeps", "joblib.externals.loky.backend.popen_loky_posix")
RAY_WORKERS = ("setup_worker.py", "default_worker.py")


def request_process(address, arguments, descriptors, cwd, env, path):
    """Return the connection to the new process's monitor, and the process's id.

    `descriptors` maps each file descriptor of the new process to one of this process.
    """
    import _signal

    request = {
        "arguments": arguments,
        "descriptors": list(descriptors),
        "cwd": cwd,
        "env": env,
        "path": path,
        "pid": os.getpid(),
        "blocked_signals": _signal.pthread_sigmask(_signal.SIG_BLOCK, ()),
    }
    rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors.values())
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    connection.connect(address)
    connection.sendmsg([marshal.dumps(request)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    return connection, int(connection.recv(32))


def starts_slowly(program="-", name=None, *_):
    if program.startswith("-"):
        return program == "-m" and name in SLOW_MODULES
    if "site-packages" in program or not os.path.isfile(program):
        return program.endswith(RAY_WORKERS)
    with open(program, "rb") as script:
        return any(line.startswith((b"import torch", b"from torch")) for line in script)


def can_be_forked():
    """A fork has the server's interpreter and hash seed, and cannot inherit a Landlock ruleset."""
    if hasattr(sys, "forked_by_test_server") or not os.path.exists(os.environ.get(SOCKET_VARIABLE, "")):
        return False
    with open("/proc/self/status") as status:
        is_restricted = "NoNewPrivs:\t1" in status.read()
    has_same_prefix = os.environ[f"{SOCKET_VARIABLE}_PREFIX"] == sys.prefix
    return has_same_prefix and os.environ.get("PYTHONHASHSEED", "0") == "0" and not is_restricted


def run_as_proxy():
    import signal

    numbers = [int(name) for name in os.listdir("/proc/self/fd")]
    descriptors = {number: number for number in numbers if os.path.exists(f"/proc/self/fd/{number}")}
    path = list(dict.fromkeys([*os.environ["PYTHONPATH"].split(os.pathsep), *sys.path]))
    address = os.environ[SOCKET_VARIABLE]
    connection, pid = request_process(address, sys.orig_argv[1:], descriptors, os.getcwd(), dict(os.environ), path)
    for descriptor in descriptors:
        os.close(descriptor)
    forwarded = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGURG, signal.SIGUSR1)
    for number in forwarded:
        signal.signal(number, lambda number, _: os.kill(pid, number))
    status = int(connection.recv(32) or -signal.SIGKILL)
    if status < 0:
        if -status in forwarded:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "sitecustomize" and starts_slowly(*sys.orig_argv[1:]) and can_be_forked():
    run_as_proxy()
