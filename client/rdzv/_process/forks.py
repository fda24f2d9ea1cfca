"""What gRPC does to a forked child, which differs by its version. Import this before gRPC."""

import contextlib
import importlib.metadata
import logging
import os
import re
import socket
import sys
from collections.abc import Collection

_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_STARTS_AFRESH = (1, 83)  # Before, a child keeps the parent's sockets, and its own calls hang.
_CRASHES = (1, 80)  # Its fork handlers kill about every other child, such as a DataLoader's.


def _installed() -> tuple[int, ...]:
    try:
        return tuple(map(int, re.findall(r"\d+", importlib.metadata.version("grpcio"))[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()


_VERSION = _installed()

# Some versions read these variables once, on import. gRPC would log some forks and every failed
# handshake of a healthy job, and what matters reaches the user as our errors.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
if _VERSION < _STARTS_AFRESH:  # While no thread waits in gRPC, these do I/O only this often.
    os.environ.setdefault("GRPC_CLIENT_CHANNEL_BACKUP_POLL_INTERVAL_MS", "100")
if _VERSION == _CRASHES and _FORK_SUPPORT not in os.environ:
    if "grpc" in sys.modules:
        logging.getLogger("rdzv").warning(
            "rdzv: grpcio 1.80 can crash forked children, such as DataLoader workers. Import rdzv "
            "before grpc, set %s=0, or install another version.",
            _FORK_SUPPORT,
        )
    os.environ[_FORK_SUPPORT] = "0"


def support_is_off() -> bool:
    return os.environ.get(_FORK_SUPPORT, "").strip().lower() in ("0", "false", "no")


def wakes_lost_threads() -> bool:
    """Whether gRPC, in a forked child, wakes polling threads that only the parent has.

    It does so with the variable unset. With fork support off, gRPC runs nothing in a child, and
    with it on, gRPC pauses those threads itself.
    """
    return _VERSION >= _CRASHES and _FORK_SUPPORT not in os.environ


def remedy() -> str:
    """What it would take for gRPC to start afresh in a forked child. Empty if it does."""
    if _VERSION < _STARTS_AFRESH:
        return "install grpcio {}.{} or later".format(*_STARTS_AFRESH)
    return f"unset {_FORK_SUPPORT}" if support_is_off() else ""


def close_sockets_to(servers: Collection[tuple[str, int]]) -> None:
    """While a child holds its parent's socket, the server cannot see the parent die."""
    with contextlib.suppress(OSError), open(os.devnull) as nothing:
        for number in map(int, os.listdir("/dev/fd")):
            if _peer_of(number) in servers:
                os.dup2(nothing.fileno(), number, inheritable=False)  # gRPC still owns the number.


def _peer_of(descriptor: int) -> tuple[str, int] | None:
    with contextlib.suppress(OSError):
        # gRPC's sockets do not block. Wrapping one that does could change that, for the parent too.
        if not os.get_blocking(descriptor):
            wrapped = socket.socket(fileno=descriptor)
            try:
                if wrapped.family in (socket.AF_INET, socket.AF_INET6):
                    host, port = wrapped.getpeername()[:2]
                    return host.removeprefix("::ffff:"), port
            finally:
                wrapped.detach()
    return None
