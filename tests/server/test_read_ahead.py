"""Reading ahead, at its worst moments. The core alone, so time stands still."""

import pytest

from rdzv_proto.v1 import member_pb2 as pb
from tests.simulation.stage import Stage, succeeded


class Job(Stage):
    def __init__(self, size):
        super().__init__()
        self.ranks = self.launch(size)

    def call(self, rank, **call):
        return super().call(self.ranks[rank], **call)

    def publish(self, rank):
        keys, values = [b"addr/%d" % rank], [b"host%d" % rank]
        return self.call(rank, set=pb.Pairs(keys=keys, values=values, read_ahead=True))

    def cached(self, rank):
        keys = (b"addr/%d" % peer for peer in range(len(self.ranks)))
        return [self.ranks[rank].cache.get(key, self.now) for key in keys]


@pytest.fixture
def job():
    return Job(3)


def test_the_last_write_answers_all_with_every_value(job):
    calls = [job.publish(0), job.publish(1)]
    assert not any(call.reply for call in calls)
    assert all(map(succeeded, [*calls, job.publish(2)]))
    assert [job.cached(rank) for rank in range(3)] == [[b"host0", b"host1", b"host2"]] * 3


def test_a_lone_write_is_answered_after_a_pause(job):
    call = job.publish(0)
    job.settle(0.01)
    assert succeeded(call)
    assert job.cached(0) == [b"host0", None, None]


def test_an_overwrite_is_answered_at_once_and_recalls_the_old_value(job):
    for rank in range(3):
        job.publish(rank)
    again = job.call(0, set=pb.Pairs(keys=[b"addr/0"], values=[b"moved"], read_ahead=True))
    assert succeeded(again)
    assert job.cached(1) == [None] * 3


def test_a_key_deleted_meanwhile_is_not_lent(job):
    call = job.publish(0)
    job.call(1, delete=pb.Key(key=b"addr/0"))
    job.settle(0.01)
    assert succeeded(call)
    assert job.cached(0) == [None] * 3


def test_a_failure_meanwhile_does_not_refuse_a_write_that_has_happened(job):
    call = job.publish(0)
    job.ranks[1].leave(pb.Failure(summary="ValueError"))
    job.settle()
    assert job.ranks[0].status.ended and call.reply is None
    job.settle(0.01)
    assert succeeded(call)


def test_on_a_new_stream_it_is_answered_and_not_applied_again(job):
    call = job.publish(0)
    job.call(1, append=pb.Pair(key=b"addr/0", value=b"!"))
    job.connect(job.ranks[0])
    assert succeeded(call)
    job.settle(0.01)
    assert job.call(0, get=pb.Keys(keys=[b"addr/0"])).reply.values == [b"host0!"]


@pytest.fixture
def cut_off_reader(job):
    for rank in range(3):
        job.publish(rank)
    del job.links[job.ranks[2]]


def test_a_restart_does_not_cut_short_the_recall_of_an_overwrite(job, cut_off_reader):
    call = job.call(0, set=pb.Pairs(keys=[b"addr/0"], values=[b"moved"]))
    job.start_server()
    job.connect(job.ranks[0])
    job.connect(job.ranks[1])
    assert job.cached(2)[0] == b"host0" and call.reply is None
    job.settle(1.01)
    assert job.cached(2)[0] is None and succeeded(call)


def test_a_restart_does_not_cut_short_the_recall_of_a_fence(job, cut_off_reader):
    (successor,) = job.launch(1)
    job.start_server()
    job.connect(successor)
    assert job.cached(2)[0] == b"host0" and successor.status.sealed is None
    job.settle(1.01)
    assert job.cached(2)[0] is None and successor.status.sealed.generation == 2


def test_after_a_restart_calls_wait_only_until_everybody_is_back(job):
    job.ranks = job.launch(2)
    job.start_server()
    job.connect(job.ranks[0])
    call = job.call(0, add=pb.Add(key=b"n", amount=1))
    job.connect(job.ranks[1])
    assert succeeded(call)


@pytest.mark.parametrize(("family_size", "all_at_once"), [(64, True), (0, False)])
def test_only_a_rank_that_will_read_every_address_gets_them_all_at_once(family_size, all_at_once):
    job = Job(64)
    for rank in range(64):
        keys, values = [b"addr/%d" % rank], [bytes(2000)]
        pairs = pb.Pairs(keys=keys, values=values, read_ahead=True, family_size=family_size)
        job.call(rank, set=pairs)
    assert all(job.cached(0)) == all_at_once
