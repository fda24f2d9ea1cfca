"""A stock gloo job behind agents, with a stand-in for the kubelet."""

import sys

import pytest

from tests.agent.agents import Agent
from tests.support import until
from tests.support.processes import torch_version

pytestmark = pytest.mark.slow

# After its all-reduce it waits as an NCCL rank would: without noticing that a peer has died.
STOCK = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total, group=dist.new_group())
print("sum", total.item(), "and grpc" if "grpc" in sys.modules else "alone")
input()
dist.destroy_process_group()
"""


@pytest.mark.long
def test_a_restarted_trainer_draws_the_others_into_a_new_generation(processes, start_server):
    server = start_server(lease=15, grace=3)
    agents = [Agent(processes, server.endpoint, n, 2, "--rejoin-grace", "1") for n in range(2)]

    def start(rank):
        return processes.python(STOCK, RANK=rank, WORLD_SIZE=3, **agents[rank // 2].variables)

    trainers = [start(rank) for rank in range(3)]
    for trainer in trainers:
        trainer.expect("sum 6 alone")

    trainers[2].kill()
    trainers[2] = start(2)
    until(lambda: not agents[0].healthy, "node 0's probe to fail")
    assert agents[1].healthy
    for trainer in trainers[:2]:
        trainer.kill()
    trainers[:2] = [start(0), start(1)]

    for trainer in trainers:
        trainer.expect("sum 6 alone")
        trainer.tell()
    assert [trainer.wait() for trainer in trainers] == [0, 0, 0]
    assert server.status().generation.number == 2
    assert all(agent.healthy for agent in agents)


@pytest.mark.skipif(torch_version() < (2, 7), reason="node 0's torchrun insists on the port")
@pytest.mark.long
def test_torchrun_starts_a_nodes_ranks_behind_its_agent(processes, server, tmp_path):
    (script := tmp_path / "train.py").write_text(STOCK.replace("input()", ""))
    nodes = []
    for number, ranks in enumerate((2, 1)):
        agent = Agent(processes, server.endpoint, number, 2)
        flags = ("--nnodes", 2, "--node-rank", number, "--nproc-per-node", ranks)
        flags += ("--max-restarts", 0, "--master-addr", "127.0.0.1", "--master-port", agent.port)
        command = sys.executable, "-m", "torch.distributed.run", *flags, script
        nodes.append(processes.start(*command, **agent.variables))
    assert [node.wait() for node in nodes] == [0, 0]
    assert [node.out.count("alone") for node in nodes] == [2, 1]
    assert server.status().generation.world_size == 2
