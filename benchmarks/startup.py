"""Where jobs spend their time at the start, beside TCPStore in the same processes and threads."""

import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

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

_PROCESSES = 4
_GROUPS = 10
_WORK = {
    "gloo": "gloo's start-up traffic",
    "prefixed": "the same through `PrefixStore`",
    "gather": "all-gather of 128 bytes",
}


class Ranks:
    """A share of a world's ranks, a thread and a connection each."""

    def __init__(self, index, count):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        import torch.distributed

        import rdzv_torch

        self.dist, self.robust = torch.distributed, rdzv_torch.RobustStore
        self.index, self.count = index, count

    def connect(self, endpoint, port, size):
        self.size, self.ranks = size, range(self.index, size, self.count)
        self.pool = ThreadPoolExecutor(len(self.ranks))
        ours = self.pool.map(lambda rank: self.robust(endpoint, f"w{size}", rank, size), self.ranks)
        self.stores = {"rdzv": list(ours), "tcp": [tcpstore_client(port) for _ in self.ranks]}

    def close(self):
        list(self.pool.map(lambda store: store.close(), self.stores.pop("rdzv")))
        self.stores.clear()

    def race(self, work, side, prefix, start):
        """Returns when the last of its ranks was done."""
        go = threading.Event()

        def one(rank, store):
            go.wait()
            getattr(self, work)(side, store, prefix, rank)
            return time.monotonic()

        ends = self.pool.map(one, self.ranks, self.stores[side])
        time.sleep(max(0, start - time.monotonic()))
        go.set()
        return max(ends)

    def gloo(self, side, store, prefix, rank):
        value = bytes(154 + 8 * self.size)
        store.set(f"{prefix}/{rank}", value)
        for key in (f"{prefix}/{peer}" for peer in range(self.size)):
            store.wait([key])
            assert len(store.get(key)) == len(value)

    def prefixed(self, side, store, prefix, rank):
        """From C++, as gloo's own calls come. Each then takes the GIL, which these ranks share."""
        self.gloo(side, self.dist.PrefixStore("group", store), prefix, rank)

    def gather(self, side, store, prefix, rank):
        value = b"%128d" % rank
        if side == "rdzv":
            values = store._group.all_gather(prefix, value)
        else:
            store.set(f"{prefix}/{rank}", value)
            values = store.multi_get([f"{prefix}/{peer}" for peer in range(self.size)])
        assert len(values) == self.size and values[rank] == value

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


def _compare(servers, repeats, attempt):
    """Alternates the sides. Returns each side's times, and a note on the servers."""
    times, cpu = {side: [] for side in servers}, {side: [] for side in servers}
    for repeat in range(repeats):
        for side, child in servers.items():
            before, start = cpu_seconds(child), time.monotonic() + 0.25
            times[side].append(max(attempt(side, f"{time.time_ns()}-{repeat}-", start)) - start)
            cpu[side].append(cpu_seconds(child) - before)
    ours, theirs = (f"{statistics.median(cpu[side]):.2f} s" for side in servers)
    memory = f"{memory_mb(servers['rdzv']):.0f} MB"
    return times["rdzv"], times["tcp"], f"server CPU {ours} against {theirs}; ours {memory}"


def run(quick):
    rows = []
    races = [(work, size, 2) for size in (128, 256) for work in ("gloo", "prefixed")]
    races.append(("gather", 1024, 3))
    with rig() as processes:
        server = default_server(processes)
        tcp, port = tcpstore_server(processes)
        servers = {"rdzv": server.child, "tcp": tcp}
        with Crew(Ranks, _PROCESSES) as crew:
            for work, size, factor in races[:2] if quick else races:
                crew.connect(server.endpoint, port, size)
                ours, theirs, note = _compare(
                    servers, 2 if quick else 5, lambda *args, work=work: crew.race(work, *args)
                )
                crew.close()
                row = Row(f"{_WORK[work]}, {size:,} ranks", "s", ours, "TCPStore", theirs)
                row.goal, row.met = f"{factor} times faster", row.ratio <= 1 / factor
                row.note = f"{1 / row.ratio:.1f} times faster; {note}"
                rows.append(row)
        with Crew(Ranks, 8) as crew:
            ours, theirs, note = _compare(
                servers,
                3 if quick else 15,
                lambda side, *args: crew.initialise(side, server.endpoint, port, *args),
            )
        behind = statistics.median(ours) - statistics.median(theirs)
        work = f"`init_process_group` and {_GROUPS} `new_group`s, 8 processes"
        note = f"{behind * 1000:+.0f} ms; {note}"
        rows.append(Row(work, "s", ours, "TCPStore", theirs, "within 50 ms", behind <= 0.05, note))
    return rows
