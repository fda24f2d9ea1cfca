"""Where jobs spend their time at the start, beside TCPStore in the same processes and threads."""

import itertools
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.crowd import Crowd, TcpCrowd
from benchmarks.harness import (
    Crew,
    cpu_seconds,
    default_server,
    memory_mb,
    rig,
    tcpstore_client,
    tcpstore_server,
)
from benchmarks.report import Row

_GROUPS = 10
_WORK = {"gloo": "gloo's start-up traffic", "prefixed": "the same through `PrefixStore`"}


class Ranks:
    """A share of a world's ranks, a thread and a connection each."""

    def __init__(self, index, count):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        import torch.distributed

        import rdzv_torch

        self.dist, self.robust = torch.distributed, rdzv_torch.RobustStore
        self.index, self.count = index, count

    def connect(self, side, endpoint, port, size):
        def store(rank):
            ours = side == "rdzv"
            return self.robust(endpoint, f"w{size}", rank, size) if ours else tcpstore_client(port)

        self.size, self.ranks = size, range(self.index, size, self.count)
        self.pool = ThreadPoolExecutor(len(self.ranks))
        self.stores = list(self.pool.map(store, self.ranks))

    def close(self):
        """So that one side's idle threads are no burden to the other."""
        list(self.pool.map(lambda store: getattr(store, "close", int)(), self.stores))
        self.pool.shutdown()
        self.stores.clear()

    def race(self, work, prefix, start):
        """Returns when the last of its ranks was done."""
        go = threading.Event()

        def one(rank, store):
            go.wait()
            getattr(self, work)(store, prefix, rank)
            return time.monotonic()

        ends = self.pool.map(one, self.ranks, self.stores)
        time.sleep(max(0, start - time.monotonic()))
        go.set()
        return max(ends)

    def gloo(self, store, prefix, rank):
        value = bytes(154 + 8 * self.size)
        store.set(f"{prefix}/{rank}", value)
        for key in (f"{prefix}/{peer}" for peer in range(self.size)):
            store.wait([key])
            assert len(store.get(key)) == len(value)

    def prefixed(self, store, prefix, rank):
        """From C++, as gloo's own calls come. Each then takes the GIL, which these ranks share."""
        self.gloo(self.dist.PrefixStore("group", store), prefix, rank)

    def initialise(self, side, endpoint, port, prefix, start):
        """The real thing, connecting and joining included."""
        dist, rank, size = self.dist, self.index, self.count
        time.sleep(max(0, start - time.monotonic()))
        if side == "rdzv":
            store = self.robust(endpoint, "real", rank, size)
        else:
            store = dist.PrefixStore(prefix, tcpstore_client(port))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        for _ in range(_GROUPS):
            dist.new_group(list(range(size)))
        end = time.monotonic()
        dist.barrier()
        dist.destroy_process_group()
        if side == "rdzv":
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

    def row(self, work, factor=None):
        row = Row(work, "s", self.times["rdzv"], "TCPStore", self.times["tcp"])
        if factor:
            row.goal, row.met = f"{factor} times faster", row.ratio <= 1 / factor
            row.note = f"{1 / row.ratio:.1f} times faster"
        else:
            behind = statistics.median(row.ours) - statistics.median(row.theirs)
            row.goal, row.met, row.note = "within 50 ms", behind <= 0.05, f"{behind * 1e3:+.0f} ms"
        ours, theirs = (f"{statistics.median(cpu):.2f} s" for cpu in self.cpu.values())
        memory = memory_mb(self.servers["rdzv"])
        row.note += f"; server CPU {ours} against {theirs}; our server {memory:.0f} MB"
        return row


def run(quick):
    rows, repeats = [], 1 if quick else 3
    with rig() as processes:
        server = default_server(processes)
        tcp, port = tcpstore_server(processes)
        servers = {"rdzv": server.child, "tcp": tcp}
        with Crew(Ranks, 8) as crew:
            contest = _Contest(servers)
            for _, side in itertools.product(range(5 * repeats), servers):
                contest.time(side, crew.initialise, side, server.endpoint, port)
            rows.append(
                contest.row(f"`init_process_group` and {_GROUPS} `new_group`s, 8 processes")
            )
            for size in [128] if quick else [128, 256]:
                contests = {work: _Contest(servers) for work in _WORK}
                for side in servers:
                    crew.connect(side, server.endpoint, port, size)
                    for _, work in itertools.product(range(repeats), _WORK):
                        contests[work].time(side, crew.race, work)
                    crew.close()
                rows += [contests[work].row(f"{_WORK[work]}, {size} ranks", 2) for work in _WORK]
        size, contest = 256 if quick else 1024, _Contest(servers)
        with Crew(TcpCrowd, 2) as crew:
            crew.join(port, size)
            for _ in range(repeats):
                contest.time("tcp", crew.gather, lead=0)
        with Crew(Crowd, 2) as crew:
            crew.join(server.endpoint, "gather", size, 1)
            for _ in range(repeats):
                contest.time("rdzv", crew.gather, lead=0)
        return [*rows, contest.row(f"all-gather of 128 bytes, {size:,} ranks", 3)]
