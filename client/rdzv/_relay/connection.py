"""The relay's end of one member's connection."""

import asyncio
import contextlib
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from google.protobuf.message import DecodeError

from rdzv._protocol import frames
from rdzv._protocol.uplink import Channel
from rdzv._relay.carrier import Carrier
from rdzv._transport import peers
from rdzv_proto.v1.relay_pb2 import Greeting

_READ_BYTES = 64 * 2**10
_EXIT_WITHIN = 1.0  # A process that exits closes its files first.
_ONCE = socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0)


class Owner(Protocol):
    loop: asyncio.AbstractEventLoop
    reports_exits: bool

    def greeted(self, own: socket.socket, greeting: Greeting) -> Carrier | None: ...

    def forget(self, connection: "Connection") -> None: ...


class Connection:
    """An `uplink.Connection`, whose methods any thread may call. The rest runs on the loop."""

    def __init__(self, owner: Owner, own: socket.socket, pid: int) -> None:
        self.pid, self.blocked = pid, False
        self._owner, self._loop, self._socket = owner, owner.loop, own
        self._reader = frames.Reader()
        self._route: tuple[Carrier, Channel] | None = None
        self._lock = threading.Lock()
        self._unsent: deque[bytes | memoryview] = deque()
        self._closing = self._closed = False
        self._pidfd = _open_pidfd(pid) if owner.reports_exits else None
        self._loop.add_reader(own, self._read)

    # From the member.

    def _read(self) -> bool:
        """Returns whether there was anything."""
        try:
            data = self._socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
            arrived = self._reader.feed(data)
            if arrived and self._abandoned():
                data, arrived = b"", []
            if arrived and self._route is None:
                self._greet(*arrived.pop(0))
        except BlockingIOError:
            return False
        except (OSError, ValueError, DecodeError):
            data, arrived = b"", []
        if not data:
            self.end()
        elif arrived and self._route is not None:
            (carrier, channel), now = self._route, time.monotonic()
            with carrier.lock:
                due = carrier.uplink.heartbeat_due
                for kind, body in arrived:
                    if kind in (frames.MESSAGE, frames.UNHURRIED, frames.PIECE):
                        carrier.uplink.submit(channel, kind, body, now)
                if channel.full:
                    self._loop.remove_reader(self._socket)
                news = carrier.uplink.has_more or carrier.uplink.heartbeat_due < due
            if news:
                carrier.wake()
        return bool(data)

    def _abandoned(self) -> bool:
        """Before the server has heard of it. Its Hello could displace a later run's rank."""
        if self._route is not None and self._route[1].number:
            return False
        closed = select.poll()
        closed.register(self._socket, select.POLLRDHUP)
        return bool(closed.poll(0))

    def _greet(self, kind: int, body: bytes) -> None:
        greeting = Greeting.FromString(body)
        carrier = self._owner.greeted(self._socket, greeting) if kind == frames.GREETING else None
        if carrier is None:
            raise ValueError("it must dial the server itself")
        self.send(frames.frame(frames.PID, b"%d" % os.getpid()))
        self._route = carrier, carrier.add(self, greeting)

    def resume_reading(self) -> None:
        self._soon(lambda: self._loop.add_reader(self._socket, self._read))

    def look(self, state: peers.State, now: float) -> None:
        if self._route is None:
            return
        carrier, channel = self._route
        if state is peers.State.GONE:  # A child holds its socket, or much of it is unread.
            while self._read():
                pass
            return self.end()
        with carrier.lock:
            carrier.uplink.note_stopped(channel, state is peers.State.STOPPED, now)

    # To the member.

    def send(self, data: bytes) -> None:
        with self._lock:
            if not self._closed:
                self._unsent.append(data)
                if not self.blocked and not self._write():
                    self.blocked = True
                    self._soon(lambda: self._loop.add_writer(self._socket, self._on_writable))

    def _write(self) -> bool:
        """Returns whether all is out."""
        while self._unsent:
            try:
                sent = self._socket.send(data := self._unsent[0], _ONCE)
            except BlockingIOError:
                return False
            except OSError:  # The reader hears why.
                sent = len(data)
            if sent < len(data):
                self._unsent[0] = memoryview(data)[sent:]
                return False
            self._unsent.popleft()
        return True

    def _on_writable(self) -> None:
        with self._lock:
            self.blocked = not self._write()
        if self.blocked:
            return
        self._loop.remove_writer(self._socket)
        if self._closing:
            self.end()
        elif self._route is not None:
            carrier, channel = self._route
            with carrier.lock:
                carrier.uplink.drained(channel)
            carrier.wake()

    # The end.

    def close(self) -> None:
        self._closing = True
        self._soon(lambda: None if self.blocked else self.end())

    def end(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # A forked child may hold a copy.
        self._socket.close()
        if self._route is not None:
            carrier, channel = self._route
            with carrier.lock:
                carrier.uplink.remove(channel)
            carrier.wake()
            if self._pidfd is not None and not self._closing:
                return self._await_exit(carrier, channel.greeting, self._pidfd)
        self._forget()

    def _await_exit(self, carrier: Carrier, greeting: Greeting, pidfd: int) -> None:
        def over() -> None:
            timer.cancel()
            self._loop.remove_reader(pidfd)
            if (status := peers.exit_status(self.pid, pidfd)) is not None:
                with carrier.lock:
                    carrier.uplink.report_exit(greeting, status)
                carrier.wake()
            self._forget()

        self._route = None
        timer = self._loop.call_later(_EXIT_WITHIN, over)
        self._loop.add_reader(pidfd, over)

    def _forget(self) -> None:
        if self._pidfd is not None:
            os.close(self._pidfd)
        self._owner.forget(self)

    def _soon(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(lambda: None if self._closed else action())


def _open_pidfd(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except (OSError, AttributeError):  # The kernel, or the build of Python, is too old.
        return None
