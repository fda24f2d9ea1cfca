"""The pause that a member sees when the active server goes: default timing, three etcd nodes."""

import itertools
import random
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.report import Row
from tests.failover.replicas import await_active
from tests.support import Processes, Server, until
from tests.support.etcd import Etcd

_GOALS = {signal.SIGKILL: 5, signal.SIGSTOP: 5, signal.SIGTERM: 1}


def _pause(group, victim, number, dice):
    """The longest gap between two acknowledged overwrites, which is the slowest call to resume."""
    moments = []

    def write():
        while len(moments) < wanted:
            assert group.add("n", 1) > 0
            moments.append(time.monotonic())
            time.sleep(0.01)

    wanted = float("inf")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        time.sleep(dice.uniform(1, 2))  # At any point between renewals and between pings.
        victim.child.signal(number)
        wanted = len(moments) + 50
        writing.result()
    return max(b - a for a, b in itertools.pairwise(moments))


def run(quick: bool) -> list[Row]:
    rows, dice = [], random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(folder)
        try:
            state = Etcd(processes, 3).url()
            active = Server(processes, state=state, lease=15, grace=3)
            await_active(active)
            standby = Server(processes, state=state, lease=15, grace=3)
            groups = active.world(2, endpoint=f"{active.endpoint},{standby.endpoint}")
            for number, goal in _GOALS.items():
                pauses = []
                for _ in range(1 if quick else 7):
                    pauses.append(_pause(groups[0], active, number, dice))
                    until(lambda server=standby: "Active on state" in server.log)
                    active.restart()
                    active, standby = standby, active
                rows.append(
                    Row(
                        f"pause after {number.name} of the active server",
                        "s",
                        pauses,
                        peer="TCPStore has no failover",
                        goal=f"under {goal} s",
                        met=max(pauses) < goal,
                        note="the goal is judged by the longest",
                    )
                )
            for group in groups:
                group.close()
        finally:
            for child in processes.children:
                child.kill()
    return rows
