"""What differs between a member's stream and a relay's."""

import math
import time
from typing import Any, Protocol

from rdzv._protocol.reconnect import Answer, Caller, Target, turn
from rdzv._protocol.session import Session
from rdzv._protocol.uplink import Uplink
from rdzv._transport import channel
from rdzv._transport.presence import Presence
from rdzv_proto import presence, relay
from rdzv_proto.v1.relay_pb2 import Route
from rdzv_proto.v1.types_pb2 import Error

_REREAD_EVERY = 60.0  # gRPC reconnects a presence with the certificates that it was given.
# A job's nodes together then ping 1,250 times a second. Each does within half a lease, or the
# server would ping it too.
_PING_A_RANK = 1e-4


class Role(Protocol):
    server: channel.Server

    @property
    def caller(self) -> Caller: ...

    @property
    def method(self) -> str: ...

    @property
    def redial(self) -> bool:
        """The current stream should be ended, and another opened."""

    def metadata(self) -> channel.Metadata: ...

    def timing(self, alternatives: bool) -> channel.Timing:
        """For a new stream. With `alternatives`, another server may take over."""

    def greeted(self, target: Target, headers: Any) -> None:
        """Before a stream's first message is passed on."""

    def judge(self, answer: Answer) -> Answer:
        """How a stream has ended."""

    def due(self) -> float:
        """When to call `follow` at the latest."""

    def follow(self, targets: list[Target], now: float) -> None:
        """After each event, without the driver's lock."""


class MemberRole:
    redial = False

    def __init__(self, server: channel.Server, session: Session, stalls: bool) -> None:
        self.server, self.caller = server, session
        self.stalls = stalls  # Whether the program that it runs in may hold the GIL for long.
        self.method = channel.sized(channel.ATTACH, session.size)
        self.presence = Presence(server, session.join.job, session.member_id, session.size)
        self._offered_by: Target | None = None  # The latest server with room for a presence.
        self._timing = channel.stream_timing()  # That of the latest stream.
        self._reread_at = time.monotonic() + _REREAD_EVERY

    def metadata(self) -> channel.Metadata:
        session = self.caller
        # If it has lost its relay, the others of its job still have theirs.
        connections = 1 if session.join.relayed else session.size
        own = self.server.metadata(session.join.job, session.member_id)
        return (*own, (presence.HEADER, str(connections)))

    def timing(self, alternatives: bool) -> channel.Timing:
        if alternatives or self.stalls:  # Its lease rests on its presence.
            self._timing = channel.stream_timing(self.caller.size, alternatives=alternatives)
        else:
            self._timing = channel.lease_timing(self.caller.size, self.caller.status.welcome)
        return self._timing

    def greeted(self, target: Target, headers: Any) -> None:
        if presence.HEADER in dict(tuple(headers or ())):
            self._offered_by = target

    def judge(self, answer: Answer) -> Answer:
        return answer

    def due(self) -> float:
        rereads = self.server.tls is not None and not self.caller.status.over
        return time.monotonic() + _REREAD_EVERY if rereads else math.inf

    def follow(self, targets: list[Target], now: float) -> None:
        status = self.caller.status
        if status.over:
            self.presence.close()
        elif status.sealed and self._offered_by is not None:
            if self.server.tls is not None and now >= self._reread_at:
                self._reread_at = now + _REREAD_EVERY
                self.server.tls.current()
            timing = channel.lease_timing(self.caller.size, status.welcome)
            needed = self.stalls or timing != self._timing  # Or else the stream does as well.
            self.presence.follow(targets if needed else [], self._offered_by, timing)


class RelayRole:
    """A relay never holds the GIL for long, so its members' leases rest on its one stream."""

    def __init__(self, server: channel.Server, uplink: Uplink) -> None:
        self.server, self.caller = server, uplink
        self.unsupported = False  # The server is of a release that knows no relays.

    @property
    def method(self) -> str:
        return channel.sized(f"/{relay.SERVICE}/Carry", self.caller.size)

    @property
    def redial(self) -> bool:
        return self.caller.outdated

    def metadata(self) -> channel.Metadata:
        sponsor = self.caller.sponsor()
        return self.server.metadata(sponsor.job, sponsor.member_id)

    def timing(self, alternatives: bool) -> channel.Timing:
        uplink = self.caller
        search = channel.stream_timing(uplink.size, alternatives=alternatives)
        # Unlike gRPC's pings, a relay's own wait in line with the job's messages.
        wait = turn(uplink.size)
        patience = max(search.ping, wait), max(search.patience, wait)
        uplink.patience = patience if alternatives else None
        timing = channel.lease_timing(uplink.size, uplink.welcome)
        ping = max(timing.ping, min(uplink.size * _PING_A_RANK, 0.45 * uplink.welcome.lease_ttl))
        uplink.extra_grace = ping - timing.ping
        return timing._replace(ping=ping, connect=search.connect).one_attempt()

    def greeted(self, target: Target, headers: Any) -> None:
        self.caller.route = Route(endpoint=str(target.endpoint), address=str(target.address))

    def judge(self, answer: Answer) -> Answer:
        self.unsupported = answer.unimplemented
        return answer._replace(fatal=Error()) if self.unsupported else answer

    def due(self) -> float:
        return math.inf

    def follow(self, targets: list[Target], now: float) -> None:
        pass
