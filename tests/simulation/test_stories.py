"""Orders of events that once broke a promise. The lease is 15 s, and the grace 3 s."""

import pytest

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.journal_pb2 import Entry
from rdzv_proto.v1.types_pb2 import Cause, Elastic, Error
from tests.simulation.stage import Stage, succeeded


@pytest.fixture
def stage():
    return Stage()


def gather(value):
    return pb.Meet(kind=pb.Meet.ALL_GATHER, name=b"step", value=value)


def broadcast(value=None):
    return pb.Meet(kind=pb.Meet.BROADCAST, name=b"seed", value=value)


def test_nodes_that_re_form_together_are_no_failure(stage):
    # Three nodes run. A fourth arrives, so all are asked to join again.
    elastic = Elastic(min_size=3, max_size=4)
    first, second, third = (stage.join(elastic=elastic) for _ in range(3))
    stage.join(elastic=elastic)
    assert third.status.regather.waiting == 1
    # The first has closed its old stream, and the second's new join overtakes its own.
    stage.disconnect(first)
    stage.join(after=second, elastic=elastic)
    # The closed stream is not taken for a crash.
    assert third.status.ended.cause.kind == Cause.REFORMED


def test_a_reply_that_comes_before_the_resend_is_not_applied_again(stage):
    # Rank 0 waits at a gather, and loses its connection.
    zero, one = stage.launch(2)
    call = stage.call(zero, meet=gather(b"0 first"))
    stage.disconnect(zero)
    # It is back, but has not read the server's greeting when rank 1 completes the gather.
    stage.slow.add(zero)
    stage.connect(zero)
    stage.call(one, meet=gather(b"1 first"))
    # So the greeting and the reply come together, before it has sent the call again.
    stage.catch_up(zero)
    assert call.reply.values == [b"0 first", b"1 first"]
    # Had it still sent it, that would count as its arrival at the next gather.
    call = stage.call(one, meet=gather(b"1 second"))
    stage.call(zero, meet=gather(b"0 second"))
    assert call.reply.values == [b"0 second", b"1 second"]


def test_a_close_while_the_server_is_behind_gets_its_whole_grace(stage):
    # The server has heard nobody for 2 s, and has almost caught up when it sees rank 1's close.
    zero, one = stage.launch(2)
    stage.now += 2.0
    stage.core.advance(stage.now)
    stage.core.fell_behind(until=stage.now + 0.01)
    stage.core.closed(stage.links.pop(one))
    # Rank 0 is heard just after. The 2 s before the close do not count against rank 1.
    stage.wait(2.9)
    assert not zero.status.cause.kind
    stage.wait(0.5)
    assert zero.status.cause.kind == Cause.CLOSED


def test_a_dead_rank_that_is_back_at_once_is_no_longer_gone(stage):
    # Rank 1 stays away past its grace. Rank 2 is slow to read that it is dead and gone.
    zero, one, two = stage.launch(3)
    stage.slow.add(two)
    stage.disconnect(one)
    stage.wait(4.0)
    stage.call(zero, add=pb.Add(key=b"n", amount=1))
    assert zero.status.ended.peers_gone
    # It comes back, so rank 2 gets both pieces of news in one message.
    stage.connect(one)
    stage.catch_up(two)
    assert two.status.ended == zero.status.ended and not two.status.ended.peers_gone


def test_a_newcomer_that_gives_up_at_once_no_longer_waits(stage):
    # A newcomer comes and goes while the job's one node is slow to read.
    elastic = Elastic(min_size=1, max_size=2)
    node = stage.join(elastic=elastic)
    stage.slow.add(node)
    stage.disconnect(stage.join(elastic=elastic))
    # The request to join again and its withdrawal come in one message.
    stage.catch_up(node)
    assert node.status.regather == pb.Regather()


def test_a_node_is_no_spare_of_a_generation_that_was_replaced(stage):
    elastic = Elastic(min_size=1, max_size=1)
    _, spare = stage.join(elastic=elastic), stage.join(elastic=elastic)
    assert spare.status.spare
    # A run of another kind takes the job over. It is slow to say whether it is alive.
    stage.slow.add(rival := stage.join(rank=0, world_size=1, takeover=True))
    stage.wait(0.1)
    assert rival.status.sealed and not spare.status.spare


@pytest.mark.parametrize("jump", [3600, -3600])
def test_the_wall_clock_does_not_decide_how_long_survivors_are_awaited(stage, jump):
    # One of two nodes joins again. The other is still stopping its workers, and has 60 s.
    elastic = Elastic(min_size=1, max_size=2, last_call=1.0)
    quick, _ = stage.join(elastic=elastic), stage.join(elastic=elastic)
    quick = stage.join(after=quick, elastic=elastic)
    stage.core.set_time_of_day(stage.now + jump)
    stage.wait(59.0)
    assert quick.status.sealed is None
    stage.wait(2.0)
    assert quick.status.sealed.world_size == 1


def test_broadcasts_close_after_a_rank_has_left(stage):
    # Rank 2 leaves with one broadcast unread. The others make a hundred more.
    zero, one, two = stage.launch(3)
    idle = stage.core.stored_bytes()
    for number in range(101):
        stage.call(zero, meet=broadcast(b"%d" % number))
        assert stage.call(one, meet=broadcast()).reply.values == [b"%d" % number]
        stage.leave(two)
        assert stage.core.stored_bytes() == idle
    # One that rank 1 has yet to read stays open, also across a restart.
    stage.call(zero, meet=broadcast(b"last"))
    stage.start_server()
    stage.connect(zero)
    stage.connect(one)
    assert stage.call(one, meet=broadcast()).reply.values == [b"last"]
    assert stage.core.stored_bytes() == idle
    # The release keeps them all open when it reads this journal, so no number was used twice.
    records = [record for entry in stage.disk for record in Entry.FromString(entry).records]
    assert len({record.wrote.round for record in records if record.wrote.round}) == 102


@pytest.fixture
def in_a_burst(stage):
    """Two of four ranks have just set their address. Rank 0's wait for rank 1's is deferred."""
    ranks = stage.launch(4)
    for rank in (0, 1):
        stage.call(ranks[rank], set=pb.Pairs(keys=[b"addr/%d" % rank], values=[b"host"]))
    call = stage.call(ranks[0], wait=pb.Keys(keys=[b"addr/1"]))
    assert call.reply is None
    return ranks, call


def test_a_deferred_wait_on_an_existing_key_outlives_a_failure(stage, in_a_burst):
    ranks, call = in_a_burst
    missing = stage.call(ranks[0], wait=pb.Keys(keys=[b"addr/3"]))
    stage.leave(ranks[3], failure="ValueError")
    stage.settle(0.01)
    assert succeeded(call)
    assert missing.reply.error.code == Error.PEER_FAILED


def test_a_deferred_wait_outlives_its_key_and_its_time_out(stage, in_a_burst):
    ranks, call = in_a_burst
    stage.call(ranks[1], delete=pb.Key(key=b"addr/1"))
    ranks[0].cancel(call)
    stage.settle()
    stage.settle(0.01)
    assert succeeded(call)
    assert ranks[0].cache.get(b"addr/1", stage.now) is None


def test_a_presence_holds_the_lease_of_a_rank_that_cannot_reconnect(stage):
    # Rank 1 holds the GIL while the server restarts, so only its presence comes back.
    zero, one = stage.launch(2)
    stage.start_server()
    stage.connect(zero)
    stage.core.set_presence("job", one.member_id, True)
    stage.wait(20.0)
    members = stage.core.job("job").members()
    assert members.status(1).state == MemberStatus.STALLED
    # It is alive, so a rerun is refused.
    rerun = stage.join(rank=0, world_size=1)
    stage.wait(6.0)
    assert rerun.status.error.code == Error.JOIN
    # It is killed, and has the grace from then on.
    stage.core.set_presence("job", one.member_id, False)
    stage.wait(2.9)
    assert members.status(1).state == MemberStatus.AWAY
    stage.wait(0.5)
    assert members.status(1).state == MemberStatus.DEAD
    # Had it only been cut off, its presence would tell the others that it is not gone.
    stage.core.set_presence("job", one.member_id, True)
    stage.settle()
    assert zero.status.ended is None or not zero.status.ended.peers_gone


@pytest.mark.parametrize("failure", [None, "ValueError"])
def test_the_presence_of_a_rank_that_has_gone_is_no_contact(stage, failure):
    _, one = stage.launch(2)
    stage.core.set_presence("job", one.member_id, True)
    stage.leave(one, failure)
    assert stage.core.job("job").connected == 1
    stage.core.set_presence("job", one.member_id, False)
    assert stage.core.job("job").connected == 1


def test_a_subgroups_addresses_come_with_the_replies_to_its_sets_once_all_are_there():
    stage = Stage()
    ranks = stage.launch(4)[:3]

    def publish(rank):
        pairs = pb.Pairs(keys=[b"group/%d" % rank], values=[b"x"], read_ahead=True, family_size=3)
        return stage.call(ranks[rank], set=pairs)

    calls = [publish(0)]
    stage.settle(0.03)  # Longer than the pause that ends a burst of unknown size.
    calls.append(publish(1))
    assert [call.reply for call in calls] == [None, None]
    calls.append(publish(2))
    assert [len(set(call.reply.loan.keys)) for call in calls] == [3, 3, 3]
