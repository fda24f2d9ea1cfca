"""Breaking gloo's connections, which is all that ends a blocked gloo call.

No address is trusted to say whose a socket is, since ports are reused. gloo publishes its listener
through the store, and we note that socket's inode. gloo polls the listener and its connections in
an epoll set of their own, so the sockets in that set, and no others, are this group's.
"""

import contextlib
import ipaddress
import os
import re
import socket
import stat
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from rdzv_proto.address import Address
from rdzv_torch._backends import threads

_LENGTH = struct.Struct("=Q")
_ADDRESS_BYTES = 136  # A sockaddr_storage and a sequence number.
_SYN_SENT = "02"
_DIALLED = 8
_FUTEX_WAITS = ("0x89", "0x189")  # A condition variable's, on either clock.
_GROUP = re.compile(r"([^/]+)//(?:cpu|cuda)//")
_POLLED = re.compile(r"^tfd:\s*(\d+) .* ino:([0-9a-f]+) ", re.MULTILINE)


class Sockets:
    def __init__(self) -> None:
        self._listeners: dict[int, str] = {}  # Inodes, to the names of their groups.
        self.address = ""  # The latest listener's.

    def note(self, key: object, listener: Address) -> None:
        """Call it as this process publishes the listener."""
        self.address = str(listener)
        with contextlib.suppress(OSError):
            if (inode := _listening(listener)) is not None:
                named = _GROUP.search(str(key))
                self._listeners[inode] = named[1] if named else ""

    def fewest(self) -> dict[str, int]:
        """By group, the connections of its device that has the fewest. gloo closes broken ones."""
        counts: dict[str, int] = {}
        for polled in _epoll_sets():
            sockets = [inode for descriptor, inode in polled.items() if _is(descriptor, inode)]
            for name in {self._listeners[one] for one in sockets if one in self._listeners}:
                counts[name] = min(counts.get(name, len(sockets)), len(sockets) - 1)
        return counts

    def cut(self) -> int:
        """Shuts the connections down, and returns their number. gloo still closes them itself."""
        count = 0
        for polled in _epoll_sets():
            if not self._listeners.keys().isdisjoint(polled.values()):
                count += sum(
                    _shut_down(descriptor, inode)
                    for descriptor, inode in polled.items()
                    if inode not in self._listeners
                )
        return count


def seems_busy() -> bool:
    """Whether a worker thread waits in a collective. An idle one waits with no time-out.

    Older versions of torch do not name them, so any native thread with no name of its own counts.
    """
    python = {str(thread.native_id) for thread in threading.enumerate()}
    unnamed = Path("/proc/self/comm").read_text().strip()
    for thread in threads("pt_gloo_runloop", unnamed):
        with contextlib.suppress(OSError, ValueError):  # It has ended, or is running.
            _, _, operation, _, timeout, *_ = (thread / "syscall").read_text().split()
            if thread.name not in python and operation in _FUTEX_WAITS and int(timeout, 16):
                return True
    return False


def listener(value: object) -> Address | None:
    """The address in it, if gloo published this value."""
    if not isinstance(value, bytes) or len(value) < 2 * _LENGTH.size + _ADDRESS_BYTES:
        return None
    start = 2 * _LENGTH.size + _LENGTH.unpack_from(value)[0]  # The host's name comes first.
    address = value[start : start + _ADDRESS_BYTES]
    if len(address) < _ADDRESS_BYTES:
        return None
    if _LENGTH.unpack_from(value, start - _LENGTH.size)[0] != _ADDRESS_BYTES:
        return None
    family = int.from_bytes(address[:2], sys.byteorder)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    host = address[4:8] if family == socket.AF_INET else address[8:24]
    return Address(socket.inet_ntop(family, host), int.from_bytes(address[2:4], "big"))


def group_size(value: bytes) -> int:
    """Of a value that has a `listener`. After the address comes a number for each rank."""
    used: int = 2 * _LENGTH.size + _LENGTH.unpack_from(value)[0] + _ADDRESS_BYTES
    return (len(value) - used) // _LENGTH.size


def _decode(address: str) -> Address:
    words, _, port = address.partition(":")
    host = b"".join(
        struct.pack("=I", word) for (word,) in struct.iter_unpack(">I", bytes.fromhex(words))
    )
    return Address(str(ipaddress.ip_address(host)), int(port, 16))


def dialling() -> list[Address]:
    """The addresses that this process is connecting to, and that have not answered."""
    own = set()
    for link in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            own.add(os.readlink(link))
    found: list[Address] = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/self/net/{table}") as rows:
            pending = (row for row in map(str.split, rows) if row[3] == _SYN_SENT)
            found += [_decode(row[2]) for row in pending if f"socket:[{row[9]}]" in own]
    return found[:_DIALLED]


def _listening(address: Address) -> int | None:
    """The inode of this process's listener there. /proc/net would walk the whole host's sockets."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    # With this flag, Python applies no default time-out, which would change the socket's mode.
    kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd")), reverse=True):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.fromfd(descriptor, family, kind) as copy:
                    listens = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                    alike = listens and copy.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN)
                    if alike == family and copy.getsockname()[:2] == address:
                        return os.fstat(copy.fileno()).st_ino
    return None


def _epoll_sets() -> Iterator[dict[int, int]]:
    """Each as descriptors and their inodes."""
    with contextlib.suppress(OSError):
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}") == "anon_inode:[eventpoll]":
                    found = _POLLED.findall(Path(f"/proc/self/fdinfo/{name}").read_text())
                    yield {int(descriptor): int(inode, 16) for descriptor, inode in found}


def _is(descriptor: int, inode: int) -> bool:
    """Whether the descriptor stands for that socket."""
    with contextlib.suppress(OSError):
        status = os.fstat(descriptor)
        return stat.S_ISSOCK(status.st_mode) and status.st_ino == inode
    return False


def _shut_down(descriptor: int, inode: int) -> bool:
    with contextlib.suppress(OSError):
        if _is(descriptor, inode):
            copy = os.dup(descriptor)  # The number may be reused at any moment. Ours cannot.
            if not _is(copy, inode):
                os.close(copy)
                return False
            with socket.socket(fileno=copy) as connection:
                connection.shutdown(socket.SHUT_RDWR)
            return True
    return False
