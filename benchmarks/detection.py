"""How soon a death is named, and how soon the server is ready, at the default settings."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import rdzv
from benchmarks.harness import GRACE, LEASE, default_server, rig, timed
from benchmarks.report import Row
from tests.support.relay import Relay

_VICTIM = """
import rdzv, sys
group = rdzv.join(sys.argv[1], sys.argv[2], 1, 2)
print("sealed")
input()
"""


def _until_named(server, victim, job, fault):
    with server.join(0, 2, job) as survivor:
        victim.expect("sealed")
        time.sleep(random.uniform(0, LEASE / 3))  # Anywhere between two heartbeats.
        started = time.monotonic()
        victim.signal(fault)
        try:
            survivor.get("never")
        except rdzv.PeerFailedError as error:
            assert error.pid == victim.pid
            return time.monotonic() - started


def run(quick):
    count, rows = 2 if quick else 10, []
    with rig() as processes:
        server = default_server(processes)
        starts = []
        for _ in range(count):
            server.kill()
            starts.append(timed(server.start))
        rows.append(Row("the server is ready", "s", starts, goal="under 1 s", met=max(starts) < 1))
        relay = Relay(processes).name
        for what, fault, bound, through in [
            ("killed", signal.SIGKILL, 0.2, relay),
            ("killed", signal.SIGKILL, GRACE + 0.5, "off"),
            ("frozen", signal.SIGSTOP, LEASE + GRACE + 1, relay),
            ("frozen", signal.SIGSTOP, LEASE + GRACE + 1, "off"),
        ]:
            jobs = [f"{what}-{through}-{n}" for n in range(count)]
            victims = [
                processes.python(_VICTIM, server.endpoint, job, RDZV_RELAY=through) for job in jobs
            ]
            for job in jobs:
                server.await_joiners(1, job)
            with ThreadPoolExecutor(count) as pool:
                times = list(
                    pool.map(_until_named, [server] * count, victims, jobs, [fault] * count)
                )
            work = f"a {what} rank is named to its waiting peer"
            work += ", without a relay" * (through == "off")
            peer = "TCPStore: never; the wait times out"
            rows.append(
                Row(work, "s", times, peer, goal=f"within {bound} s", met=max(times) <= bound)
            )
    return rows
