"""The process at the other end of a Unix socket, as Linux shows it."""

import contextlib
import enum
import fcntl
import os
import socket
import struct

_CREDENTIALS = struct.Struct("iII")
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8  # Since Linux 6.15.
_PIDFD_INFO = struct.Struct("Q52xi")  # The mask, and the exit status.
_STATE, _THREADS, _EXIT_CODE = 0, 17, 49  # Fields of /proc/PID/stat, after the name.
_FREEZERS = (b"do_freezer_trap", b"__refrigerator")  # Where the cgroup freezers keep a process.


class State(enum.Enum):
    RUNNING, STOPPED, GONE = range(3)


def own_users_pid(connection: socket.socket) -> int | None:
    """None for another user's process, and for one that this process cannot see."""
    answer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(answer)
    visible = pid and os.readlink("/proc/self") == str(os.getpid())
    return pid if visible and uid == os.geteuid() else None


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read(4096)


def _stat(pid: int) -> list[bytes]:
    return _read(pid, "stat").rpartition(b")")[2].split()


def _is_zombie(stat: list[bytes]) -> bool:
    """A main thread that has ended before the others shows as one too."""
    return stat[_STATE] in b"ZX" and int(stat[_THREADS]) <= 1


def state(pid: int) -> State:
    try:
        stat = _stat(pid)
        if _is_zombie(stat):
            return State.GONE
        stopped = stat[_STATE] in b"Tt" or _read(pid, "wchan") in _FREEZERS
    except OSError:
        return State.RUNNING if _exists(pid) else State.GONE
    return State.STOPPED if stopped else State.RUNNING


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def exit_status(pid: int, pidfd: int) -> int | None:
    """Of a process that has ended. Before Linux 6.15, None once its parent has waited for it."""
    with contextlib.suppress(OSError):
        if _is_zombie(stat := _stat(pid)):
            return os.waitstatus_to_exitcode(int(stat[_EXIT_CODE]))
    with contextlib.suppress(OSError):
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        mask, status = _PIDFD_INFO.unpack(answer)
        if mask & _PIDFD_INFO_EXIT:
            return os.waitstatus_to_exitcode(status)
    return None
