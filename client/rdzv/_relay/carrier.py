"""A relay's uplink to each server, with the driver that moves its bytes."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator

from rdzv._errors import AuthError
from rdzv._protocol.uplink import Channel, Connection, Uplink
from rdzv._transport.channel import Server
from rdzv._transport.credentials import Tls, Token
from rdzv._transport.driver import Driver
from rdzv._transport.roles import RelayRole, Role
from rdzv_proto import pace
from rdzv_proto.address import parse_address
from rdzv_proto.v1.relay_pb2 import Greeting
from rdzv_proto.v1.types_pb2 import Error

MakeDriver = Callable[[Role, Callable[[], None]], Driver]
# The nodes of about this many ranks check that a list's servers share a state. For all of a large
# job to do so would treble its connections, and find nothing more.
_COMPARING = 8192
_SERVERS = 16  # At once. Beyond any limit, a member dials its server itself.
_ASK_AGAIN = 30.0  # A server that knows no relays may be upgraded.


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

    def add(self, connection: Connection, greeting: Greeting, present: bool = False) -> Channel:
        """`present`: the member has no stream here, and is only kept in contact."""
        with self.lock:
            channel = self.uplink.add(connection, greeting)
            if present:
                self.uplink.make_presence(channel)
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


class Carriers:
    def __init__(self, make_driver: MakeDriver) -> None:
        self._make_driver = make_driver
        self._by_settings: dict[bytes, Carrier] = {}
        self._unsupported_until: dict[bytes, float] = {}

    def __iter__(self) -> Iterator[Carrier]:
        return iter(self._by_settings.values())

    def get(self, greeting: Greeting) -> Carrier | None:
        tls = greeting.tls if greeting.HasField("tls") else None
        key = Greeting(endpoints=greeting.endpoints, tls=tls).SerializeToString()
        self._drop_ended(time.monotonic())
        full = len(self._by_settings) + len(self._unsupported_until) >= _SERVERS
        if key not in self._by_settings and key not in self._unsupported_until and not full:
            with contextlib.suppress(ValueError, AuthError):
                self._by_settings[key] = Carrier(greeting, self._make_driver)
        return self._by_settings.get(key)

    def _drop_ended(self, now: float) -> None:
        for key, carrier in list(self._by_settings.items()):
            if carrier.uplink.status.over:
                del self._by_settings[key]
                if carrier.role.unsupported:
                    self._unsupported_until[key] = now + _ASK_AGAIN
        for key, until in list(self._unsupported_until.items()):
            if until <= now:
                del self._unsupported_until[key]

    def tick(self, now: float) -> None:
        for carrier in self:
            carrier.tick(now)

    def close(self) -> None:
        while self._by_settings:
            _, carrier = self._by_settings.popitem()
            with carrier.lock:
                carrier.uplink.end(Error())
            carrier.driver.stop()
