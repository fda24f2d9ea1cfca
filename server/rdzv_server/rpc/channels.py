"""The server's end of a relay's stream. To the core, each channel is a stream like any other.

No I/O: call `receive` with each bundle and `work` while `backlog`, and write what `outgoing` gives.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from google.protobuf.message import DecodeError

from rdzv_proto import limits, relay
from rdzv_proto.v1 import relay_pb2 as pb
from rdzv_server.core import Core, Link, RefusedError

# After messages of this cost, other streams are served. Each counts as its bytes and a little.
_TURN_COST, _MESSAGE_COST = 32 * 2**10, 512
_WORTH_SHARING = 16 * 2**10
_MOST_OWED = relay.WINDOW + relay.PIECE_BYTES + relay.FRAME_COST


_Piece = tuple[bytes, bool] | None  # With Frame.more. None closes the channel.

# By a part's id and an offset: the frame that holds that piece. The part is kept, and so its id.
_Shared = dict[tuple[int, int], tuple[int, bytes]]


class BundleError(Exception):
    """The relay has broken the protocol, which ends its stream."""


class Host(Protocol):
    def opened(self, channel: "Channel") -> None:
        """From now on, call its `wake` when its link has something ready."""

    def closed(self, channel: "Channel") -> None: ...

    def check(self, token: str, first: bytes) -> RefusedError | None: ...

    def hold_presence(self, name: str) -> Callable[[float], None]:
        """Returns what ends it, given the extra grace."""

    def wake(self) -> None:
        """`outgoing` has something."""

    def drop(self) -> None: ...


@dataclass(eq=False, slots=True)
class Channel:
    owner: "Channels"
    number: int
    token: str | None  # Until its first message has been checked.
    link: Link = field(default_factory=lambda: Link(relayed=True))
    pieces: list[bytes] | None = None  # Of a message that is not complete.
    waiting: int = 0  # The cost of the frames that wait for their turn.
    handled: int = 0  # The cost of those that have had it, and have no credit yet.
    unsent: list[tuple[bytes, int]] | None = None  # The rest of a message, its last piece first.
    unwritten: int = 0  # The size of that message, as the core counts it.
    in_flight: int = 0

    def wake(self) -> None:
        self.owner.wake(self)

    def drop(self) -> None:
        self.owner.host.drop()


class Channels:
    def __init__(self, core: Core, host: Host) -> None:
        self.host, self._core = host, core
        self.backlog: dict[Channel, deque[_Piece]] = {}  # In the order of their turns.
        self._open: dict[int, Channel] = {}
        self._presences: dict[int, Callable[[float], None]] = {}
        self._last_number = self._room = 0
        self._extra_grace = 0.0
        self._writable: dict[Channel, None] = {}
        self._bundle: pb.Bundle | None = pb.Bundle(welcome=core.welcome())

    @property
    def has_more(self) -> bool:
        return bool(self._writable) or self._bundle is not None

    @property
    def paused(self) -> bool:
        """All the backlog is behind costly messages, so the next `work` should wait a little."""
        return all(channel.link.paused is not None for channel in self.backlog)

    def wake(self, channel: Channel) -> None:
        self._writable[channel] = None
        self.host.wake()

    def _draft(self) -> pb.Bundle:
        if self._bundle is None:
            self._bundle = pb.Bundle()
            self.host.wake()
        return self._bundle

    # What arrives.

    def receive(self, data: bytes) -> None:
        try:
            bundle = pb.Bundle.FromString(data)
        except DecodeError:
            raise BundleError("a message is no rdzv.v1.Bundle") from None
        if max(len(bundle.frames), len(bundle.exits)) > relay.FRAMES:
            raise BundleError(f"a bundle has over {relay.FRAMES} frames or exits")
        if bundle.extra_grace > 0:
            self._extra_grace = min(bundle.extra_grace, self._core.welcome().lease_ttl)
        self._room = _TURN_COST
        for frame in bundle.frames[:]:
            if (channel := self._open.get(frame.channel) or self._begin(frame)) is None:
                continue
            if (data := frame.data) or frame.HasField("data"):
                self._take(channel, (data, frame.more))
            if frame.credit:
                channel.in_flight = max(0, channel.in_flight - frame.credit)
                if channel.unsent or channel.link.ready:
                    self.wake(channel)
            if frame.close:
                self._take(channel, None)
        for each in bundle.exits[:]:
            self._core.exited(each.job, each.member_id, each.status)
        if bundle.ping:
            self._draft()

    def _begin(self, frame: pb.Frame) -> Channel | None:
        number, channel = frame.channel, None
        if number > self._last_number:
            self._last_number = number
            if len(self._open) + len(self._presences) >= 2 * relay.CHANNELS:  # Some may be closing.
                raise BundleError(f"it has opened over {relay.CHANNELS} channels")
            if frame.HasField("presence"):
                self._presences[number] = self.host.hold_presence(frame.presence)
            else:
                channel = self._open[number] = Channel(self, number, frame.token)
                self.host.opened(channel)
        if frame.close and number in self._presences:
            self._presences.pop(number)(0.0)
        return channel

    def _take(self, channel: Channel, piece: _Piece) -> None:
        if channel not in self.backlog and self._room > 0:
            self._handle(channel, piece)
            if channel.link.paused is not None and piece is not None:
                self.backlog[channel] = deque()
            return
        self.backlog.setdefault(channel, deque()).append(piece)
        channel.waiting += relay.FRAME_COST + (len(piece[0]) if piece else 0)
        if channel.waiting > _MOST_OWED + relay.FRAME_COST:
            raise BundleError("a channel has sent more than its window")

    def work(self) -> None:
        """The channels take turns, a message each."""
        self._room = _TURN_COST
        for channel in list(self.backlog):
            pieces, link = self.backlog.pop(channel), channel.link
            if link.paused is not None:
                self._core.resume(link)
                self._room -= _TURN_COST // 2
            elif pieces:
                piece = pieces.popleft()
                channel.waiting -= relay.FRAME_COST + (len(piece[0]) if piece else 0)
                self._handle(channel, piece)
            if (pieces or link.paused is not None) and channel.number in self._open:
                self.backlog[channel] = pieces
            if self._room <= 0:
                break

    def _handle(self, channel: Channel, piece: _Piece) -> None:
        if piece is None:
            return self._end(channel)
        data, more = piece
        self._room -= len(data) + _MESSAGE_COST
        channel.handled += len(data) + relay.FRAME_COST
        if channel.handled >= relay.CREDIT_AT:
            self._draft().frames.add(channel=channel.number, credit=channel.handled)
            channel.handled = 0
        if more or channel.pieces:
            data = self._assemble(channel, data, more)
        if not more:
            self._deliver(channel, data)

    def _assemble(self, channel: Channel, piece: bytes, more: bool) -> bytes:
        pieces = channel.pieces or []
        pieces.append(piece)
        if len(pieces) * relay.PIECE_BYTES > limits.MESSAGE_BYTES or len(piece) > relay.PIECE_BYTES:
            raise BundleError("a channel's message is too large")
        channel.pieces = pieces if more else None
        return b"" if more else b"".join(pieces)

    def _deliver(self, channel: Channel, data: bytes) -> None:
        token, channel.token = channel.token, None
        if token is not None and (refusal := self.host.check(token, data)):
            self._core.turn_away(channel.link, refusal)
        else:
            self._core.receive(channel.link, data)

    def _end(self, channel: Channel) -> None:
        del self._open[channel.number]
        self.backlog.pop(channel, None)
        self._writable.pop(channel, None)
        self.host.closed(channel)
        self._core.closed(channel.link)

    def finish(self, last: bytes | None) -> None:
        """The stream has ended. What waits for a turn is given one, since it may be a leave."""
        if last is not None:
            self.receive(last)
        for _ in range(1 + len(self.backlog) * _MESSAGE_COST // _TURN_COST):
            self.work()

    def close(self) -> None:
        for channel in list(self._open.values()):
            channel.link.extra_grace = self._extra_grace
            self._end(channel)

    def release_presences(self) -> None:
        while self._presences:
            self._presences.popitem()[1](self._extra_grace)

    # What is sent.

    def outgoing(self) -> bytes:
        """It may close channels, and so change the core."""
        bundle, self._bundle = self._bundle or pb.Bundle(), None
        room, shared = relay.BUNDLE_BYTES, _Shared()
        for channel in list(self._writable):
            del self._writable[channel]
            room -= self._send(channel, bundle, shared)
            if room <= 0:
                break
        return bundle.SerializeToString()

    def _send(self, channel: Channel, bundle: pb.Bundle, shared: _Shared) -> int:
        """Returns the cost of what it has added."""
        link, add, added = channel.link, bundle.frames.add, 0
        while (channel.unsent or link.ready) and channel.in_flight < relay.WINDOW:
            if not channel.unsent:
                parts, channel.unwritten = self._core.next_parts(link)
                small = channel.unwritten < _WORTH_SHARING
                channel.unsent = [(b"".join(parts), 0)] if small else _pieces(parts)[::-1]
            part, start = channel.unsent.pop()
            size, more = min(len(part) - start, relay.PIECE_BYTES), bool(channel.unsent)
            if size >= _WORTH_SHARING and (id(part), start) in shared:
                add(channel=channel.number, data_of=shared[id(part), start][0], more=more)
            else:
                add(channel=channel.number, data=part[start : start + size], more=more)
                added += size
                if size >= _WORTH_SHARING:
                    shared[id(part), start] = len(bundle.frames), part
            added += relay.FRAME_COST
            channel.in_flight += size + relay.FRAME_COST
            if not more:
                self._core.written(link, channel.unwritten)
        if link.done and not (link.ready or channel.unsent):
            add(channel=channel.number, close=True)
            self._end(channel)
        return added


def _pieces(parts: list[bytes]) -> list[tuple[bytes, int]]:
    """Each as a part and an offset. Large parts stay apart, so that channels can share them."""
    blocks: list[bytes] = []
    for large, group in itertools.groupby(parts, key=lambda part: len(part) >= _WORTH_SHARING):
        run = list(group)
        blocks += run if large else [b"".join(run)]
    return [(block, start) for block in blocks for start in range(0, len(block), relay.PIECE_BYTES)]
