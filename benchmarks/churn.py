"""Two hundred small jobs that start and end over and over, and a big job's start among them."""

import asyncio
import itertools
import os
import random
import statistics
import time

from benchmarks.crowd import Crowd
from benchmarks.harness import Crew, default_server, memory_mb, rig
from benchmarks.nodes import Nodes
from benchmarks.report import Row
from rdzv._config import settings
from rdzv._member import AsyncMember
from rdzv_proto.v1 import member_pb2 as pb

_JOBS, _RANKS = 200, 2
_VALUE = bytes(4096)


class SmallJobs(Crowd):
    def __init__(self, index, count):
        # It stands for 400 processes elsewhere. Left to compete with the big job's clients for a
        # core, it would time its own wait for one.
        os.nice(-10)
        super().__init__(index, count)

    def start(self, endpoint):
        self.runs, self.calls, self.joins = 0, [], []
        server = settings.server(endpoint)
        self.jobs = [
            asyncio.run_coroutine_threadsafe(self._rerun(server, f"small-{n}"), self.loop)
            for n in range(_JOBS)
        ]

    async def _rerun(self, server, job):
        await asyncio.sleep(random.uniform(0, 5))
        for run in itertools.count():
            life, crashes = random.uniform(3, 7), random.random() < 0.1
            ranks = (self._rank(server, job, rank, run, life, crashes) for rank in range(_RANKS))
            await asyncio.gather(*ranks)
            self.runs += 1

    async def _rank(self, server, job, rank, run, life, crashes):
        started = time.monotonic()
        member = AsyncMember(server, pb.Join(job=job, rank=rank, world_size=_RANKS))
        await member.join(120)
        self.joins.append(time.monotonic() - started)
        for step in range(3):
            started = time.monotonic()
            pairs = pb.Pairs(keys=[b"%d/%d/%d" % (run, step, rank)], values=[_VALUE])
            await member.call(pb.Request(set=pairs))
            self.calls.append(time.monotonic() - started)
            await asyncio.sleep(life / 3)
        await member.call(pb.Request(meet=pb.Meet(kind=pb.Meet.BARRIER, name=b"end")))
        await member.close(pb.Failure(summary="ValueError") if crashes and rank else None, 120)

    def take(self):
        """The runs so far, and the times of calls and joins since the last look."""
        for job in self.jobs:
            if job.done():
                job.result()
        calls, joins, self.calls, self.joins = self.calls, self.joins, [], []
        return self.runs, calls, joins


def _flat(what, samples, note):
    """The highest level of the last quarter, beside that of the second: the first warms up."""
    quarter = len(samples) // 4
    row = Row(what, "MB", [max(samples[-quarter:])], "its second quarter")
    row.theirs = [max(samples[quarter : 2 * quarter])]
    row.goal, row.met, row.note = "flat (within 10%)", row.ratio <= 1.1, note
    return row


def _start_nodes(endpoint, size):
    with Crew(Nodes, 2) as crew:
        crew.boot(size, False)
        crew.start(endpoint, "relayed", "")
        crew.leave()


def _start_ranks(endpoint, size):
    with Crew(Crowd, 2) as crew:
        crew.join(endpoint, "direct", size, 1)
        crew.meet()


def run(quick):
    seconds = 20 if quick else float(os.environ.get("RDZV_BENCH_CHURN", 600))
    big = 1024 if quick else 8192
    with rig() as processes, Crew(SmallJobs, 1) as small:
        server = default_server(processes)
        small.start(server.endpoint)
        memory, disk, until = [], [], time.monotonic() + seconds
        while time.monotonic() < until:
            time.sleep(1)
            memory.append(memory_mb(server.child, "VmRSS"))
            disk.append(sum(file.stat().st_size for file in server.state.iterdir()) / 1e6)
        ((runs, usual, _),) = small.take()
        beside = {}
        for how, start in [("with relays", _start_nodes), ("without", _start_ranks)]:
            start(server.endpoint, big)
            time.sleep(5)  # So that whatever the start held up is counted.
            ((_, beside["write", how], beside["join", how]),) = small.take()
    name, note = f"{_JOBS} small jobs rerun for {seconds:.0f} s", f"{runs:,} runs"
    return [
        _flat(f"{name}: server memory", memory, note),
        _flat(f"{name}: disk", disk, note),
        *(
            Row(
                f"their slowest {what} during the start of {big:,} ranks, {how}",
                "s",
                [max(times)],
                goal="under 1 s",
                met=max(times) < 1,
                note=f"median {statistics.median(times) * 1000:.0f} ms",
            )
            for (what, how), times in beside.items()
        ),
        Row("their writes otherwise", "s", usual),
    ]
