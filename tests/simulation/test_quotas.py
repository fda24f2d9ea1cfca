"""The total that jobs share, and the warning before each limit."""

import math

import pytest

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core import Limits
from tests.simulation.stage import Stage, succeeded

MIB = 2**20


def job(stage, name):
    return stage.join(job=name, rank=0, world_size=1)


def put(stage, rank, key, size):
    return stage.call(rank, set=pb.Pairs(keys=[str(key).encode()], values=[bytes(size)]))


def fill(stage, rank, size=MIB // 10):
    """Returns how many writes it took, and the refusal."""
    for count in range(1000):
        if not succeeded(call := put(stage, rank, count, size)):
            assert call.reply.error.code == Error.LIMIT
            return count, call.reply.error.message
    raise AssertionError("no write was refused")


def test_the_largest_job_is_refused_and_small_ones_go_on():
    stage = Stage(Limits(total_bytes=10 * MIB))
    hog, second, small = (job(stage, name) for name in ("hog", "second", "small"))
    assert fill(stage, hog)[0] == 89
    count, refusal = fill(stage, second)
    assert count == 9 and "other jobs hold 8.9" in refusal and "hog" not in refusal
    assert succeeded(put(stage, small, "key", 1000)) and not small.notices
    assert succeeded(put(stage, hog, 0, MIB // 10)), "an overwrite takes no room"
    for key in range(40):
        stage.call(hog, delete=pb.Key(key=b"%d" % key))
    assert fill(stage, second)[0] > 40


def test_the_total_is_kept_after_a_restart_and_small_keys_count():
    stage = Stage(Limits(total_bytes=100_000))
    count, _ = fill(stage, job(stage, "first"), size=0)
    stage.start_server()
    assert 300 < count < 400 and fill(stage, job(stage, "second"), size=0)[0] < 40


@pytest.mark.parametrize("ending", ["fails", "is aborted", "is lost"])
def test_the_keys_of_a_job_that_has_ended_make_room(ending):
    stage = Stage(Limits(total_bytes=10 * MIB))
    count, _ = fill(stage, hog := job(stage, "hog"))
    if ending == "fails":
        stage.leave(hog, "LimitError")
    else:
        stage.disconnect(hog)
    if ending == "is aborted":
        stage.core.abort("hog", "")
    stage.settle(10)
    assert stage.core.job("hog").outline().key_count == count
    # A job that is lost may be a healthy one in an outage.
    assert fill(stage, job(stage, "next"))[0] == (9 if ending == "is lost" else count)
    assert ending != "fails" or "LimitError" in stage.core.job("hog").generations()[0].cause.summary


def test_a_disk_that_something_else_has_filled_leaves_a_little_and_no_more():
    stage = Stage()
    put(stage, rank := job(stage, "job"), "before", MIB)
    for _ in range(2):
        stage.core.review_limits(disk_room=0)
        count, refusal = fill(stage, rank)
        assert count in (39, 40) and "free some space" in refusal
    stage.core.review_limits(disk_room=100 * MIB)
    assert succeeded(put(stage, rank, "after", 8 * MIB))


def appending(n):
    return {"append": pb.Pair(key=b"key", value=bytes(50))}


def setting(n):
    return {"set": pb.Pairs(keys=[b"%d" % n], values=[bytes(50)])}


def waiting(n):
    return {"get": pb.Keys(keys=[b"missing"])}


@pytest.mark.parametrize(
    ("limit", "value", "call", "named"),
    [
        ("total_bytes", 10_000, setting, "--max-total-bytes"),
        ("generation_bytes", 1000, setting, "--max-generation-bytes"),
        ("generation_keys", 20, setting, "--max-generation-keys"),
        ("value_bytes", 1000, appending, "1,000 bytes for one value"),
        ("pending_requests", 20, waiting, "--max-pending-requests"),
        ("unread_bytes", 200, setting, "--max-unread-bytes"),
    ],
)
def test_one_warning_comes_before_the_refusal(limit, value, call, named):
    stage = Stage(Limits(**{limit: value}))
    rank, counts = job(stage, "job"), stage.core.usage.warnings
    if limit == "unread_bytes":
        stage.slow.add(rank)
    calls = unwarned = 0
    while not stage.core.counts()[1].get(Error.LIMIT):
        last = stage.call(rank, **call(calls))
        calls, unwarned = calls + 1, unwarned + (not counts[limit])
        assert calls < 100
    assert 0.7 < unwarned / calls < 0.9 or limit == "unread_bytes"
    assert unwarned < calls - 1 and counts[limit] == sum(counts.values()) == 1
    stage.slow.clear()
    stage.settle()
    (notice,) = rank.notices
    assert "80%" in notice and named in notice and named in last.reply.error.message


def test_an_append_needs_room_for_the_copy_that_it_makes():
    stage = Stage(Limits(total_bytes=10 * MIB))
    put(stage, rank := job(stage, "job"), "key", 5 * MIB)
    assert not succeeded(stage.call(rank, **appending(0)))


def test_the_log_warns_of_the_limits_that_are_the_whole_servers():
    stage = Stage(Limits(jobs=2, world_size=1, total_bytes=10 * MIB))
    fill(stage, job(stage, "hog"))
    job(stage, "other")
    stage.core.review_limits(math.inf)
    stage.core.review_limits(10 * MIB)
    texts = [event.text for event in stage.core.ready(save=False).events]
    flags = ("--max-total-bytes", "--max-jobs", "--max-world-size", "--state")
    assert [flag in text for flag, text in zip(flags, texts, strict=True)] == [True] * 4
    assert "hog the most" in texts[0]
