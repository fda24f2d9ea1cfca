"""Real torchrun agents on the stock DDP script."""

import re
import sys
from pathlib import Path

from tests.support import until

SCRIPTS = Path(__file__).with_name("scripts")


def torchrun(processes, endpoint, nnodes, *flags, script="ddp.py", prefix=(), **env):
    return processes.start(
        *(*prefix, sys.executable, "-m", "torch.distributed.run", "--nnodes", nnodes),
        *("--rdzv-backend", "rdzv", "--rdzv-endpoint", endpoint, "--rdzv-id", "job"),
        *flags,
        SCRIPTS / script,
        **env,
    )


def starts(node):
    """What the node's worker said each time that it began to train."""
    lines = re.findall(r"^training: (.*restarts=\d+)\n", node.out, re.MULTILINE)
    return [{k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", line)} for line in lines]


def training(node, times):
    """Waits until the node has begun to train that often, and returns what it said then."""

    def begun():
        running = node.running
        assert len(starts(node)) >= times or running, f"torchrun exited:\n{node.err}"
        return len(starts(node)) >= times

    until(begun, f"start {times} of process {node.pid}")
    return starts(node)[times - 1]
