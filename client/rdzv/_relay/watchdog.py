"""A process beside a relay, which keeps its members in contact if it is killed or stopped.

A member needs the GIL to dial the server itself. So the watchdog holds a copy of each connection,
and once the relay has failed, a presence for each member until that closes its connection.
"""

import os
import select
import socket
import time
from dataclasses import dataclass

from rdzv._protocol.uplink import Channel
from rdzv._relay import background
from rdzv._relay.carrier import Carrier, Carriers
from rdzv._transport import peers
from rdzv._transport.threads import ThreadDriver
from rdzv_proto import relay
from rdzv_proto.v1.relay_pb2 import Greeting

_LOOK_EVERY = 0.25


def watch(descriptor: int) -> None:
    """The whole process. The descriptor is that of a socket pair which the relay has made."""
    background.ignore_signals()
    pipe = socket.socket(fileno=descriptor)
    try:
        if relay_pid := peers.own_users_pid(pipe):
            _Watchdog(pipe, relay_pid).run()
    finally:
        os._exit(0)  # An orderly exit would wait for a thread that is stuck on a name server.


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
            if (pid := peers.own_users_pid(own)) and pid != self._relay:  # As a launcher is.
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
