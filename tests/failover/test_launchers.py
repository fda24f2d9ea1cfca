"""torchrun and the agent take a list of servers too."""

import sys

import pytest

from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.failover.replicas import await_active

pytestmark = pytest.mark.slow

_TRAINER = """
import os, time
import torch.distributed as dist

dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
print("before", store.add("n", 1))
while not os.path.exists("go"):
    time.sleep(0.05)
dist.barrier(dist.new_group())
print("after", store.add("n", 1))
"""


def fail_over_under(trainer, replicas, tmp_path):
    trainer.expect("before 1")
    replicas.first.child.freeze()
    (tmp_path / "go").touch()
    trainer.expect("after 2")
    assert trainer.wait() == 0
    assert trainer.out.count("before") == 1
    await_active(replicas.second)
    summary = replicas.second.status().generation
    assert summary.number == 1 and summary.state != GenerationSummary.FAILED


@pytest.mark.long
def test_torchrun(processes, replicas, tmp_path):
    (tmp_path / "train.py").write_text(_TRAINER)
    trainer = processes.start(
        *(
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes",
            1,
            "--local-addr",
            "127.0.0.1",
        ),
        *("--rdzv-backend", "rdzv", "--rdzv-endpoint", replicas.endpoint, "--rdzv-id", "job"),
        "train.py",
    )
    fail_over_under(trainer, replicas, tmp_path)


@pytest.mark.long
def test_the_agent(processes, replicas, tmp_path):
    agent = processes.start(
        *("rdzv", "agent", "--endpoint", replicas.endpoint, "--job", "job"),
        *("--node-rank", 0, "--nnodes", 1, "--port", 0),
    )
    trainer = processes.python(
        _TRAINER,
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=agent.expect(r"listening on 127.0.0.1:(\d+)")[1],
        TORCHELASTIC_USE_AGENT_STORE=True,
        RANK=0,
        WORLD_SIZE=1,
    )
    fail_over_under(trainer, replicas, tmp_path)
