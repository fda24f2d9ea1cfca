"""Where jobs spend their time at the start, beside TCPStore in the same processes."""

import itertools
import os
import socket
import statistics
import struct
import time

from benchmarks.crowd import Crowd, TcpCrowd
from benchmarks.harness import (
    Crew,
    cpu_seconds,
    default_server,
    rig,
    tcpstore_client,
    tcpstore_server,
)
from benchmarks.report import Row
from tests.support.relay import Relay

_GROUPS, _NODE = 10, 8
_PRELOAD = ("torch.distributed", "rdzv_torch._store", __name__)


def _address(size):
    """As gloo publishes it: a host's name, a socket's address, and a number for each rank."""
    address = struct.pack("=HH4s128x", socket.AF_INET, 1, socket.inet_aton("127.0.0.1"))
    return struct.pack("=Q2sQ", 2, b"vm", len(address)) + address + bytes(8 * size)


class Ranks:
    """One rank, in a process of its own."""

    def __init__(self, index, count):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        import torch.distributed

        import rdzv_torch

        self.dist, self.robust = torch.distributed, rdzv_torch.RobustStore
        self.index, self.count = index, count

    def use(self, relays):
        os.environ["RDZV_RELAY"] = relays[self.index // _NODE] if relays else "off"

    def connect(self, side, endpoint, port):
        if side == "tcp":
            self.store = tcpstore_client(port)
        else:
            self.store = self.robust(endpoint, f"w{self.count}", self.index, self.count)

    def close(self):
        """So that one side's idle threads are no burden to the other."""
        getattr(self.store, "close", int)()
        del self.store

    def gloo(self, prefix, start):
        """Its calls come from C++, as gloo's own do. Returns when it was done."""
        store, value = self.dist.PrefixStore(prefix, self.store), _address(self.count)
        time.sleep(max(0, start - time.monotonic()))
        store.set(str(self.index), value)
        for key in map(str, range(self.count)):
            store.wait([key])
            assert len(store.get(key)) == len(value)
        return time.monotonic()

    def initialise(self, side, endpoint, port, prefix, start):
        """The real thing, connecting and joining included."""
        dist, rank, size = self.dist, self.index, self.count
        time.sleep(max(0, start - time.monotonic()))
        if side != "tcp":
            store = self.robust(endpoint, "real", rank, size)
        else:
            store = dist.PrefixStore(prefix, tcpstore_client(port))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        for _ in range(_GROUPS):
            dist.new_group(list(range(size)))
        end = time.monotonic()
        dist.barrier()
        dist.destroy_process_group()
        if side != "tcp":
            store.close()
        return end


class _Contest:
    """Both sides' times for one piece of work, and what it cost their servers."""

    def __init__(self, servers):
        self.servers = servers
        self.times = {side: [] for side in servers}
        self.cpu = {side: [] for side in servers}

    def time(self, side, attempt, *args, lead=0.25):
        """`attempt(*args, prefix, start)` returns when each process was done."""
        before, start = cpu_seconds(self.servers[side]), time.monotonic() + lead
        self.times[side].append(max(attempt(*args, f"{time.time_ns()}-", start)) - start)
        self.cpu[side].append(cpu_seconds(self.servers[side]) - before)

    def row(self, side, work, factor=None):
        work += ", without relays" * (side == "direct")
        row = Row(work, "s", self.times[side], "TCPStore", self.times["tcp"])
        if factor:
            least = min(row.theirs) / max(row.ours)
            row.goal, row.met = f"{factor} times faster, in every run", least >= factor
            row.note = f"{1 / row.ratio:.1f} times faster, and at least {least:.1f}"
        else:
            behind = statistics.median(row.ours) - statistics.median(row.theirs)
            row.goal, row.met, row.note = "within 50 ms", behind <= 0.05, f"{behind * 1e3:+.0f} ms"
        if side == "direct" and "relayed" in self.servers:
            row.goal, row.met = "", None
        ours, theirs = (f"{statistics.median(self.cpu[each]):.2f} s" for each in (side, "tcp"))
        row.note += f"; server CPU {ours} against {theirs}"
        return row

    def rows(self, work, factor=None):
        return [self.row(side, work, factor) for side in self.servers if side != "tcp"]


def run(quick):
    rows, repeats = [], 1 if quick else 5
    with rig() as processes:
        server = default_server(processes)
        tcp, port = tcpstore_server(processes)
        servers = {"relayed": server.child, "direct": server.child, "tcp": tcp}
        sizes = [64] if quick else [128, 256]
        relays = [Relay(processes).name for _ in range(sizes[-1] // _NODE)]
        with Crew(Ranks, _NODE, _PRELOAD) as crew:
            contest = _Contest(servers)
            for _, side in itertools.product(range(3 * repeats), servers):
                crew.use(relays * (side == "relayed"))
                contest.time(side, crew.initialise, side, server.endpoint, port)
            rows += contest.rows(f"`init_process_group` and {_GROUPS} `new_group`s, 8 processes")
        for size in sizes:
            contest = _Contest(servers)
            with Crew(Ranks, size, _PRELOAD) as crew:
                for side in servers:
                    crew.use(relays * (side == "relayed"))
                    crew.connect(side, server.endpoint, port)
                    # A forked process first copies the pages that it uses.
                    crew.gloo(f"warm-up-{size}", 0)
                    for _ in range(repeats):
                        contest.time(side, crew.gloo, lead=0.5)
                    crew.close()
            rows += contest.rows(f"gloo's start-up traffic, {size} ranks", 3)
        size, contest = 256 if quick else 1024, _Contest({"direct": server.child, "tcp": tcp})
        with Crew(TcpCrowd, 2) as crew:
            crew.join(port, size)
            for _ in range(repeats):
                contest.time("tcp", crew.gather, lead=0)
        with Crew(Crowd, 2) as crew:
            crew.join(server.endpoint, "gather", size, 1)
            for _ in range(repeats):
                contest.time("direct", crew.gather, lead=0)
        return rows + contest.rows(f"all-gather of 128 bytes, {size:,} ranks", 3)
