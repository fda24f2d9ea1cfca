"""The two ends of a relay's stream, with no I/O: every message arrives whole, within bounds."""

from collections import defaultdict, deque
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdzv._protocol import frames
from rdzv._protocol.status import DEFAULT_WELCOME
from rdzv._protocol.uplink import Uplink
from rdzv._transport.channel import Server
from rdzv._transport.roles import RelayRole
from rdzv_proto import limits, relay
from rdzv_proto.v1 import relay_pb2 as pb
from rdzv_server.rpc.channels import BundleError, Channels

MOST_IN_FLIGHT = relay.WINDOW + relay.PIECE_BYTES + relay.FRAME_COST


class Echo:
    """A core that sends back what it gets."""

    def __init__(self):
        self.channels, self.heard, self.gone = {}, defaultdict(list), []
        self.host = Mock(check=lambda *_: None)
        self.host.opened = lambda channel: self.channels.update({channel.link: channel})

    def welcome(self):
        return DEFAULT_WELCOME

    def receive(self, link, data):
        self.heard[self.channels[link].number].append(data)
        link.ready.append(data)
        self.channels[link].wake()

    def next_parts(self, link):
        return [data := link.ready.pop(0)], len(data)

    def written(self, link, size):
        pass

    def closed(self, link):
        self.gone.append(self.channels[link].number)


class Member:
    def __init__(self, uplink, size=1):
        self.blocked, self.unread, self.sent = False, [], []
        self.uplink, self.channel = uplink, uplink.add(self, pb.Greeting(world_size=size))

    def send(self, data):
        self.unread.append(data)

    def resume_reading(self):
        pass

    def say(self, data):
        self.sent.append(data)
        for kind, body in frames.Reader().feed(b"".join(frames.of_message(data))):
            self.uplink.submit(self.channel, kind, body, 0.0)

    def messages(self):
        whole, pieces = [], b""
        for kind, body in frames.Reader().feed(b"".join(self.unread)):
            pieces += body if kind in (frames.PIECE, frames.MESSAGE) else b""
            if kind == frames.MESSAGE:
                whole, pieces = [*whole, pieces], b""
        return whole


class Wire:
    def __init__(self):
        self.core, self.uplink, self.up, self.down = Echo(), Uplink(1), deque(), deque()
        self.channels = Channels(self.core, self.core.host)
        self.uplink.opened()
        self.settle()

    def step(self, which):
        if which == 0 and (data := self.uplink.outgoing(0.0)):
            assert len(data) < limits.MESSAGE_BYTES
            self.up.append(data)
        elif which == 1 and self.up:
            self.channels.receive(self.up.popleft())
        elif which == 2 and self.channels.backlog:
            self.channels.work()
        elif which == 3 and self.channels.has_more:
            self.down.append(self.channels.outgoing())
        elif which == 4 and self.down:
            self.uplink.receive(self.down.popleft(), 0.0)
        else:
            return False
        return True

    def settle(self):
        while [which for which in range(5) if self.step(which)]:
            pass


_SIZES = st.sampled_from([0, 1, 100, relay.PIECE_BYTES, relay.PIECE_BYTES + 1, 2 * relay.WINDOW])
_EVENTS = st.one_of(
    st.tuples(st.just("say"), st.integers(0, 2), _SIZES),
    st.tuples(st.just("step"), st.integers(0, 4), st.none()),
)


@settings(max_examples=60, deadline=None)
@given(st.lists(_EVENTS, max_size=30))
def test_messages_arrive_whole_and_in_order_beside_a_member_that_does_not_read(events):
    wire = Wire()
    deaf, *others = members = [Member(wire.uplink) for _ in range(3)]
    deaf.blocked = True
    for turn, (event, which, size) in enumerate(events):
        members[which].say(bytes([turn]) * size) if event == "say" else wire.step(which)
    wire.settle()
    assert all(member.messages() == member.sent for member in others)
    assert sum(map(len, deaf.unread)) <= MOST_IN_FLIGHT
    deaf.blocked = False
    wire.uplink.drained(deaf.channel)
    wire.settle()
    assert deaf.messages() == deaf.sent


def test_a_member_that_floods_is_not_read_and_takes_turns_with_its_neighbour():
    wire = Wire()
    flooder, neighbour = Member(wire.uplink), Member(wire.uplink)
    while not flooder.channel.full:
        flooder.say(b"x")
    neighbour.say(b"hello")
    wire.step(0)
    wire.step(1)
    wire.step(2)
    assert wire.core.heard[2] == [b"hello"]
    assert len(wire.core.heard[1]) < len(flooder.sent) / 3


def test_what_a_member_has_sent_arrives_before_its_close():
    wire = Wire()
    member = Member(wire.uplink)
    member.say(bytes(3 * relay.WINDOW))
    member.say(b"leave")
    wire.uplink.remove(member.channel)
    wire.settle()
    assert (wire.core.heard, wire.core.gone) == ({1: member.sent}, [1])


def test_the_ranks_of_a_large_job_travel_together_and_none_waits_for_long():
    wire = Wire()
    first, second = (Member(wire.uplink, size=8192) for _ in range(2))
    first.say(b"1")
    assert wire.uplink.outgoing(0.0) is None
    second.say(b"2")
    assert len(pb.Bundle.FromString(wire.uplink.outgoing(0.0)).frames) == 2
    first.say(b"alone")
    assert wire.uplink.heartbeat_due <= 0.02
    assert b"alone" in wire.uplink.outgoing(wire.uplink.heartbeat_due)


def test_a_large_reply_to_all_of_a_node_crosses_the_network_once():
    wire, reply = Wire(), bytes(range(256)) * 2000
    members = [Member(wire.uplink) for _ in range(8)]
    for member in members:
        member.say(b"hello")
    wire.settle()
    for link, channel in wire.core.channels.items():
        link.ready.append(reply)
        channel.wake()
    wire.step(3)
    assert len(reply) < len(wire.down[0]) < 1.01 * len(reply)
    wire.settle()
    assert all(member.messages() == [b"hello", reply] for member in members)


_PIECE = {"channel": 1, "data": bytes(relay.PIECE_BYTES)}


@pytest.mark.parametrize(
    ("bundles", "why"),
    [
        ([[{"channel": 1}] * (relay.FRAMES + 1)], "frames"),
        ([[{"channel": n + 1} for n in range(2 * relay.CHANNELS + 1)]], "channels"),
        ([[_PIECE] * 8], "window"),
        ([[{"channel": 1, "data": b""}] * 1000], "window"),
        ([[{**_PIECE, "more": True}]] * 70, "too large"),
    ],
)
def test_a_relay_that_breaks_a_limit_is_refused(bundles, why):
    channels = Wire().channels
    with pytest.raises(BundleError, match=why):
        for bundle in bundles:
            channels.receive(pb.Bundle(frames=bundle).SerializeToString())


@pytest.mark.parametrize(("size", "least", "most"), [(2, 2, 4), (98_304, 98, 101)])
def test_a_relay_searches_for_another_server_only_once_its_turn_is_overdue(size, least, most):
    uplink = Uplink(size)
    timing = RelayRole(Server(()), uplink).timing(alternatives=True)
    assert timing.ping + timing.patience < 22  # gRPC finds one that is frozen or cut off.
    uplink.opened()
    uplink.receive(pb.Bundle(welcome=DEFAULT_WELCOME).SerializeToString(), 0.0)
    for now in range(100):
        uplink.tick(now)
        if not uplink.status.connected:
            break
    assert least < now < most


def test_credit_for_a_whole_reply_costs_no_bundle_of_its_own():
    wire = Wire()
    member = Member(wire.uplink)
    member.say(b"hello")
    wire.settle()
    ((link, channel),) = wire.core.channels.items()
    link.ready.append(bytes(relay.CREDIT_AT))
    channel.wake()
    assert wire.step(3) and wire.step(4) and not wire.step(0)
    member.say(b"next")
    wire.settle()
    assert channel.in_flight < relay.CREDIT_AT


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 2 * relay.WINDOW), max_size=8))
def test_a_member_that_says_nothing_still_gets_every_message(sizes):
    wire = Wire()
    member = Member(wire.uplink)
    member.say(b"hello")
    wire.settle()
    ((link, channel),) = wire.core.channels.items()
    for size in sizes:
        link.ready.append(bytes(size))
        channel.wake()
        wire.settle()
    assert list(map(len, member.messages()[1:])) == sizes


def test_the_last_rank_of_a_node_does_not_wait_for_those_that_have_gone_ahead():
    uplink = Wire().uplink
    first, second = (Member(uplink).channel for _ in range(2))
    uplink.submit(first, frames.UNHURRIED, b"early", 0.0)
    assert b"early" in uplink.outgoing(uplink.heartbeat_due)
    uplink.submit(second, frames.UNHURRIED, b"late", 0.01)
    assert b"late" in uplink.outgoing(0.01)
    uplink.submit(second, frames.UNHURRIED, b"next", 0.02)
    assert uplink.outgoing(0.02) is None
