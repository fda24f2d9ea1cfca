"""The sidecar's memory, and gloo's start-up traffic through it, from torch's own client."""

import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import (
    default_server,
    memory_mb,
    rig,
    tcpstore_client,
    tcpstore_server,
    timed,
)
from benchmarks.report import Row
from tests.agent.agents import Agent

_LOCAL_RANKS = 8
_GOAL_MB = 80


def _start_up(ports, run):
    """Seconds for one gloo group's store calls. Each run connects anew, and so is a generation."""
    size = len(ports)
    together = threading.Barrier(size)

    def rank(number):
        store = tcpstore_client(ports[number])
        store.add("init/", 1)

        def exchange():
            store.set(f"{run}//cpu//0/{number}", bytes(154 + 8 * size))
            for peer in range(size):
                store.wait([f"{run}//cpu//0/{peer}"])
                store.get(f"{run}//cpu//0/{peer}")

        together.wait()
        return timed(exchange)

    with ThreadPoolExecutor(size) as pool:
        return max(pool.map(rank, range(size)))


def _flood(port, writes):
    """`set` has no reply, so only the agent's own limits hold this back."""
    store = tcpstore_client(port)
    for number in range(writes):
        store.set(f"flood/{number % 100}", bytes(4096))
    store.num_keys()


def run(quick):
    nodes, runs, writes = (2, 3, 2_000) if quick else (8, 20, 50_000)
    with rig() as processes:
        server = default_server(processes)
        peer, port = tcpstore_server(processes)
        agents = [Agent(processes, server.endpoint, node, nodes) for node in range(nodes)]
        ports = [agent.port for agent in agents for _ in range(_LOCAL_RANKS)]
        ours, theirs = [], []
        for number in range(runs):
            ours.append(_start_up(ports, number))
            theirs.append(_start_up([port] * len(ports), number))
        assert server.status().generation.number == runs
        flooded = Agent(processes, server.endpoint, job="flood")
        _flood(flooded.port, writes)
        peaks = [memory_mb(agent.child) for agent in agents]
        flood_peak, peer_peak = memory_mb(flooded.child), memory_mb(peer)

    def memory(work, samples, *peer):
        met = max(samples) < _GOAL_MB
        return Row(f"agent's peak memory, {work}", "MB", samples, *peer, goal=goal, met=met)

    goal, host = f"under {_GOAL_MB} MB", "a process that hosts a TCPStore"
    start_up = f"gloo's start-up calls through {nodes} agents of {_LOCAL_RANKS} ranks"
    return [
        memory(f"{_LOCAL_RANKS} ranks and {runs} generations", peaks, host, [peer_peak]),
        memory(f"{writes:,} sets of 4 KiB without a pause", [flood_peak]),
        Row(start_up, "s", ours, "TCPStore", theirs, note="ranks are threads of one process"),
    ]
