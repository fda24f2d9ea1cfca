"""Snapshots and starts with much in the state. Their times are in benchmarks/state.py."""

import asyncio
import itertools
import os
import re
import resource
from pathlib import Path

import pytest

import rdzv
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_server import memory
from rdzv_server.core import Core, Limits, Timing
from rdzv_server.core.state import snapshot
from rdzv_server.journal import sqlite
from tests.failover.replicas import await_active
from tests.server.test_engine_faults import serving
from tests.simulation.stage import Stage
from tests.support import program, until

MIB = 2**20


@pytest.fixture(params=["sqlite", pytest.param("etcd", marks=pytest.mark.slow)])
def state(request, tmp_path):
    etcd = request.param == "etcd" and request.getfixturevalue("etcd")
    return etcd.url() if etcd else str(tmp_path / "state")


def peak(server):
    status = Path(f"/proc/{server.child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def with_clients(state, clients):
    async def scenario():
        async with serving(state) as (engine, endpoint):
            await asyncio.to_thread(until, lambda: engine.active)
            return await asyncio.to_thread(clients, engine, endpoint)

    return asyncio.run(scenario())


def test_small_writers_go_on_during_a_snapshot_and_large_ones_keep_its_pace(state, background):
    def clients(engine, endpoint):
        def endless(commit, pieces, real=engine.journal.snapshot):
            """One that takes as long as the test likes, and then writes."""
            started.append(commit)
            rest = real(commit, pieces)
            waiting = itertools.takewhile(lambda _: not released, itertools.repeat(0))
            return itertools.chain(waiting, rest)

        started, released, engine.journal.snapshot = [], False, endless
        with rdzv.join(endpoint, "big", 0, 1) as big, rdzv.join(endpoint, "small", 0, 1) as small:
            big.set("a", bytes(5 * MIB))
            until(lambda: started)
            big.set("b", bytes(MIB))
            held = background(big.set, "c", bytes(MIB))
            assert [small.add("n", 1) for _ in range(50)][-1] == 50
            assert not held.done()
            released = True
            held.result(60)
            until(lambda: not engine.writer.snapshotting)

    with_clients(state, clients)


def test_a_commit_past_the_longest_row_is_no_damage(tmp_path, monkeypatch):
    def write(engine, endpoint):
        rank = rdzv.join(endpoint, "job", 0, 1, timeout=20)
        rank.set("key", bytes(MIB))
        rank.append("key", "more")
        assert engine.writer.rewrites == 1
        return rank

    def read(engine, endpoint):
        return [entry.size for entry in engine.core.job("job").keys(b"", 0).entries]

    monkeypatch.setattr(sqlite, "_LONGEST_ENTRY", MIB)
    rank = with_clients(str(tmp_path / "state"), write)
    rank._member.close(wait=False)
    assert with_clients(str(tmp_path / "state"), read) == [MIB + 4]


def test_no_piece_is_large_and_later_changes_stay_out(monkeypatch):
    monkeypatch.setattr(snapshot, "_BATCH", 4)
    monkeypatch.setattr(snapshot, "_PIECE_BYTES", 100)
    stage = Stage()
    ranks = stage.launch(50)
    values = {b"a": b"1", b"large": os.urandom(5000), b"even": bytes(200), b"b": b""}
    stage.call(ranks[0], set=pb.Pairs(keys=values, values=values.values()))
    stage.call(ranks[0], queue_push=pb.Pair(key=b"queue", value=b"item"))
    meet = pb.Meet(kind=pb.Meet.ALL_GATHER, name=b"all", value=b"x")
    for rank in ranks[:-1]:
        stage.call(rank, meet=meet)
    at_once, later = list(stage.core.snapshot()), stage.core.snapshot()
    stage.call(ranks[-1], meet=meet)
    stage.call(ranks[0], append=pb.Pair(key=b"large", value=b"more"))
    stage.call(ranks[0], queue_pop=pb.QueuePop(key=b"queue"))
    stage.leave(ranks[1], "ValueError")
    assert list(later) == at_once and max(map(len, at_once)) < 400

    core = Core(Timing(), Limits())
    core.replay(at_once, 1)
    generation = core._ctx.ledger.jobs["job"].generation
    assert list(generation.keys.values.items()) == list(values.items())
    assert [member.rank for member in generation.members] == list(range(50))
    assert list(core.snapshot()) == at_once


@pytest.mark.slow
@pytest.mark.long
def test_it_starts_within_the_memory_that_it_ran_in(start_server, state):
    server = start_server(state=state, lease=60)
    await_active(server)
    group = server.join(0, 1)
    for number in range(110):
        group.set(str(number % 60), os.urandom(MIB))
    ran = peak(server)
    server.restart()
    assert group.num_keys() == 60
    assert peak(server) <= 1.1 * ran


@pytest.mark.slow
@pytest.mark.long
def test_jobs_cannot_outgrow_a_cap_on_the_memory(start_server):
    server = start_server(prefix=[program("prlimit"), f"--data={320 * MIB}"], lease=60)
    assert "Jobs may store 64 MiB in all" in server.log
    groups = [server.join(0, 1, f"job{number}") for number in range(3)]
    for group in groups:
        with pytest.raises(rdzv.LimitError, match="--max-total-bytes"):
            for number in range(1000):
                group.set(f"key{number}", os.urandom(MIB // 2))
    counts = [group.num_keys() for group in groups]
    assert sum(counts) > 120
    for number in range(300):
        groups[0].set(f"key{number % counts[0]}", os.urandom(MIB // 2))
    assert "Error" not in server.log
    server.restart()
    assert [group.num_keys() for group in groups] == counts


@pytest.mark.parametrize(
    ("table", "files"),
    [
        ("0::/\n", {"memory.max": 2**30}),
        ("0::/a/b\n", {"a/memory.max": 2**30, "a/b/memory.max": "max"}),
        ("0::/a\n", {"a/memory.max": 2**31, "a/memory.high": 2**30}),
        ("4:memory:/docker/1\n1:cpu:/\n0::/\n", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_the_memory_is_that_of_the_tightest_cgroup(tmp_path, monkeypatch, table, files):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (resource.RLIM_INFINITY,) * 2)
    assert memory.available(tmp_path).source == "the machine"
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in {"proc/self/cgroup": table, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.available(tmp_path) == (2**30, "its cgroup")
