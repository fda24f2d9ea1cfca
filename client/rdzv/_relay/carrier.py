"""A relay's uplink to one server, with the driver that moves its bytes."""

import secrets
from collections.abc import Callable

from rdzv._protocol.uplink import Channel, Connection, Uplink
from rdzv._transport.channel import Server
from rdzv._transport.credentials import Tls, Token
from rdzv._transport.driver import Driver
from rdzv._transport.roles import RelayRole, Role
from rdzv_proto import pace
from rdzv_proto.address import parse_address
from rdzv_proto.v1.relay_pb2 import Greeting

MakeDriver = Callable[[Role, Callable[[], None]], Driver]
# The nodes of about this many ranks check that a list's servers share a state. For all of a large
# job to do so would treble its connections, and find nothing more.
_COMPARING = 8192


class _SponsorsToken(Token):
    def __init__(self, carrier: "Carrier") -> None:
        self._carrier, self.origin = carrier, "a member's token"

    def current(self) -> str:
        with self._carrier.lock:
            return self._carrier.uplink.sponsor().token


class Carrier:
    def __init__(self, first: Greeting, make_driver: MakeDriver) -> None:
        """Raises ValueError or AuthError if it cannot use those settings."""
        tls = Tls(first.tls.ca, first.tls.cert, first.tls.key) if first.HasField("tls") else None
        server = Server(tuple(map(parse_address, first.endpoints)), _SponsorsToken(self), tls)
        self.uplink = Uplink(pace.ranks_of(first.job, first.world_size))
        self.role = RelayRole(server, self.uplink)
        self.driver = make_driver(self.role, lambda: None)
        self.driver.reconnect.compares = secrets.randbelow(self.uplink.size or 1) < _COMPARING
        self.lock, self.wake = self.driver.lock, self.driver.wake

    def add(self, connection: Connection, greeting: Greeting) -> Channel:
        with self.lock:
            channel = self.uplink.add(connection, greeting)
            if self.uplink.status.over:
                connection.close()
        if len(self.uplink.channels) == 1:
            self.driver.step()
        return channel

    def tick(self, now: float) -> None:
        with self.lock:
            before = self.uplink.status
            self.uplink.tick(now)
            if self.uplink.has_more:
                self.wake()
        if self.uplink.status is not before:
            self.driver.step()
