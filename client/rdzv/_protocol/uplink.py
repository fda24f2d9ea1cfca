"""A relay's stream to the server, and the members' connections that it carries as channels.

- A new connection waits here until the stream is up, so an outage makes no member search.
- When the stream breaks, its members open new connections. One that cannot, since it holds the GIL,
  is kept in contact by its old connection, which the next stream carries as its presence.
- A member whose process has been stopped for a lease is cut off, as gRPC's keepalive would do.
- If the relay cannot serve, it ends its connections, and the members dial the server themselves.

It is driven as a Session is, and `tick` is called every `tick_interval`.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Protocol

from rdzv._protocol import frames
from rdzv._protocol.status import DEFAULT_WELCOME, Status
from rdzv_proto import limits, pace, presence, relay
from rdzv_proto.v1 import relay_pb2 as pb
from rdzv_proto.v1.member_pb2 import Sealed, Welcome
from rdzv_proto.v1.types_pb2 import Error

_BEAT = frames.frame(frames.BEAT)
_CLOSED = frames.frame(frames.CLOSED)
# An unhurried message waits for those of the job's other members, until none has come for a pause.
# So does every message of a large job, whose server gains more from that than a call loses.
_PAUSE, _PAUSE_A_RANK, _LONGEST_WAIT = 0.004, 2e-6, 0.02
_TOGETHER = 0.1  # Messages that are further apart belong to different calls.


class Connection(Protocol):
    blocked: bool  # It holds bytes that the member has not read. Call `drained` when that ends.

    def send(self, data: bytes) -> None: ...

    def resume_reading(self) -> None:
        """Its channel is no longer `full`."""

    def close(self) -> None:
        """After what has been sent."""


@dataclass(eq=False, slots=True)
class Channel:
    connection: Connection
    greeting: pb.Greeting
    job: str
    pause: float  # For each of its messages.
    ranks: int  # Of its job.
    number: int = 0  # On the current stream, or 0.
    ended: bool = False  # Its member's stream has, and it is a presence.
    gone: bool = False  # Its connection has closed.
    answered: bool = False
    awaits_more: bool = False  # Of a message from the server.
    stopped_since: float = math.inf
    cut_off: bool = False
    unsent: deque[tuple[bytes, bool]] = field(default_factory=deque)  # With Frame.more.
    queued: int = 0  # The cost of those.
    in_flight: int = 0
    delivered: int = 0  # The cost of what the server has no credit for yet.

    @property
    def full(self) -> bool:
        """Its connection should not be read until `resume_reading`."""
        return self.queued >= relay.WINDOW


def _terms(welcome: Welcome) -> tuple[float, float]:
    return welcome.lease_ttl, welcome.reconnect_grace


def _local_frame(
    arrived: list[pb.Frame], frame: pb.Frame, shared: dict[tuple[int, bool], bytes]
) -> bytes:
    """Its data for the member, if it has any. What several are sent is copied once."""
    kind = frames.PIECE if frame.more else frames.MESSAGE
    if not frame.data_of:
        return frames.frame(kind, frame.data) if frame.HasField("data") else b""
    if (key := (frame.data_of, frame.more)) not in shared:
        shared[key] = frames.frame(kind, arrived[frame.data_of - 1].data)
    return shared[key]


class Uplink:
    timeout = math.inf

    def __init__(self, size: int) -> None:
        self.size = size  # Of the largest job that it has carried.
        self.status = Status()
        self.channels: dict[Channel, None] = {}  # Oldest first.
        self.heartbeat_due = math.inf  # When `outgoing` has something, if not at once.
        self.route = pb.Route()  # The address that was dialled last.
        # Where another server may take over: when to ping, and how long to wait for the answer.
        self.patience: tuple[float, float] | None = None
        self.extra_grace = 0.0  # As in Bundle.
        self.outdated = False  # The stream's keepalive does not suit the server's lease.
        self._up = False
        self._assumed = DEFAULT_WELCOME
        self._numbered: dict[int, Channel] = {}
        self._last_number = 0
        self._ready: dict[Channel, None] = {}
        self._streams = Counter[str]()  # Channels that have not ended, by job.
        # Of those, the ones that have sent lately and had no answer. Nobody waits for them again.
        self._spoken: dict[str, set[Channel]] = {}
        self._spoken_until = 0.0
        self._urgent = False
        self._exits: list[pb.Exit] = []
        self._ping = False
        self._heard = self.beat_at = 0.0
        self._pinged = self._send_by = math.inf

    @property
    def welcome(self) -> Welcome:
        return self.status.welcome or DEFAULT_WELCOME

    @property
    def tick_interval(self) -> float:
        return min(1.0, self.welcome.heartbeat_interval / 4)

    @property
    def _beat_interval(self) -> float:
        ranks = min((channel.ranks for channel in self.channels), default=0)
        return pace.heartbeat_interval(self.welcome.lease_ttl, ranks) - self.tick_interval / 2

    @property
    def news(self) -> object:
        return None

    def sponsor(self) -> pb.Greeting:
        """Whose token and id admit the stream. A member's id still does after a rotation."""
        members = (channel for channel in self.channels if channel.ended)
        channel = next(members, None) or next(reversed(self.channels), None)
        return channel.greeting if channel else pb.Greeting()

    def update(self, **fields: Any) -> None:
        before, self.status = self.status, self.status._replace(**fields)
        if self.status.trouble != before.trouble and not self._up:
            for channel in self.channels:
                self._tell_route(channel)

    def _tell_route(self, channel: Channel) -> None:
        route = self.route if self._up else pb.Route(trouble=self.status.trouble)
        if not channel.ended and not channel.connection.blocked:
            channel.connection.send(frames.frame(frames.ROUTE, route.SerializeToString()))

    # Connections.

    def add(self, connection: Connection, greeting: pb.Greeting) -> Channel:
        size = greeting.world_size
        pause = size * _PAUSE_A_RANK if size > limits.SMALL_JOB else 0.0
        ranks = pace.ranks_of(greeting.job, size)
        channel = Channel(connection, greeting, greeting.job, pause, ranks)
        self.channels[channel] = None
        self.size = max(self.size, ranks)
        if ranks < self.size:  # The next beat may be planned for a larger job.
            self.beat_at = 0.0
        self._streams[channel.job] += 1
        self._tell_route(channel)
        return channel

    def submit(self, channel: Channel, kind: int, data: bytes, now: float) -> None:
        """`kind` is MESSAGE, UNHURRIED or PIECE."""
        if channel.ended:
            return
        channel.stopped_since = math.inf  # A tracer stops and continues it all the time.
        channel.unsent.append((data, kind == frames.PIECE))
        channel.queued += len(data) + relay.FRAME_COST
        self._ready[channel] = None
        pause = max(channel.pause, _PAUSE * (kind == frames.UNHURRIED))
        if not pause or self._is_last(channel, now):
            self._urgent = True
        elif self._up:
            self._send_by = min(self._send_by, now + _LONGEST_WAIT)
            self.heartbeat_due = min(self._send_by, now + pause)

    def _is_last(self, channel: Channel, now: float) -> bool:
        if now > self._spoken_until:
            self._spoken.clear()
        self._spoken_until = now + _TOGETHER
        spoken = self._spoken.setdefault(channel.job, set())
        spoken.add(channel)
        if last := len(spoken) >= self._streams[channel.job]:
            del self._spoken[channel.job]
        return last

    def drained(self, channel: Channel) -> None:
        # Between messages, credit can wait for the member's next one, unless the window is full.
        due = relay.CREDIT_AT if channel.awaits_more else relay.WINDOW
        if channel.delivered >= due and not channel.connection.blocked:
            self._flush(channel)

    def remove(self, channel: Channel) -> None:
        """Its connection has closed. What it has sent still goes out, if the stream is up."""
        if channel in self.channels:
            del self.channels[channel]
            channel.gone = True
            if not channel.ended:
                self._count_out(channel)
            if channel.number or (self._up and channel.unsent):
                self._flush(channel)
            else:
                self._ready.pop(channel, None)

    def report_exit(self, greeting: pb.Greeting, status: int) -> None:
        self._exits.append(pb.Exit(job=greeting.job, member_id=greeting.member_id, status=status))
        del self._exits[: -relay.FRAMES]
        self._urgent = True

    def note_stopped(self, channel: Channel, stopped: bool, now: float) -> None:
        channel.stopped_since = min(channel.stopped_since, now) if stopped else math.inf
        # It may have been stopped since just after the look before.
        overdue = now + self.tick_interval >= channel.stopped_since + self.welcome.lease_ttl
        if overdue != channel.cut_off:
            channel.cut_off = overdue
            self.make_presence(channel)

    def make_presence(self, channel: Channel) -> None:
        self._end_stream(channel)
        self._flush(channel)

    def _flush(self, channel: Channel) -> None:
        self._ready[channel], self._urgent = None, True

    def _count_out(self, channel: Channel) -> None:
        self._streams[channel.job] -= 1
        if not self._streams[channel.job]:
            del self._streams[channel.job]

    def _end_stream(self, channel: Channel) -> None:
        if not channel.ended:
            channel.ended, channel.queued = True, 0
            channel.unsent.clear()
            self._count_out(channel)
            channel.connection.send(_CLOSED)
            channel.connection.resume_reading()

    def tick(self, now: float) -> None:
        if beat := now >= self.beat_at:
            self.beat_at = now + self._beat_interval
        for channel in self.channels:
            # Until it has its own Welcome, a member does not know how long to wait.
            if (beat or not channel.answered) and not (channel.ended or channel.connection.blocked):
                channel.connection.send(_BEAT)
        if self._up and self.patience is not None:
            if now >= self._pinged + self.patience[1]:
                # The search begins. The stream stays, since its members' leases rest on it.
                self.update(connected=False)
            elif not self.pinging and now >= self._heard + self.patience[0]:
                self.ping(now)
        if not (self._up or self.channels):
            self.end(Error())

    # The stream.

    def ping(self, now: float) -> None:
        if self._up:
            self._pinged, self._ping, self._urgent = now, True, True

    @property
    def pinging(self) -> bool:
        return self._pinged < math.inf

    def opened(self) -> None:
        self.closed()
        self._assumed, self.outdated = self.welcome, False

    def closed(self) -> None:
        self._up, self.heartbeat_due, self._pinged, self._last_number = False, math.inf, math.inf, 0
        self.update(connected=False)
        numbered, self._numbered = self._numbered, {}
        for channel in numbered.values():
            channel.number = channel.in_flight = channel.delivered = 0
            if not channel.gone:
                self._end_stream(channel)
        self._ready = {each: None for each in self.channels if each.ended or each.unsent}

    def end(self, error: Error) -> None:
        if self.status.error is None:
            self._up = False
            self.update(error=error)
            for channel in self.channels:
                channel.connection.close()

    def state_of(self, data: bytes) -> str:
        return pb.Bundle.FromString(data).welcome.state_id

    def receive(self, data: bytes, now: float) -> None:
        bundle = pb.Bundle.FromString(data)
        self._heard, self._pinged = now, math.inf
        self._spoken.clear()
        if not self.status.connected:
            self._on_contact(bundle, now)
        arrived, shared = bundle.frames[:], dict[tuple[int, bool], bytes]()
        owing: dict[Channel, None] = {}
        for frame in arrived:
            channel = self._numbered.get(frame.channel)
            if channel is None:
                continue
            if (local := _local_frame(arrived, frame, shared)) and not (
                channel.ended or channel.gone
            ):
                channel.connection.send(local)
                channel.delivered += len(local) - frames.HEADER_BYTES + relay.FRAME_COST
                channel.answered, channel.awaits_more = True, frame.more
                if channel.delivered >= relay.CREDIT_AT:
                    owing[channel] = None
            if frame.credit:
                channel.in_flight -= frame.credit
                self._flush(channel)
            if frame.close:
                self._on_close(channel)
        for channel in owing:
            if channel.number:
                self.drained(channel)

    def _on_contact(self, bundle: pb.Bundle, now: float) -> None:
        if not bundle.HasField("welcome"):
            self.update(connected=True)
            return
        welcome = Welcome.FromString(bundle.welcome.SerializeToString())
        self.outdated = _terms(welcome) != _terms(self._assumed)
        self._up = self._urgent = not self.outdated
        # As for a sealed member, a server of another state is now passed over.
        self.update(welcome=welcome, connected=True, sealed=Sealed())
        self.beat_at = now + self._beat_interval
        for channel in self.channels if self._up else ():
            self._tell_route(channel)

    def _on_close(self, channel: Channel) -> None:
        del self._numbered[channel.number]
        channel.number = 0
        if not channel.gone:
            self._end_stream(channel)
            channel.connection.close()
            self.remove(channel)
        self._ready.pop(channel, None)

    @property
    def has_more(self) -> bool:
        return self._up and self._urgent

    def outgoing(self, now: float) -> bytes | None:
        if not self._up or not (self._urgent or now >= self.heartbeat_due):
            return None
        bundle, room = pb.Bundle(ping=self._ping), relay.BUNDLE_BYTES
        if self._ready and not self._last_number:
            bundle.extra_grace = self.extra_grace
        for channel in list(self._ready):
            del self._ready[channel]
            room -= self._send(channel, bundle)
            if room <= 0 or len(bundle.frames) >= relay.FRAMES // 2:
                break
        if self._exits and not self._ready:  # After the last messages of those that have exited.
            bundle.exits.extend(self._exits)
            self._exits.clear()
        self._urgent, self._ping = bool(self._ready), False
        self.heartbeat_due = self._send_by = math.inf
        return bundle.SerializeToString() or None

    def _send(self, channel: Channel, bundle: pb.Bundle) -> int:
        add, before, full = bundle.frames.add, channel.in_flight, channel.full
        if not channel.number and not (channel.cut_off or (channel.gone and channel.ended)):
            self._last_number = channel.number = self._last_number + 1
            self._numbered[channel.number] = channel
            if channel.ended:
                name = presence.service_name(channel.job, channel.greeting.member_id)
                add(channel=channel.number, presence=name)
            elif channel.greeting.token:
                add(channel=channel.number, token=channel.greeting.token)
        while channel.unsent and channel.in_flight < relay.WINDOW:
            data, more = channel.unsent.popleft()
            add(channel=channel.number, data=data, more=more)
            channel.queued -= len(data) + relay.FRAME_COST
            channel.in_flight += len(data) + relay.FRAME_COST
        if full and not channel.full:
            channel.connection.resume_reading()
        if channel.delivered >= relay.CREDIT_AT and not channel.connection.blocked:
            add(channel=channel.number, credit=channel.delivered)
            channel.delivered = 0
        if channel.number and (channel.gone or channel.cut_off) and not channel.unsent:
            add(channel=channel.number, close=True)
            del self._numbered[channel.number]
            channel.number = channel.delivered = 0
        return channel.in_flight - before
