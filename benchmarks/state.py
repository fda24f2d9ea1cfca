"""What one job's large state costs the others and a restart, on both journals."""

import contextlib
import os
import secrets
import time

import rdzv
from benchmarks.harness import GRACE, LEASE, memory_mb, rig
from benchmarks.report import Row
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Process
from rdzv_server.core import Core, Limits, Link, Timing
from rdzv_server.journal import open_journal
from tests.failover.replicas import await_active
from tests.support import Server
from tests.support.etcd import Etcd

_GOAL = 0.25
_BYSTANDER = """
import sys, threading, time, grpc, rdzv
from rdzv_proto.v1.etcd_pb2 import Etcd
if sys.argv[1] == "etcd":
    put = grpc.insecure_channel(sys.argv[2]).unary_unary("/etcdserverpb.KV/Put")
    write = lambda: put(Etcd.Put(key=b"n", value=b"1").SerializeToString())
else:
    group = rdzv.join(sys.argv[2], "small", 0, 1, timeout=600)
    write = lambda: group.add("n", 1)
stop, slowest = threading.Thread(target=input), 0.0
stop.start()
print("joined", flush=True)
while stop.is_alive():
    started = time.perf_counter()
    write()
    slowest = max(slowest, time.perf_counter() - started)
    time.sleep(0.01)
print("slowest", slowest, flush=True)
"""


def _values(count, size):
    """They are written three and a half times, which brings on several snapshots."""

    def write(group):
        for number in range(count * 7 // 2):
            group.set(str(number % count), os.urandom(size))

    return write


def _small_keys(count):
    def write(group):
        for first in range(0, 3 * count, 1000):
            keys = [f"key/{(first + n) % count}" for n in range(1000)]
            group.multi_set(keys, [b"12345678"] * 1000)

    return write


def _store_crowd(state, size):
    """A generation of that size, all but one at a barrier, with no connections."""
    core, links = Core(Timing(), Limits()), [Link() for _ in range(size)]
    core.promote(0.0, time.time(), 1, "crowd")
    for rank, link in enumerate(links):
        process = Process(host=f"node-{rank // 8}", pid=1000 + rank % 8)
        join = pb.Join(job="crowd", rank=rank, world_size=size, process=process, lease_ttl=3600)
        hello = pb.Hello(member_id=secrets.token_bytes(16), join=join)
        core.receive(link, pb.ClientMessage(hello=hello).SerializeToString())
    arrival = pb.Request(id=1, meet=pb.Meet(kind=pb.Meet.BARRIER, name=b"all"))
    for message, senders in (
        (pb.ClientMessage(roll_answer=1), links),
        (pb.ClientMessage(requests=[arrival]), links[1:]),
    ):
        for link in senders:
            core.receive(link, message.SerializeToString())
    assert core.job("crowd").number
    with contextlib.closing(open_journal(str(state))) as journal:
        assert journal.acquire(60)
        ready = core.ready(save=True)
        journal.append(ready.commit, ready.entry)
        sum(journal.snapshot(ready.commit, core.snapshot()))


def _slowest(bystander):
    bystander.tell()
    slowest = float(bystander.expect(r"slowest (\S+)\n")[1])
    bystander.wait()
    return slowest


def _measure(journal, write, crowd):
    """The slowest writes, the peak memory before and after a kill, and the start.

    The first write is the other job's. On etcd the second is that of another client of etcd.
    """
    with rig() as processes:
        state, etcd = processes.folder / "state", None
        if journal == "etcd":  # Nobody compacts it in so short a run.
            etcd = Etcd(processes, flags=["--quota-backend-bytes", 8 * 2**30])
            state = etcd.url()
        if crowd:
            _store_crowd(state, crowd)
        server = Server(processes, state=state, lease=LEASE, grace=GRACE)
        await_active(server)
        bystanders = [processes.python(_BYSTANDER, "rdzv", server.endpoint)]
        bystanders += [processes.python(_BYSTANDER, "etcd", etcd.endpoints)] if etcd else []
        for bystander in bystanders:
            bystander.expect("joined")
        with rdzv.join(server.endpoint, "big", 0, 1, timeout=60) as group:
            write(group)
            slowest = list(map(_slowest, bystanders))
            ran, keys, started = memory_mb(server.child), group.num_keys(), time.perf_counter()
            server.restart()
            await_active(server)
            took = time.perf_counter() - started
            assert group.num_keys() == keys
            return slowest, ran, memory_mb(server.child), took


def _disk_mb(count):
    """The most that the database and its write-ahead log take, with that many values of 1 MB."""
    with rig() as processes:
        server, most = Server(processes, lease=LEASE, grace=GRACE), 0
        with rdzv.join(server.endpoint, "big", 0, 1, timeout=60) as group:
            for number in range(8 * count):
                group.set(str(number % count), os.urandom(10**6))
                most = max(most, sum(f.stat().st_size for f in server.state.glob("journal.db*")))
        return most / 1e6


def run(quick: bool) -> list[Row]:
    part, rows = 20 if quick else 1, []
    loads = {
        f"{200 // part} values of 1 MB": (_values(200 // part, 10**6), 0),
        f"{40 // part} values of 8 MB": (_values(40 // part, 8 * 10**6), 0),
        f"{10**6 // part:,} keys of 8 bytes": (_small_keys(10**6 // part), 0),
        f"{98_304 // part:,} members at a barrier": (_values(16, 10**6), 98_304 // part),
    }
    for name, load in loads.items():
        for journal in ("SQLite", "etcd"):
            slowest, ran, started, took = _measure(journal.lower(), *load)
            rows += [
                Row(
                    f"{name}, {journal}: another job's slowest write",
                    "s",
                    slowest[:1],
                    peer="a put on that etcd" if slowest[1:] else "TCPStore stores nothing",
                    theirs=slowest[1:],
                    goal=f"under {_GOAL} s",
                    met=slowest[0] < _GOAL,
                ),
                Row(
                    f"{name}, {journal}: memory to start",
                    "MB",
                    [started],
                    peer="it ran in",
                    theirs=[ran],
                    goal="no more than that",
                    met=started <= ran,
                    note=f"active {took:.1f} s after the kill",
                ),
            ]
    count = 60 // part
    return [*rows, Row(f"{count} values of 1 MB, SQLite: the most disk", "MB", [_disk_mb(count)])]
