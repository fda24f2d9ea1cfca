"""What heartbeats and watching cost a CPU-bound training step.

Step times vary by more than the 1% that is to be shown. So the goal is judged on the CPU time of
every thread that rdzv adds, as a share of the training's, which is what the steps would lose if
they shared one core with those threads. The step times are shown beside it.
"""

import json
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.report import Row
from tests.support import Processes, Server
from tests.support.processes import ROOT


def run(quick: bool) -> list[Row]:
    rounds, seconds = (1, 2) if quick else (3, 10)
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(folder)
        try:
            server = Server(processes, lease=15, grace=3)
            command = (sys.executable, "-m", "benchmarks.overhead")
            child = processes.start(*command, server.endpoint, rounds, seconds, cwd=ROOT)
            assert child.wait(600) == 0, child.err
            found = json.loads(child.out.splitlines()[-1])
        finally:
            for child in processes.children:
                child.kill()
    return [
        Row(
            "CPU of heartbeats and watching, over that of training",
            "%",
            found["share"],
            goal="under 1%",
            met=statistics.median(found["share"]) < 1,
            note="default lease, 16 process groups, a full flight recorder",
        ),
        Row("a CPU-bound DDP step", "s", found["rdzv"], "TCPStore", found["tcp"]),
    ]


def _cpu_by_thread():
    """In seconds, and without gloo's threads, whose work is the training's."""
    return {
        task.name: int((task / "schedstat").read_text().split()[0]) / 1e9
        for task in Path("/proc/self/task").iterdir()
        if "gloo" not in (task / "comm").read_text()
    }


def _train(store, seconds):
    """The time of each step, and the other threads' CPU as a percentage of this one's."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    groups = [dist.new_group() for _ in range(15)]
    for group in groups * 150:
        dist.barrier(group)
    layers = [torch.nn.Linear(256, 256) for _ in range(8)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch, progress = torch.randn(128, 256), getattr(store, "progress", lambda step: None)

    def steps(seconds):
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            progress(step=len(times))
            times.append(time.perf_counter() - start)
        return times

    steps(2)  # The groups' names are looked up once, at the start.
    before, times, after = _cpu_by_thread(), steps(seconds), _cpu_by_thread()
    used = {thread: cpu - before.get(thread, 0.0) for thread, cpu in after.items()}
    own = used.pop(str(threading.get_native_id()))
    dist.destroy_process_group()
    return times, 100 * sum(used.values()) / own


def _measure(endpoint, rounds, seconds):
    import torch.distributed as dist

    from rdzv_torch import RobustStore

    found = {"rdzv": [], "tcp": [], "share": []}
    for _ in range(rounds):
        times, _ = _train(dist.TCPStore("127.0.0.1", 0, 1, True), seconds)
        found["tcp"].append(statistics.mean(times))  # A median would hide rare pauses.
        with RobustStore(endpoint, "overhead", 0, 1) as store:
            times, share = _train(store, seconds)
        found["rdzv"].append(statistics.mean(times))
        found["share"].append(share)
    print(json.dumps(found))


if __name__ == "__main__":
    _measure(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
