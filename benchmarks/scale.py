"""Large jobs behind relays: the start, a restart, a hold, the loss of the server, and one death."""

import json
import os
import sys
import time

from benchmarks import curves
from benchmarks.crowd import TcpCrowd
from benchmarks.harness import (
    GRACE,
    LEASE,
    Crew,
    cpu_seconds,
    default_server,
    memory_mb,
    rig,
    tcpstore_server,
)
from benchmarks.nodes import RANKS, Nodes
from benchmarks.report import Row
from tests.failover.replicas import await_active
from tests.support import Server, until
from tests.support.etcd import Etcd

_HOLD = float(os.environ.get("RDZV_BENCH_HOLD", 300))
_BACK_WITHIN = 600
_COMPARED = 8192  # TCPStore takes a file a rank, so it runs up to this size.
_LARGEST = int(os.environ.get("RDZV_BENCH_RANKS", 98_304))  # Less, if its nodes fill the cores.


def tcpstore(size):
    with rig() as processes, Crew(TcpCrowd, 2) as crew:
        server, port = tcpstore_server(processes)
        before, started = cpu_seconds(server), time.monotonic()
        crew.join(port, size)
        return max(crew.meet()) - started, cpu_seconds(server) - before


def _start(crew, server, endpoint, run_id):
    """Its seconds, and the server's CPU."""
    before, started = cpu_seconds(server.child), time.monotonic()
    ends = crew.start(endpoint, "big", run_id)
    return max(met for _, met in ends) - started, cpu_seconds(server.child) - before


def _starts(size, sockets=False):
    with rig() as processes, Crew(Nodes, 2) as crew:
        server = default_server(processes)
        crew.boot(size, sockets)
        first = _start(crew, server, server.endpoint, "first")
        megabytes = memory_mb(server.child)
        crew.leave()
        return first, _start(crew, server, server.endpoint, "again"), megabytes


def _compared(size, repeats):
    runs = [(_starts(size), _starts(size, sockets=True), tcpstore(size)) for _ in range(repeats)]
    theirs, their_cpu = zip(*(run[2] for run in runs), strict=True)
    for which, how in enumerate(["", ", with the ranks' Unix sockets"]):
        for turn, (what, bound) in enumerate([("start", 1.5), ("start again", 1.0)]):
            ours, cpu = zip(*(run[which][turn] for run in runs), strict=True)
            row = Row(f"{_name(size)}: {what}{how}", "s", ours, "TCPStore", theirs)
            row.goal, row.met = f"within {bound} times", row.ratio <= bound
            row.note = f"{row.ratio:.2f} times; server CPU {min(cpu):.1f} s, {min(their_cpu):.1f} s"
            yield row


def _name(size):
    return f"{size:,} ranks on {size // RANKS:,} nodes"


def _outlast(crew, name, what, fault):
    """Until every rank is back, and then until any lease would have run out."""
    started = time.monotonic()
    fault()
    work, goal = f"{name}: all are back after {what}", "nobody expires"
    while not all(crew.all_back_since(started)):
        if time.monotonic() > started + _BACK_WITHIN:
            return Row(work, "s", [], goal=goal, met=False, note=f"not within {_BACK_WITHIN} s")
        time.sleep(1)
    back = max(crew.last_back()) - started
    crew.hold(LEASE + GRACE)
    expired = sum(crew.troubled())
    return Row(work, "s", [back], goal=goal, met=not expired, note=f"{expired} expired")


def _endure(size, seconds):
    name = _name(size)
    with rig() as processes, Crew(Nodes, 2) as crew:
        server = default_server(processes)
        crew.boot(size, False)
        took, cpu = _start(crew, server, server.endpoint, "first")
        before, started = cpu_seconds(server.child), time.monotonic()
        crew.hold(seconds)
        load = 100 * (cpu_seconds(server.child) - before) / (time.monotonic() - started)
        expired, peak = sum(crew.troubled()), memory_mb(server.child)
        goal, met = "under 60 s and 2 GB", took < 60 and peak < 2000
        note = f"server CPU {cpu:.1f} s, {peak:.0f} MB at most"
        yield Row(f"{name}: join, broadcast, barrier", "s", [took], goal=goal, met=met, note=note)
        goal, met = "under 70% of a core, nobody expires", load < 70 and not expired
        work = f"{name}: server CPU over a hold of {seconds:.0f} s"
        yield Row(work, "%", [load], goal=goal, met=met, note=f"{expired} expired")
        yield (row := _outlast(crew, name, "the server is killed and restarted", server.restart))
        if not row.met:
            return

        started = time.monotonic()
        crew.kill(size // 2)
        until(lambda: time.sleep(0.5) or None not in crew.told_of(size // 2))
        told = max(crew.told_of(size // 2)) - started
        goal, met = "within the grace and 5 s", told <= GRACE + 5
        yield Row(f"{name}: one death reaches all", "s", [told], goal=goal, met=met)


def _fail_over(size):
    with rig() as processes, Crew(Nodes, 2) as crew:
        options = {"state": Etcd(processes, 3).url(), "lease": LEASE, "grace": GRACE}
        await_active(active := Server(processes, **options))
        standby = Server(processes, **options)
        crew.boot(size, False)
        took, cpu = _start(crew, active, f"{active.endpoint},{standby.endpoint}", "first")
        yield Row(f"{_name(size)}: the start on etcd", "s", [took], note=f"server CPU {cpu:.1f} s")
        yield _outlast(crew, _name(size), "the active server on etcd is killed", active.kill)


def _curves(sizes):
    points = []
    for size in sizes:
        (seconds, cpu), _, megabytes = _starts(size)
        points.append({"ranks": size, "seconds": seconds, "cpu": cpu, "mb": megabytes})
        if size <= _COMPARED:
            points[-1]["tcpstore"] = tcpstore(size)[0]
        print(json.dumps(points[-1]), flush=True, file=sys.stderr)
    curves.draw(points)


def run(quick):
    rows = list(_compared(1024 if quick else _COMPARED, 1 if quick else 3))
    for size in [1024] if quick else [_COMPARED, _LARGEST]:
        rows += [*_endure(size, 5 if quick else _HOLD), *_fail_over(size)]
    _curves([512, 1024] if quick else [2048, 4096, 8192, 16_384, 32_768])
    return rows
