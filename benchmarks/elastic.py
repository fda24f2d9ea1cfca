"""The torchrun backend beside stock c10d: forming, recovering from a kill, and `import torch`."""

import contextlib
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.report import Row
from tests.support import Processes, Server, free_port, until
from tests.support.processes import environment

RECOVERY_LIMIT = 60  # A run that takes longer counts as one that did not recover.
TUNED = "last_call_timeout=1,keep_alive_interval=1"

WORKER = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
weight, first = torch.ones(4, requires_grad=True), True
while True:
    gradient, = torch.autograd.grad(weight.square().sum(), weight)
    dist.all_reduce(gradient)
    weight.data -= 0.01 * gradient
    if first:
        print(f"training {dist.get_rank()} of {dist.get_world_size()} at {time.monotonic()};")
    first = False
    time.sleep(0.05)
"""

# The difference between two whole imports would drown in their noise.
HOOK = """
import importlib.metadata, time, torch
entry, = importlib.metadata.entry_points(group="torch.backends", name="rdzv")
started = time.perf_counter()
entry.load()()
print(time.perf_counter() - started)
"""


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(folder)
        try:
            server = Server(processes, lease=15, grace=3)  # The defaults.
            return [
                *(
                    forming(server, size, 1 if quick else 5)
                    for size in ([4] if quick else [16, 64])
                ),
                recovery(server, Path(folder), *((1, 1) if quick else (20, 4))),
                importing(processes, 1 if quick else 3),
            ]
        finally:
            for child in processes.children:
                child.kill()


def forming(server, size, runs):
    """Each node is a thread with a handler of its own."""
    from torch.distributed.elastic.rendezvous import RendezvousParameters
    from torch.distributed.elastic.rendezvous.registry import get_rendezvous_handler

    def handler(backend, endpoint, job, **conf):
        parameters = RendezvousParameters(backend, endpoint, job, size, size, "127.0.0.1", **conf)
        return get_rendezvous_handler(parameters)

    def ours(job):
        handlers = [handler("rdzv", server.endpoint, job) for _ in range(size)]
        return _after_last_arrival(handlers, lambda n: server.await_joiners(n, f"{job}/nodes"))

    def theirs(job):
        endpoint = f"127.0.0.1:{free_port()}"
        handlers = [handler("c10d", endpoint, job, is_host=n == 0) for n in range(size)]
        holder = handlers[-1]._state_holder

        def joined(count):
            holder.sync()
            return len(holder.state.participants) == count

        return _after_last_arrival(handlers, lambda n: until(lambda: joined(n), "c10d's nodes"))

    row = Row(f"last arrival to every handler's return, {size} nodes", "s", [], "c10d", [])
    for number in range(runs):
        row.ours.append(ours(f"form-{size}-{number}"))
        row.theirs.append(theirs(f"form-{size}-{number}"))
    row.goal, row.met = "10 times faster", row.ratio <= 0.1
    row.note = f"{1 / row.ratio:.0f} times; nodes are threads that share one GIL"
    return row


def _after_last_arrival(handlers, await_joined):
    def returned(handler):
        assert handler.next_rendezvous().world_size == len(handlers)
        return time.perf_counter()

    with ThreadPoolExecutor(len(handlers)) as pool:
        joins = []
        for handler in handlers[:-1]:  # In turn: all at once, c10d's writes keep colliding.
            joins.append(pool.submit(returned, handler))
            await_joined(len(joins))
        time.sleep(random.uniform(0.1, 1.1))  # Any moment of c10d's one-second poll.
        arrived = time.perf_counter()
        last = max(returned(handlers[-1]), *(join.result() for join in joins))
    for handler in reversed(handlers):
        handler.shutdown()
    return last - arrived


def recovery(server, folder, our_runs, their_runs):
    """Three nodes of --nnodes 2:3, from one's SIGKILL until both others have made a step.

    Agents are forked with torch loaded, which is before the clock starts. Workers start as usual.
    """
    multiprocessing.set_forkserver_preload(["torch.distributed.run"])
    (folder / "worker.py").write_text(WORKER)
    ours, theirs = [], []
    for number in range(our_runs):
        flags = ["--rdzv-backend", "rdzv", "--rdzv-endpoint", server.endpoint]
        ours.append(_recover(folder, f"rdzv-{number}", [flags] * 3, {}, number % 3))
    for number in range(their_runs):
        flags = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
        flags += ["--local-addr", "127.0.0.1", "--rdzv-conf"]
        nodes = [[*flags, f"{TUNED},is_host={node == 0}"] for node in range(3)]
        tuned = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        # Never its store's host, whose death ends the job.
        theirs.append(_recover(folder, f"c10d-{number}", nodes, tuned, 1 + number % 2))
    ours, theirs = ([each for each in times if each is not None] for times in (ours, theirs))
    sooner = bool(ours and theirs) and statistics.median(ours) < statistics.median(theirs)
    return Row(
        "a node's SIGKILL to training again, 2:3 nodes",
        "s",
        ours,
        "c10d, tuned",
        theirs,
        goal="every run recovers, and sooner",
        met=len(ours) == our_runs and sooner,
        note=f"recovered: {len(ours)} of {our_runs}, c10d {len(theirs)} of {their_runs}",
    )


def _recover(folder, job, flags_by_node, env, victim):
    logs = [folder / f"{job}-{node}.log" for node in range(3)]
    common = ["--nnodes", "2:3", "--max-restarts", "3", "--rdzv-id", job, str(folder / "worker.py")]
    agents = []

    def began(world_size, some_logs):
        lines = (
            re.search(rf"training \d+ of {world_size} at (\S+);", log.read_text())
            for log in some_logs
        )
        times = [float(line[1]) for line in lines if line]
        return max(times) if len(times) == len(some_logs) else None

    try:
        for flags, log in zip(flags_by_node, logs, strict=True):
            log.touch()
            arguments = ([*flags, *common], environment(**env), log)
            agents.append(
                multiprocessing.get_context("forkserver").Process(target=_agent, args=arguments)
            )
            agents[-1].start()
        until(lambda: began(3, logs), f"{job} to train")
        time.sleep(random.random())  # Any moment between two heartbeats of c10d.
        killed = _kill(agents[victim])
        survivors = logs[:victim] + logs[victim + 1 :]
        try:
            return until(lambda: began(2, survivors), timeout=RECOVERY_LIMIT) - killed
        except AssertionError:
            print(f"{job} did not recover:\n{survivors[0].read_text()[-2000:]}", file=sys.stderr)
            return None
    finally:
        for agent in agents:
            _kill(agent)


def _agent(arguments, env, log):
    from torch.distributed.run import main

    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    main(arguments)


def _kill(agent):
    """With its workers. Returns the moment."""
    family = []
    if agent.is_alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(agent.pid)
            family = [process, *process.children(recursive=True)]
    moment = time.monotonic()
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    agent.join()
    return moment


def importing(processes, runs):
    env = {"TORCH_DEVICE_BACKEND_AUTOLOAD": 0, "RDZV_URL": "rdzv://127.0.0.1/job"}
    times = [float(processes.run(sys.executable, "-c", HOOK, **env).out) for _ in range(runs)]
    met = statistics.median(times) < 0.010
    return Row("added to `import torch`", "s", times, goal="under 10 ms", met=met)
