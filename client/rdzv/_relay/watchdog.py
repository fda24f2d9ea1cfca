"""A process beside a relay, which keeps its members in contact if it is killed or stopped.

A member needs the GIL to dial the server itself. So the watchdog holds a copy of each connection,
and once the relay has failed, a presence for each member until that closes its connection.
"""

import contextlib
import logging
import os
import select
import signal
import socket
import time
from dataclasses import dataclass

from rdzv._protocol.uplink import Channel
from rdzv._relay.carrier import Carrier, Carriers
from rdzv._transport import peers
from rdzv._transport.threads import ThreadDriver
from rdzv_proto import relay
from rdzv_proto.v1.relay_pb2 import Greeting

_LOOK_EVERY = 0.25


def start(listening: socket.socket) -> socket.socket | None:
    """Forks, so the relay must have no thread yet. Returns its pipe, if it could be started."""
    pipe, other_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    relay_pid = os.getpid()
    with other_end:
        try:
            child = os.fork()
        except OSError:
            pipe.close()
            return None
        if not child:
            try:
                ignore_signals()
                pipe.close()
                listening.close()
                _Watchdog(other_end, relay_pid).run()
            except Exception:
                logging.getLogger("rdzv").exception("rdzv: a bug ended the relay's watchdog.")
            finally:
                os._exit(0)
    pipe.setblocking(False)
    return pipe


def ignore_signals() -> None:
    """A scheduler sends these to every process of a job, and the ranks need us to stop well."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)


def hand_over(pipe: socket.socket, connection: socket.socket, greeting: Greeting) -> None:
    """The relay's side. It never waits for its watchdog, and goes on without one."""
    with contextlib.suppress(OSError):
        socket.send_fds(pipe, [greeting.SerializeToString()], [connection.fileno()])


@dataclass(eq=False)
class _Member:
    """An `uplink.Connection` that leaves the socket's bytes to the relay, which may go on."""

    own: socket.socket
    pid: int
    greeting: Greeting
    presence: tuple[Carrier, Channel] | None = None
    blocked = False

    def send(self, data: bytes) -> None:
        pass

    def resume_reading(self) -> None:
        pass

    def close(self) -> None:
        pass


class _Watchdog:
    def __init__(self, pipe: socket.socket, relay_pid: int) -> None:
        self._pipe, self._relay = pipe, relay_pid
        self._members: dict[int, _Member] = {}  # By descriptor.
        self._carriers = Carriers(ThreadDriver)
        self._poll = select.poll()
        self._poll.register(pipe, select.POLLIN)
        self._relay_gone = False

    def run(self) -> None:
        """Until the relay has ended, and each member has closed its connection."""
        while self._members or not self._relay_gone:
            for descriptor, _ in self._poll.poll(1000 * _LOOK_EVERY):
                if descriptor == self._pipe.fileno():
                    self._receive()
                else:
                    self._drop(descriptor)
            self._look(time.monotonic())

    def _receive(self) -> None:
        greeting, descriptors, _, _ = socket.recv_fds(self._pipe, relay.PIECE_BYTES, 1)
        for descriptor in descriptors:
            own = socket.socket(fileno=descriptor)
            if pid := peers.own_users_pid(own):
                self._members[descriptor] = _Member(own, pid, Greeting.FromString(greeting))
                self._poll.register(own, select.POLLRDHUP)
        if not greeting:
            self._relay_gone = True
            self._poll.unregister(self._pipe)
            for member in self._members.values():
                member.own.shutdown(socket.SHUT_WR)  # Our copy would hide that the relay has gone.

    def _drop(self, descriptor: int) -> None:
        member = self._members.pop(descriptor)
        self._poll.unregister(descriptor)
        member.own.close()
        if member.presence is not None:
            carrier, channel = member.presence
            with carrier.lock:
                carrier.uplink.remove(channel)
            carrier.wake()

    def _look(self, now: float) -> None:
        failed = self._relay_gone or peers.state(self._relay) is not peers.State.RUNNING
        for descriptor, member in list(self._members.items()):
            if member.presence is not None:
                self._look_at(descriptor, member.pid, *member.presence, now)
            elif failed and (carrier := self._carriers.get(member.greeting)):
                member.presence = carrier, carrier.add(member, member.greeting, present=True)
        if any(member.presence for member in self._members.values()):
            self._carriers.tick(now)
        else:
            self._carriers.close()

    def _look_at(
        self, descriptor: int, pid: int, carrier: Carrier, channel: Channel, now: float
    ) -> None:
        if (state := peers.state(pid)) is peers.State.GONE:  # A child holds its socket.
            return self._drop(descriptor)
        with carrier.lock:
            carrier.uplink.note_stopped(channel, state is peers.State.STOPPED, now)
