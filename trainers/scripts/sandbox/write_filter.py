"""A seccomp filter under which each system call that changes a path waits for a decision. It needs Linux 5.5.

Unlike Landlock, it names the path, lets a link be replaced by a copy before the call goes on, and denies nothing
outside the project. It guards against mistakes: a hostile program could change a path after it has been checked.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import select
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from sweeps.trainers.scripts.sandbox.base import SandboxUnavailableError

T = TypeVar("T")


class Write(NamedTuple):
    path: Path  # absolute, but not resolved
    follows_link: bool  # at the end of the path
    keeps_content: bool


class _Operand(NamedTuple):
    """The indices of the arguments that name one path."""

    path: int | None
    directory: int | None = None  # a file descriptor; by default, the working directory
    follows_link: bool = True


class _Call(NamedTuple):
    numbers: tuple[int, int | None]  # on x86-64 and on AArch64
    operands: tuple[_Operand, ...]
    open_flags: int | None = None


_FILE, _FILE_AT, _DESCRIPTOR = _Operand(0), _Operand(1, 0), _Operand(None, 0)
_ENTRY, _ENTRY_AT = _Operand(0, None, False), _Operand(1, 0, False)
_CALLS = {
    "open": _Call((2, None), (_FILE,), open_flags=1),
    "openat": _Call((257, 56), (_FILE_AT,), open_flags=2),
    "creat": _Call((85, None), (_FILE,)),
    "truncate": _Call((76, 45), (_FILE,)),
    "unlink": _Call((87, None), (_ENTRY,)),
    "unlinkat": _Call((263, 35), (_ENTRY_AT,)),
    "rmdir": _Call((84, None), (_FILE,)),
    "rename": _Call((82, None), (_ENTRY, _Operand(1, None, False))),
    "renameat": _Call((264, 38), (_ENTRY_AT, _Operand(3, 2, False))),
    "renameat2": _Call((316, 276), (_ENTRY_AT, _Operand(3, 2, False))),
    "mkdir": _Call((83, None), (_ENTRY,)),
    "mkdirat": _Call((258, 34), (_ENTRY_AT,)),
    "mknod": _Call((133, None), (_ENTRY,)),
    "mknodat": _Call((259, 33), (_ENTRY_AT,)),
    "link": _Call((86, None), (_FILE, _Operand(1, None, False))),  # a write to the new name would reach the source
    "linkat": _Call((265, 37), (_FILE_AT, _Operand(3, 2, False))),
    "symlink": _Call((88, None), (_Operand(1, None, False),)),
    "symlinkat": _Call((266, 36), (_Operand(2, 1, False),)),
    "chmod": _Call((90, None), (_FILE,)),
    "fchmod": _Call((91, 52), (_DESCRIPTOR,)),
    "fchmodat": _Call((268, 53), (_FILE_AT,)),
    "chown": _Call((92, None), (_FILE,)),
    "fchown": _Call((93, 55), (_DESCRIPTOR,)),
    "lchown": _Call((94, None), (_ENTRY,)),
    "fchownat": _Call((260, 54), (_FILE_AT,)),
    "utime": _Call((132, None), (_FILE,)),
    "utimes": _Call((235, None), (_FILE,)),
    "futimesat": _Call((261, None), (_FILE_AT,)),
    "utimensat": _Call((280, 88), (_FILE_AT,)),
    "setxattr": _Call((188, 5), (_FILE,)),
    "lsetxattr": _Call((189, 6), (_ENTRY,)),
    "fsetxattr": _Call((190, 7), (_DESCRIPTOR,)),
    "removexattr": _Call((197, 14), (_FILE,)),
    "lremovexattr": _Call((198, 15), (_ENTRY,)),
    "fremovexattr": _Call((199, 16), (_DESCRIPTOR,)),
}
# These appear not to exist, as on an older kernel, which keeps that table complete: io_uring_setup, openat2, and
# every call from fchmodat2 on.
_HIDDEN_CALLS, _FIRST_HIDDEN_CALL = (425, 437), 452
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class _Architecture(NamedTuple):
    column: int  # of `_Call.numbers`
    audit_id: int
    seccomp_call: int


_ARCHITECTURES = {"x86_64": _Architecture(0, 0xC000003E, 317), "aarch64": _Architecture(1, 0xC00000B7, 277)}

# From linux/filter.h, seccomp.h, prctl.h and fcntl.h.
BPF_LOAD, BPF_JEQ, BPF_JGE, BPF_JSET, BPF_RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
RET_ALLOW, RET_USER_NOTIF, RET_ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
SET_MODE_FILTER, FLAG_SPEC_ALLOW, FLAG_NEW_LISTENER, FLAG_CONTINUE = 1, 4, 8, 1
IOCTL_NOTIF_RECV, IOCTL_NOTIF_SEND = 0xC0502100, 0xC0182101
PR_SET_NO_NEW_PRIVS, AT_FDCWD, PATH_MAX = 38, -100, 4096
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16

Instruction = tuple[int, int, int, int]  # its code, the instructions to skip if true and if false, and its operand


def compile_filter(architecture: _Architecture) -> list[Instruction]:
    allow, notify, hide = ((BPF_RETURN, 0, 0, value) for value in (RET_ALLOW, RET_USER_NOTIF, RET_ERRNO | errno.ENOSYS))
    program = [(BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET), (BPF_JEQ, 1, 0, architecture.audit_id), hide]
    program += [(BPF_LOAD, 0, 0, _NUMBER_OFFSET), (BPF_JGE, 0, 1, _FIRST_HIDDEN_CALL), hide]
    for hidden_number in _HIDDEN_CALLS:
        program += [(BPF_JEQ, 0, 1, hidden_number), hide]
    for call in _CALLS.values():
        if (number := call.numbers[architecture.column]) is None:
            continue
        body = [notify]
        if call.open_flags is not None:
            load_flags = (BPF_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * call.open_flags)
            body = [load_flags, (BPF_JSET, 0, 1, _WRITE_FLAGS), notify, allow]
        program += [(BPF_JEQ, 0, len(body), number), *body]
    return [*program, allow]


def get_architecture() -> _Architecture:
    if (machine := os.uname().machine) not in _ARCHITECTURES:
        raise SandboxUnavailableError(f"seccomp: the system calls of {machine} are not known")
    return _ARCHITECTURES[machine]


def install_filter(program: list[Instruction], flags: int) -> int:
    """Apply it to the calling thread and to what that starts. Return the listener, if `flags` ask for one."""
    libc = ctypes.CDLL(None, use_errno=True)
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = struct.pack("HP", len(program), ctypes.addressof(instructions))
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if (listener := libc.syscall(get_architecture().seccomp_call, SET_MODE_FILTER, flags, header)) < 0:
        raise SandboxUnavailableError(f"seccomp: {os.strerror(ctypes.get_errno())}")
    return listener


def call_with_write_filter(function: Callable[[], T], is_allowed: Callable[[Write], bool]) -> T:
    """Call `function` in a thread of its own. A write by any process that it starts fails unless `is_allowed`."""

    def call_function() -> T:
        try:
            Path("/").mkdir()
        except FileExistsError:  # so the call was inspected, and went on
            return function()
        except OSError as error:
            raise SandboxUnavailableError("seccomp: this kernel cannot continue a call") from error
        raise AssertionError

    with ThreadPoolExecutor(1) as filtered_thread:
        program = compile_filter(get_architecture())
        listener = filtered_thread.submit(install_filter, program, FLAG_NEW_LISTENER | FLAG_SPEC_ALLOW).result()
        threading.Thread(target=_serve, args=(listener, is_allowed), daemon=True).start()
        return filtered_thread.submit(call_function).result()


def _serve(listener: int, is_allowed: Callable[[Write], bool]) -> None:
    column = get_architecture().column
    names = {call.numbers[column]: name for name, call in _CALLS.items()}
    poller = select.poll()
    poller.register(listener)
    while not poller.poll()[0][1] & select.POLLHUP:  # which comes when the last of the processes has exited
        with contextlib.suppress(FileNotFoundError):  # the caller was killed or interrupted
            notification = bytearray(_NOTIFICATION.size)
            fcntl.ioctl(listener, IOCTL_NOTIF_RECV, notification)
            request_id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            try:
                error_number = 0 if all(map(is_allowed, _get_writes(names[number], pid, arguments))) else errno.EACCES
            except OSError as error:  # such as a full disk, or a bad address
                error_number = error.errno or errno.EACCES
            _respond(listener, request_id, error_number)


def _respond(listener: int, request_id: int, error_number: int) -> None:
    response = _RESPONSE.pack(request_id, 0, -error_number, 0 if error_number else FLAG_CONTINUE)
    try:
        fcntl.ioctl(listener, IOCTL_NOTIF_SEND, response)
    except OSError as error:
        if error.errno != errno.EINVAL or error_number:
            raise
        _respond(listener, request_id, errno.ENOSYS)  # before Linux 5.5


def _get_writes(name: str, pid: int, arguments: list[int]) -> Iterator[Write]:
    call = _CALLS[name]
    truncates = name == "creat" or (call.open_flags is not None and bool(arguments[call.open_flags] & os.O_TRUNC))
    for operand in call.operands:
        text = "" if operand.path is None else _read_string(pid, arguments[operand.path])
        path = Path(re.sub(r"^/+(?:proc/(?:thread-)?self|dev(?=/fd/))(?=/)", f"/proc/{pid}", text))
        if not path.is_absolute():
            descriptor = AT_FDCWD if operand.directory is None else ctypes.c_int(arguments[operand.directory]).value
            path = Path(f"/proc/{pid}", "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}").readlink() / path
        is_needless = name.startswith("mkdir") and os.path.lexists(path)  # it fails with EEXIST, as callers expect
        if path.is_absolute() and not is_needless:  # a pipe or a socket has no path
            yield Write(path, operand.follows_link, not truncates)


def _read_string(pid: int, address: int) -> str:
    if not address:
        return ""
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        return os.fsdecode(os.pread(memory.fileno(), PATH_MAX, address).partition(b"\0")[0])
