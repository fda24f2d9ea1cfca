"""A very large job is heard from less often, and loses none of its promises by that."""

import math
from unittest.mock import Mock

import pytest

from rdzv._protocol import frames
from rdzv._protocol.status import DEFAULT_WELCOME
from rdzv._protocol.uplink import Uplink
from rdzv._relay.carrier import Carrier
from rdzv._transport.channel import Server
from rdzv._transport.roles import RelayRole
from rdzv_proto import pace, presence
from rdzv_proto.v1 import relay_pb2
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import Cause, Elastic
from rdzv_server.rpc.channels import Channels
from tests.relay.test_channels import Member
from tests.simulation.stage import Stage

LEASE, GRACE, HUGE = 15.0, 3.0, 98_304
BEAT = frames.frame(frames.BEAT)


def connected(size):
    uplink = Uplink(size)
    uplink.opened()
    timing = RelayRole(Server(()), uplink).timing(alternatives=False)
    uplink.receive(relay_pb2.Bundle(welcome=DEFAULT_WELCOME).SerializeToString(), 0.0)
    return uplink, timing


@pytest.mark.parametrize(("size", "extra"), [(2, 0), (16_384, 0), (40_000, 2), (HUGE, 4.75)])
def test_a_relay_that_pings_less_often_asks_for_as_much_more_grace(size, extra):
    uplink, timing = connected(size)
    Member(uplink, size).say(b"hello")
    assert relay_pb2.Bundle.FromString(uplink.outgoing(0.0)).extra_grace == pytest.approx(extra)
    assert timing.ping <= 2 / 3 * GRACE + extra + 1e-9 and timing.ping < LEASE / 2


def carried(stage, session, extra_grace):
    """Moves a member to a relay's stream."""
    host = Mock(check=lambda *_: None)

    def hold(name):
        stage.core.set_presence(*presence.parse(name), True)
        return lambda extra: stage.core.set_presence(*presence.parse(name), False, extra)

    host.hold_presence = hold
    channels = Channels(stage.core, host)
    stage.disconnect(session)
    session.opened()
    channels.receive(relay_pb2.Bundle(extra_grace=extra_grace).SerializeToString())
    return channels


def send(channels, **frame):
    channels.receive(relay_pb2.Bundle(frames=[{"channel": 1, **frame}]).SerializeToString())


@pytest.mark.parametrize("stalled", [False, True], ids=["stream", "presence"])
@pytest.mark.parametrize(
    ("asked", "breaks", "grace"),
    [(5, True, 8), (5, False, 3), (math.inf, True, 18), (-1, True, 3), (math.nan, True, 3)],
)
def test_the_extra_grace_is_bounded_and_only_for_a_stream_that_breaks(
    stalled, asked, breaks, grace
):
    stage = Stage()
    zero, one = stage.launch(2)
    channels = carried(stage, one, asked)
    if stalled:
        send(channels, presence=presence.service_name("job", one.member_id))
    else:
        send(channels, data=one.outgoing(stage.now))
    if not breaks:
        send(channels, close=True)
    channels.close()
    channels.release_presences()
    stage.wait(grace - 0.3)
    assert not zero.status.cause.kind
    stage.wait(0.6)
    assert (zero.status.cause.kind, zero.status.cause.rank) == (Cause.CLOSED, 1)


def beats(uplink, member, start, end):
    times = []
    for now in range(start, end):
        member.unread.clear()
        uplink.tick(now)
        times += [now] * (BEAT in member.unread)
    return times


def answered(uplink, size):
    member = Member(uplink, size)
    member.say(b"hello")
    uplink.outgoing(0.0)
    frame = {"channel": member.channel.number, "data": b"welcome"}
    uplink.receive(relay_pb2.Bundle(frames=[frame]).SerializeToString(), 0.0)
    return member


def test_a_relay_beats_as_often_as_its_smallest_job_needs():
    uplink, _ = connected(HUGE)
    large = answered(uplink, HUGE)
    assert beats(uplink, large, 1, 30) == [5, 16, 27]
    small = answered(uplink, 2)
    assert beats(uplink, small, 30, 41) == [30, 35, 40]


@pytest.mark.parametrize(
    ("job", "size", "interval"),
    [("job", 32_768, 5), ("job", 50_000, 7.5), ("job", HUGE, 11.25), ("job/nodes", 12_288, 11.25)],
)
def test_each_member_is_told_the_interval_that_its_relay_keeps(job, size, interval):
    welcome = Stage().join(job=job, rank=0, world_size=size).status.welcome
    assert (welcome.heartbeat_interval, welcome.lease_ttl) == (pytest.approx(interval), LEASE)
    assert pace.heartbeat_interval(LEASE, pace.ranks_of(job, size)) == welcome.heartbeat_interval


@pytest.mark.parametrize(("silence", "kind"), [(12.5, Cause.CLOSED), (14, Cause.SILENT)])
def test_the_pause_between_two_heartbeats_is_no_stall_and_no_silence(silence, kind):
    stage = Stage()
    zero, one = (stage.join(elastic=Elastic(min_size=2, max_size=HUGE)) for _ in range(2))
    one.prompt()
    stage.settle()
    link = stage.links.pop(one)
    stage.wait(silence)
    assert stage.core.job("job").members().status(1).state == MemberStatus.ALIVE
    stage.core.closed(link)
    stage.wait(GRACE + 1)
    assert zero.status.cause.kind == kind


@pytest.mark.parametrize(("size", "least", "most"), [(8192, 1000, 1000), (81_920, 40, 180)])
def test_of_a_large_job_only_some_nodes_compare_the_servers(size, least, most):
    greeting = relay_pb2.Greeting(endpoints=["127.0.0.1:1", "127.0.0.1:2"], world_size=size)
    carriers = [Carrier(greeting, lambda *_: Mock()) for _ in range(1000)]
    assert least <= sum(each.driver.reconnect.compares for each in carriers) <= most
