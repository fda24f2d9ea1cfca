"""Moves a session's bytes through the host's relay, and directly once that fails."""

import contextlib
import logging
import os
import socket
import struct
import time
import weakref
from collections.abc import Callable
from functools import partial

from rdzv._protocol import frames
from rdzv._protocol.reconnect import RELAY, Answer, Target
from rdzv._protocol.session import Session
from rdzv._transport import channel, peers
from rdzv._transport.roles import MemberRole
from rdzv._transport.threads import ThreadDriver
from rdzv_proto import relay
from rdzv_proto.address import parse_address
from rdzv_proto.v1.relay_pb2 import Greeting, Route

log = logging.getLogger("rdzv")

_LOOK_EVERY = 0.5  # While the relay says nothing: whether it is stopped.
_FIRST_WORD_WITHIN = 5.0
_SLICE = struct.pack("ll", 0, int(_LOOK_EVERY * 1e6))

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


class _RelayError(Exception):
    pass


def greeting(server: channel.Server, session: Session) -> Greeting:
    message = Greeting(
        endpoints=map(str, server.endpoints),
        token=server.token.current() if server.token else "",
        job=session.join.job,
        member_id=session.member_id,
        world_size=session.size,
    )
    if (tls := server.tls) is not None:
        paths = (tls.ca, tls.cert, tls.key)
        ca, cert, key = (os.path.abspath(os.path.expanduser(p)) if p else "" for p in paths)
        message.tls.SetInParent()
        message.tls.MergeFrom(Greeting.Tls(ca=ca, cert=cert, key=key))
    return message


class RelayedDriver(ThreadDriver):
    _session: Session

    def __init__(self, role: MemberRole, on_news: Callable[[], None]):
        super().__init__(role, on_news)
        self.reconnect.relayed = self._session.prompted = self._session.join.relayed = True
        self._socket: socket.socket | None = None
        self._presence: socket.socket | None = None  # The connection before, until the next works.
        self._hung_up = self._sending = False

    def dial(self, target: Target) -> None:
        if target != RELAY:
            return super().dial(target)
        self._hung_up = False
        self._reader = self._spawn("rdzv-connection", self._run)

    def hang_up(self) -> None:
        super().hang_up()
        self._hung_up = True
        if (connection := self._socket) is not None:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        super().stop()
        self._keep(None)

    def _keep(self, connection: socket.socket | None) -> None:
        with self.lock:
            earlier, self._presence = self._presence, connection
        if earlier is not None:
            _close(earlier)

    def _received(self, data: bytes) -> None:
        super()._received(data)
        if self._presence is not None and self._session.status.connected:
            self._keep(None)

    def _run(self) -> None:
        connection, failed = None, False
        try:
            connection = socket.socket(socket.AF_UNIX)
            _sockets.add(connection)
            pid = self._connect(connection)
            with self.lock:
                self._socket, self._sending = connection, False
                self.wake()
            self._listen(connection, pid)
        except (OSError, ValueError, _RelayError) as error:
            if failed := not self._hung_up:
                log.info("rdzv: connecting without the relay %s: %s.", self._server.relay, error)
        with self.lock:
            self._socket = None
            self._session.prompted = not failed
        # The relay, or else its watchdog, keeps this member in contact by such a connection.
        status = self._session.status
        known = status.connected or not (failed or self._presence)
        if known and not (self._hung_up or status.over):
            self._keep(connection)
        elif connection is not None:
            _close(connection)
        if failed:
            self.step(self.reconnect.relay_failed)
        else:
            self.step(self.reconnect.closed, Answer())

    def _connect(self, connection: socket.socket) -> int:
        connection.settimeout(_FIRST_WORD_WITHIN)
        connection.connect(frames.socket_name(os.geteuid(), self._server.relay))
        # Anybody can take the name, and the greeting holds the token.
        if (pid := peers.own_users_pid(connection)) is None:
            raise _RelayError("it belongs to another user or container")
        hello = greeting(self._server, self._session).SerializeToString()
        connection.sendall(frames.frame(frames.GREETING, hello), socket.MSG_NOSIGNAL)
        connection.settimeout(None)  # Python's own would also limit the sender.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _SLICE)
        return pid

    def wake(self) -> None:
        """Sends from the calling thread, which saves a switch of threads. It never blocks."""
        if not self.reconnect.relayed:
            return super().wake()
        with self.lock:
            if self._socket is None or self._sending:
                return
            try:
                self._sending = True
                self._send(self._socket)
            except BaseException as error:
                # After Ctrl-C a message may be half sent. The next stream sends every call again.
                if not isinstance(error, OSError):  # The reader hears of those.
                    self.hang_up()
                    raise

    def _send(self, connection: socket.socket) -> None:
        session = self._session
        while (message := session.outgoing(time.monotonic())) is not None:
            kind = frames.MESSAGE if session.hurried else frames.UNHURRIED
            data = b"".join(frames.of_message(message, kind))
            try:
                sent = connection.send(data, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
            except BlockingIOError:
                sent = 0
            if sent < len(data):
                self._spawn("rdzv-sender", partial(self._finish, connection, data[sent:]))
                return
        self._sending = False

    def _finish(self, connection: socket.socket, rest: bytes) -> None:
        with contextlib.suppress(OSError):
            connection.sendall(rest, socket.MSG_NOSIGNAL)
            with self.lock:
                if connection is self._socket:
                    self._sending = False
                    self.wake()

    def _listen(self, connection: socket.socket, pid: int) -> None:
        """Returns when the relay has ended the stream."""
        reader, pieces, quiet = frames.Reader(), list[bytes](), 0.0
        while self.reconnect.wanted and not self._hung_up:
            try:
                data = connection.recv(relay.PIECE_BYTES)
            except BlockingIOError:
                quiet += _LOOK_EVERY  # Not by the clock: this process may be the one that stalled.
                self._check(pid, quiet)
                continue
            if not data:
                raise _RelayError("it has closed the connection")
            quiet = 0.0
            for kind, body in reader.feed(data):
                if kind == frames.MESSAGE:
                    self._received(b"".join([*pieces, body]) if pieces else body)
                    pieces.clear()
                elif kind == frames.PIECE:
                    pieces.append(body)
                elif kind == frames.CLOSED:
                    return
                elif kind == frames.PID:
                    pid = int(body)
                else:
                    self._on_news_of_relay(kind, body)

    def _check(self, pid: int, quiet: float) -> None:
        status = self._session.status
        welcome = status.welcome if status.connected else None
        if quiet >= (2 * welcome.heartbeat_interval if welcome else _FIRST_WORD_WITHIN):
            raise _RelayError("it does not answer")
        if (state := peers.state(pid)) is not peers.State.RUNNING:
            raise _RelayError(f"it is {state.name.lower()}")

    def _on_news_of_relay(self, kind: int, body: bytes) -> None:
        with self.lock:
            if kind == frames.BEAT:
                self._session.prompt()
                self.wake()
            elif kind == frames.ROUTE and (route := Route.FromString(body)).trouble:
                self._session.update(trouble=route.trouble)
            elif kind == frames.ROUTE:
                addresses = map(parse_address, (route.endpoint, route.address))
                self.reconnect.relay_reaches(Target(*addresses))


def _close(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)  # This also releases a sender that is blocked.
    connection.close()


def _in_forked_child() -> None:
    """While a child holds its parent's connection, the relay cannot see that end."""
    for connection in list(_sockets):
        connection.close()


os.register_at_fork(after_in_child=_in_forked_child)
