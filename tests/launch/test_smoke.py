"""One pass through each way in."""

import sys

import pytest

from tests.launch.nodes import SCRIPTS, torchrun, training
from tests.support.processes import torch_version

pytestmark = pytest.mark.slow

needs_entry_points = pytest.mark.skipif(
    torch_version() < (2, 5), reason="torch 2.4 loads no plug-ins"
)


def test_the_store_and_both_urls_with_one_import(processes, server):
    source = """
        import os, sys
        import torch, torch.distributed as dist
        import rdzv, rdzv_torch.register

        rank, url = int(os.environ["RANK"]), os.environ["RDZV_URL"]

        def all_reduce(**how):
            dist.init_process_group("gloo", rank=rank, world_size=2, **how)
            total = torch.tensor(rank + 1)
            dist.all_reduce(total, group=dist.new_group())
            print(total.item())
            dist.destroy_process_group()

        all_reduce()
        all_reduce(init_method=url)
        store = rdzv_torch.RobustStore(sys.argv[1], "job")
        all_reduce(store=store)
        store.barrier("done", 2)
        if rank == 1:
            raise ValueError("bad batch")
        try:
            dist.PrefixStore("prefix", store).get("never")
        except dist.DistStoreError as error:
            print(isinstance(error, rdzv.PeerFailedError), error.rank, store.generation)
    """
    env = {"WORLD_SIZE": 2, "RDZV_URL": f"rdzv://{server.endpoint}/job"}
    env["TORCH_DEVICE_BACKEND_AUTOLOAD"] = 0
    ranks = [processes.python(source, server.endpoint, RANK=rank, **env) for rank in range(2)]
    assert [child.wait() for child in ranks] == [0, 1]
    assert ranks[0].out == "3\n3\n3\nTrue 1 3\n"


@needs_entry_points
def test_an_unedited_script_under_rdzv_url(processes, server):
    url = f"rdzv://{server.endpoint}/job"
    child = processes.run(sys.executable, SCRIPTS / "hello.py", RDZV_URL=url, RANK=0, WORLD_SIZE=1)
    assert (child.out, server.status().generation.number) == ("rank 0 of 1: 1\n", 1)


@needs_entry_points
@pytest.mark.long
def test_torchrun_trains_on_after_a_kill(processes, server, tmp_path):
    flags = ("--max-restarts", 1, "--rdzv-conf", "last_call=1h")
    victim, survivor = (torchrun(processes, server.endpoint, "1:2", *flags) for _ in range(2))
    assert training(survivor, 1)["world"] == training(victim, 1)["world"] == 2
    victim.kill()
    assert training(survivor, 2)["world"] == 1
    (tmp_path / "stop").touch()
    assert survivor.wait() == 0
    assert server.status().generation.run_id == "rdzv-nodes-2"
