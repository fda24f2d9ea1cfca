"""Large jobs without relays: a connection a rank, with a presence and without, or agents."""

import os
import time

from benchmarks.crowd import Crowd
from benchmarks.harness import GRACE, LEASE, Crew, cpu_seconds, default_server, memory_mb, rig
from benchmarks.report import Row
from benchmarks.scale import tcpstore
from tests.support import until

_FIGURES = {
    "seconds": ("join, broadcast, barrier", "s"),
    "load": ("server CPU while they run", "%"),
    "peak": ("the server's memory at most", "MB"),
    "back": ("all are back after a restart", "s"),
    "told": ("one death reaches all", "s"),
}


def _one_size(size, ranks_each, endure, presence=None):
    with rig() as processes, Crew(Crowd, 2) as crew:
        server = default_server(processes)
        before, started = cpu_seconds(server.child), time.monotonic()
        point = {"members": size, "ranks": size * ranks_each}
        point["sealed"] = (
            max(crew.join(server.endpoint, "big", size, ranks_each, presence)) - started
        )
        point["seconds"] = max(crew.meet()) - started
        point["cpu"], point["mb"] = cpu_seconds(server.child) - before, memory_mb(server.child)
        if endure:
            point |= _endure(server, crew, size, endure)
        return point


def _endure(server, crew, size, seconds):
    before, started = cpu_seconds(server.child), time.monotonic()
    crew.hold(seconds)
    load = 100 * (cpu_seconds(server.child) - before) / (time.monotonic() - started)
    expired, peak = sum(crew.troubled()), memory_mb(server.child)
    files = len(os.listdir(f"/proc/{server.child.pid}/fd"))

    old, started = set().union(*crew.epochs()), time.monotonic()
    server.restart()
    until(lambda: time.sleep(0.2) or not set().union(*crew.epochs()) & {None, *old}, timeout=600)
    back = time.monotonic() - started
    crew.hold(LEASE + GRACE)
    expired_later = sum(crew.troubled())

    started = time.monotonic()
    crew.kill(size // 2)
    until(lambda: time.sleep(0.5) or None not in crew.told_of(size // 2))
    told = max(crew.told_of(size // 2)) - started
    return {
        "hold": seconds,
        "load": load,
        "expired": expired,
        "peak": peak,
        "files": files,
        "back": back,
        "expired_later": expired_later,
        "told": told,
    }


def _rows(name, ours, peer="", theirs=None):
    assert not any(point["expired"] or point["expired_later"] for point in (ours, theirs) if point)
    return [
        Row(f"{name}: {what}", unit, [ours[key]], peer, [theirs[key]] if theirs else ())
        for key, (what, unit) in _FIGURES.items()
    ]


def run(quick):
    size, nodes, hold = (256, 256, 5) if quick else (4096, 12_288, 30)
    ours, without = (_one_size(size, 1, hold, presence) for presence in (True, False))
    assert ours["files"] > 1.9 * size > without["files"], "raise the limit on open files"
    rows = _rows(f"{size:,} ranks", ours, "no presence", without)
    start = _one_size(2 * size, 1, 0)["seconds"], tcpstore(2 * size)[0]
    rows.append(Row(f"{2 * size:,} ranks: start", "s", start[:1], "TCPStore", start[1:]))
    return rows + _rows(f"{nodes:,} agents of 8 ranks", _one_size(nodes, 8, hold))
