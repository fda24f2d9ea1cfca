"""A real server on a small disk, which its own jobs or other programs fill."""

import itertools
import os

import pytest

import rdzv
from rdzv_proto.v1 import admin_pb2
from tests.journal.mounts import SmallDisk
from tests.journal.test_folder import refusal
from tests.monitoring.fetching import scrape
from tests.support import until

pytestmark = pytest.mark.slow

MIB = 2**20


@pytest.fixture
def disk(processes):
    return SmallDisk(processes, "64m")


@pytest.fixture
def server(start_server, disk):
    server = start_server(state=disk.inside / "state", prefix=disk.prefix, lease=15)
    yield server
    assert "Traceback" not in server.log


def abort(server, job):
    with server.admin() as admin:
        admin.Abort(admin_pb2.AbortRequest(job=job), timeout=60)


def store_until_refused(group):
    with pytest.raises(rdzv.LimitError, match=r"disk has room for .* free some space"):
        for count in itertools.count():
            group.set(f"key{count}", os.urandom(MIB // 2))
    return count


@pytest.mark.parametrize("ending", ["leaves", "is aborted"])
def test_a_job_that_would_fill_it_is_refused_and_its_room_comes_back(server, ending):
    small, hog = server.join(0, 1, "small"), server.join(0, 1, "hog")
    count = store_until_refused(hog)
    assert count > 10 and "hog, generation 1, has used over 80%" in server.log
    small.set("key", bytes(100_000))
    if ending == "is aborted":
        abort(server, "hog")
    else:
        for number in range(160):  # More than the disk holds.
            hog.set(f"key{number % count}", bytes(MIB // 2))
        server.restart()
        assert hog.num_keys() == count
    hog.close()
    assert store_until_refused(server.join(0, 1, "next")) >= count - 1
    assert not any("cannot write" in child.err for child in server.processes.children)


def test_a_commit_that_is_larger_than_the_disk(server, background):
    ranks = server.world(12)
    ranks[0].set("key", bytes(7 * MIB))
    server.child.freeze()
    writes = [background(rank.set, "key", bytes(7 * MIB)) for rank in ranks]
    server.child.thaw()
    for write in writes:
        write.result()
    server.restart()
    assert ranks[0].get("key") == bytes(7 * MIB)


def test_when_another_program_fills_it_small_jobs_go_on_and_the_server_restarts(server, disk):
    group = server.join(0, 1, "small")
    for number in range(20):
        disk.fill()
        group.set(f"key{number}", bytes(10_000))
    until(lambda: scrape(server)("rdzv_limit_used_ratio", limit="disk") > 0.8)
    disk.fill()
    server.restart()
    assert group.num_keys() == 20 and server.join(0, 1, "new").add("n", 1) == 1


@pytest.fixture
def stuck(server, disk, background):
    """A write for which neither the log nor a new copy of the state has room."""
    hog = server.join(0, 1, "hog")
    hog.set("key", bytes(8 * MIB))
    for _ in range(10):  # A snapshot that was under way may give room back after the filling.
        disk.fill()
        held_up = background(hog.set, "key", b"x" * 8 * MIB)
        until(lambda: held_up.done() or "Writes wait" in server.log)  # noqa: B023
        if not held_up.done():
            return hog, held_up
        held_up.result()
    pytest.fail("no write was held up")


def test_past_the_reserve_writes_wait_and_nothing_is_lost(server, disk, stuck):
    hog, held_up = stuck
    with pytest.raises(rdzv.UnavailableError, match="the disk is full"):
        hog.add("n", 1, timeout=2)
    assert not held_up.done()
    disk.free()
    held_up.result(60)
    server.restart()
    assert hog.get("key") == b"x" * 8 * MIB


def test_the_end_of_the_job_that_holds_the_room_is_enough(server, stuck, background):
    hog, _ = stuck
    aborting = background(abort, server, "hog")
    server.child.expect("rdzv abort`.$")
    hog._member.close(wait=False)
    server.child.expect("takes writes again")
    aborting.exception()
    assert server.join(0, 1, "next").add("n", 1) == 1


def test_a_full_disk_at_the_first_start(processes, disk):
    disk.fill()
    assert "No space left" in refusal(processes, disk.inside / "state", disk.prefix)
