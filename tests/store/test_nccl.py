"""NCCL on RobustStore, with one rank for each GPU, up to two.

The same tests run on gloo everywhere, so that a mistake in them shows without a GPU.
"""

import pytest
import torch
import torch.distributed as dist

from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.support import until

pytestmark = pytest.mark.slow

GPUS = torch.cuda.device_count() if dist.is_nccl_available() else 0
needs_gpu = pytest.mark.skipif(not GPUS, reason="needs a GPU and a build of torch with NCCL")

RANK = """
    import sys, time, torch, torch.distributed as dist
    from rdzv_torch import RobustStore

    endpoint, backend, rank, size = *sys.argv[1:3], *map(int, sys.argv[3:])
    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    store = RobustStore(endpoint, "job", rank, size, timeout=100)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)

    def total(group=None):
        tensor = torch.ones(1, device=device)
        dist.all_reduce(tensor, group=group)
        return int(tensor.item())

    print(f"generation {store.generation}: {total()} {total(dist.new_group(list(range(size))))}")
    input()
    time.sleep(2.5)  # NCCL's monitor thread asks the store for its dump key once a second.
    print("without a server:", total())
    input()
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("backend", [pytest.param("nccl", marks=needs_gpu), "gloo"])
def test_a_rerun_after_a_kill_trains_through_an_outage(server, processes, backend):
    size = min(GPUS, 2) if backend == "nccl" else 1

    def launch(generation):
        ranks = [
            processes.python(RANK, server.endpoint, backend, rank, size, NCCL_SOCKET_IFNAME="lo")
            for rank in range(size)
        ]
        for rank in ranks:
            rank.expect(f"generation {generation}: {size} {size}")
        return ranks

    for rank in launch(1):
        rank.kill()
    ranks = launch(2)
    server.kill()
    for rank in ranks:
        rank.tell()
    for rank in ranks:
        rank.expect(f"without a server: {size}")
    server.start()
    until(lambda: all(m.state == MemberStatus.ALIVE for m in server.status().members))
    for rank in ranks:
        rank.tell()
    for rank in ranks:
        assert rank.wait() == 0
        assert "rdzv" not in rank.err
        assert "should dump" not in rank.err  # What the monitor thread logs if `check` raises.
    assert server.status().generation.state == GenerationSummary.FINISHED
