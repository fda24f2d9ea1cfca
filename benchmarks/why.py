"""How long `rdzv why` takes to answer, from the command's start to its exit.

The ranks are sessions in one process, each on its own connection, with made-up stacks of 22 or 23
frames. The peer is `rdzv status`, which reads the same job without asking any rank.
"""

import json
import subprocess
import sys
import tempfile
import time

from benchmarks.report import Row
from tests.cli import crowd
from tests.support import Processes, Server, until
from tests.support.processes import environment

_GOAL = 3.0


def _run(server: Server, *words: str) -> tuple[float, str]:
    command = [sys.executable, "-m", "rdzv_cli", *words, "--endpoint", server.endpoint]
    started = time.perf_counter()
    done = subprocess.run(command, env=environment(), check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stdout


def _measure(size: int, mute: tuple[int, ...], samples: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(folder)
        try:
            server = Server(processes, state="memory", lease=15, grace=3)
            crowd.start(processes, server.endpoint, "job", size, *mute)
            until(lambda: "has not entered" in _run(server, "why", "job")[1])
            ours = [_run(server, "why", "job")[0] for _ in range(samples)]
            theirs = [_run(server, "status", "job")[0] for _ in range(samples)]
            unanswered = json.loads(_run(server, "why", "job", "--json")[1])["unanswered"]
        finally:
            for child in processes.children:
                child.kill()
    work = f"`rdzv why`, {size:,} stuck ranks" + f", {len(mute)} never answering" * bool(mute)
    note = f"stacks from {size - len(unanswered):,} ranks"
    return Row(work, "s", ours, "`rdzv status`", theirs, "under 3 s", max(ours) < _GOAL, note)


def run(quick: bool) -> list[Row]:
    size, samples = (16, 1) if quick else (1000, 5)
    return [_measure(size, mute, samples) for mute in ((), (5,))]
