"""Clients that misbehave, a server under a memory cap, and a job that must not notice."""

import itertools
import os
import random
import resource
import time

import psutil
import pytest

from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, GenerationSummary
from tests.security import fuzz
from tests.security.raw import Raw

pytestmark = pytest.mark.slow

MIB = 2**20
CAP = 768 * MIB  # Each flood below asks for several times as much.
BIG = bytes(8 * MIB)


@pytest.fixture
def server(start_server):
    server = start_server(
        "--max-unread-bytes", "32MiB", "--max-generation-bytes", "64MiB", state="memory"
    )
    bystanders = server.world(2, "bystander")
    cap = psutil.Process(server.child.pid).memory_info().data + CAP
    resource.prlimit(server.child.pid, resource.RLIMIT_DATA, (cap, cap))
    yield server
    assert server.child.running
    assert "Traceback" not in server.log
    assert [group.add("n", 1) for group in bystanders] == [1, 2]
    assert server.status("bystander").generation.state == GenerationSummary.RUNNING
    assert "bystander, generation 1, is lost" not in server.log


@pytest.fixture
def raw(server):
    with Raw(server) as raw:
        raw.seal()
        yield raw


def put(raw, key, value):
    raw.call(set=pb.Pairs(keys=[key], values=[value]))


def refusals(raw, count):
    errors = list(itertools.islice(raw.outcomes(), count))
    assert len(errors) == count
    return [error.message for error in errors if error.code == Error.LIMIT]


@pytest.mark.long
def test_a_client_that_never_reads(server, raw):
    put(raw, b"k", BIG)
    # Past the limit it gets small errors, and once those have piled up too, it is cut off.
    for _ in range(2000):
        if raw.stream.done() or "job, generation 1, is lost" in server.log:
            break
        raw.call(1024, get=pb.Keys(keys=[b"k"]))
    server.child.expect("job, generation 1, is lost")


def test_one_write_that_wakes_a_thousand_large_reads(raw):
    raw.call(1000, get=pb.Keys(keys=[b"k", b"k"]))
    put(raw, b"k", BIG)
    refused = refusals(raw, 1001)
    assert len(refused) > 990
    assert "--max-unread-bytes" in refused[0]


@pytest.mark.long
def test_waits_for_gigabytes_of_keys(raw):
    keys = pb.Keys(keys=[bytes(limits.KEY_BYTES)] * 1024)
    for _ in range(200):
        raw.call(wait=keys)
    assert "is waiting for over 32 MiB of keys" in refusals(raw, 190)[-1]


@pytest.mark.parametrize("call", ["compare_set", "queue_pop", "broadcast"])
def test_a_client_that_reads_and_never_acknowledges(raw, call):
    outcomes = raw.outcomes()
    for round in range(200):
        if call == "compare_set":
            raw.call(compare_set=pb.CompareSet(key=b"k", expected=BIG * bool(round), desired=BIG))
        elif call == "broadcast":
            raw.call(meet=pb.Meet(kind=pb.Meet.BROADCAST, name=b"b", value=BIG))
        else:
            raw.call(queue_pop=pb.QueuePop(key=b"q", block=True))
            raw.call(queue_push=pb.Pair(key=b"q", value=BIG))
        if (error := next(outcomes)).code or (
            call == "queue_pop" and (error := next(outcomes)).code
        ):
            break
    assert error.code == Error.LIMIT
    assert "--max-unread-bytes" in error.message


@pytest.mark.parametrize("call", ["list_keys", "append", "check"])
def test_others_are_served_in_the_middle_of_a_costly_message(server, raw, call):
    if call == "list_keys":
        raw.call(set=pb.Pairs(keys=[b"%d" % n for n in range(50_000)], values=[b""] * 50_000))
        costly = [raw.request(list_keys=pb.Nothing()) for _ in range(200)]
    elif call == "append":
        put(raw, b"k", BIG)
        costly = [raw.request(append=pb.Pair(key=b"k", value=b"x")) for _ in range(1000)]
    else:
        put(raw, b"k", b"")
        costly = [raw.request(check=pb.Keys(keys=[b"k"] * 100_000)) for _ in range(50)]
    raw.until("replies")
    raw.send(requests=costly)
    # Its own replies come in parts only if the loop was free between them.
    assert len(raw.until("replies")) < len(costly)


def test_values_and_keys_that_are_hard_on_a_pattern(raw):
    put(raw, b"blank", b" " * len(BIG))
    raw.call(1024, add=pb.Add(key=b"blank", amount=1))
    codes = [error.code for error in itertools.islice(raw.outcomes(), 1025)]
    assert codes == [0] + [Error.INVALID] * 1024


@pytest.mark.parametrize("field", [b"\x1a\x00", b"\x10\x01"], ids=["requests", "acks"])
def test_a_message_of_millions_of_empty_fields(raw, field):
    raw.write(field * (limits.MESSAGE_BYTES // 2))
    assert raw.until("error").code == Error.PROTOCOL


def test_a_writer_that_outruns_the_disk(start_server, tmp_path):
    # A limit on the size of files makes the journal refuse every commit, as a full disk would.
    server = start_server()
    process = psutil.Process(server.child.pid)
    with Raw(server) as raw:
        raw.seal()
        before = process.memory_info().rss
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (MIB, resource.RLIM_INFINITY))
        sent = 0
        # Each write outwaits the server's next attempt to write its state anew.
        while sent < 40 and raw.write(_set(raw), timeout=6):
            sent += 1
        assert sent < 30
        assert process.memory_info().rss - before < 400 * MIB
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert not any(error.code for error in itertools.islice(raw.outcomes(), sent))


def _set(raw):
    request = raw.request(set=pb.Pairs(keys=[b"k"], values=[BIG]))
    return pb.ClientMessage(requests=[request]).SerializeToString()


def test_a_flood_that_outlasts_a_lease(server, raw, background):
    reading = background(
        lambda: sum(
            1 for _ in itertools.takewhile(lambda e: e.code != Error.INVALID, raw.outcomes())
        )
    )
    sent, end = 0, time.monotonic() + server.lease + server.grace + 1
    while time.monotonic() < end:
        sent += len(raw.call(1024, check=pb.Keys(keys=[b"k"] * 20)))
    raw.call()  # No call at all, as a mark for the end.
    assert reading.result() == sent


@pytest.mark.parametrize("seed", range(int(os.environ.get("RDZV_TEST_FUZZ_SEEDS", "3"))))
def test_fuzz(server, seed):
    chance, seen = random.Random(seed), set()
    for _ in range(60):
        seen |= fuzz.stream(server, chance)
    # It got past the door: there were results, refused calls and refused streams.
    assert seen >= {0, Error.INVALID, Error.PROTOCOL}


def test_many_ranks_that_read_one_large_value_at_once(server, swarm):
    size = 120  # A copy for each is over the cap.
    readers = swarm(server, "readers", size, ranks=range(1, size))
    writer = server.join(0, size, "readers")
    readers.await_seal()
    readers.block(range(1, size), "weights")
    server.await_blocked(*range(1, size), job="readers")
    writer.set("weights", BIG)
    readers.await_replies()
