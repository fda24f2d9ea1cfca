"""`import torch`, `rdzv://` and RDZV_URL, in scripts that import nothing of ours."""

import sys

import pytest

from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.launch.nodes import SCRIPTS
from tests.support import free_port

pytestmark = pytest.mark.slow


def test_nothing_changes_unless_asked(processes):
    child = processes.python(
        """
        import os, sys
        import torch.distributed as dist
        print(sorted(m for m in sys.modules if m.startswith(("rdzv", "grpc", "google.protobuf"))))
        print(sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers["env"].__name__)
        print([name for name in os.environ if name.startswith(("RDZV", "GRPC_VERBOSITY"))])
        print(type(next(dist.rendezvous("env://"))[0]).__name__)
        """,
        RANK=0,
        TORCHELASTIC_RUN_ID="none",
        WORLD_SIZE=1,
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=free_port(),
    )
    assert child.wait() == 0
    ours = "['rdzv_torch', 'rdzv_torch._hook']"
    assert child.out.splitlines() == [ours, "_env_rendezvous_handler", "[]", "TCPStore"]
    assert "rdzv" not in child.err


def test_import_torch_survives_a_bad_url_and_a_broken_grpc(processes):
    child = processes.python(
        """
        import sys
        sys.modules["grpc"] = None
        import torch.distributed as dist
        print("imported")
        del sys.modules["grpc"]
        dist.init_process_group("gloo", rank=0, world_size=1)
        """,
        RDZV_URL="http://[nonsense",
    )
    assert child.wait() == 1
    assert child.out == "imported\n"
    assert "JoinError: RDZV_URL starts with 'http://'" in child.err


def test_a_torch_without_the_private_hook_is_named_only_under_rdzv_url(processes):
    child = processes.python(
        """
        import os, sys, warnings
        import torch
        from rdzv_torch._hook import install
        warnings.simplefilter("error")
        del sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
        install()
        print("unset", file=sys.stderr)
        os.environ["RDZV_URL"] = "rdzv://127.0.0.1:1/job"
        install()
        """
    )
    assert child.wait() == 0
    assert child.err.startswith("unset\nrdzv: RDZV_URL is set but has no effect, since torch 2.")
    assert "store=RobustStore()" in child.err


def test_rdzv_may_be_imported_before_torch(processes, server):
    child = processes.python(
        """
        from rdzv_torch import RobustStore
        import torch.distributed as dist
        store, rank, world_size = next(dist.rendezvous("rdzv://"))
        print(type(store) is RobustStore, store.job, rank, world_size)
        """,
        RDZV_ENDPOINT=server.endpoint,
        RDZV_JOB="job",
        RANK=0,
        WORLD_SIZE=1,
    )
    assert (child.wait(), child.out) == (0, "True job 0 1\n")


@pytest.mark.long
def test_init_destroy_init_by_either_way_and_leaks_nothing(processes, server):
    source = """
        import os, threading, time
        import torch, torch.distributed as dist
        rank, sizes = int(os.environ["RANK"]), []
        for round in range(12):
            # A further port is no further group when it is this process that changes it.
            os.environ["MASTER_PORT"] = str(round)
            if round % 2:
                dist.init_process_group("gloo", os.environ["RDZV_URL"], rank=rank, world_size=2)
            else:
                dist.init_process_group("gloo")
            total = torch.tensor(rank + round)
            dist.all_reduce(total, group=dist.new_group())
            assert total == 1 + 2 * round
            dist.destroy_process_group()
            time.sleep(0.1 * (round % 2 == rank))  # Either rank may be the first to come back.
        print(sum(thread.name == "rdzv-connection" for thread in threading.enumerate()))
    """
    url = f"rdzv://{server.endpoint}/job?run_id=first"
    ranks = [processes.python(source, RDZV_URL=url, RANK=rank, WORLD_SIZE=2) for rank in range(2)]
    assert [(child.wait(), child.out, child.err) for child in ranks] == [(0, "1\n", "")] * 2
    generation = server.status().generation
    assert (generation.number, generation.run_id) == (12, "first")
    assert generation.state == GenerationSummary.FINISHED


def test_further_env_groups_get_a_tcpstore_and_disturb_nobody(processes, server):
    child = processes.python(
        """
        import multiprocessing, os, sys
        import torch.distributed as dist

        def store_at(port):
            os.environ["MASTER_PORT"] = port
            print(type(next(dist.rendezvous("env://"))[0]).__name__)

        def in_child(port):
            helper = multiprocessing.get_context("fork").Process(target=store_at, args=[port])
            helper.start()
            helper.join()

        in_child(sys.argv[1])
        dist.init_process_group("gloo")
        in_child(sys.argv[1])
        store_at(os.environ["MASTER_PORT"])
        dist.barrier(dist.new_group())
        """,
        free_port(),
        RANK=0,
        TORCHELASTIC_RUN_ID="none",
        WORLD_SIZE=1,
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=free_port(),
        RDZV_URL=f"rdzv://{server.endpoint}/job?takeover=1",
    )
    assert (child.wait(), child.out) == (0, "TCPStore\n" * 3)
    generation = server.status().generation
    assert (generation.number, generation.state) == (1, GenerationSummary.FINISHED)


def test_the_scripts_timeout_bounds_the_join(processes, server):
    child = processes.python(
        """
        import datetime, torch.distributed as dist
        try:
            dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=3))
        except dist.DistStoreError as error:
            print(error)
        """,
        RDZV_URL=f"rdzv://{server.endpoint}/job",
        RANK=0,
        WORLD_SIZE=2,
    )
    child.expect(r"Timed out after 3.0 s.*Missing: rank 1")


@pytest.mark.long
def test_stock_torchrun_passes_rdzv_url_on(processes, server):
    agent = processes.run(
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2),
        *("--master-addr", "127.0.0.1", "--master-port", free_port(), SCRIPTS / "hello.py"),
        RDZV_URL=f"rdzv://{server.endpoint}/job",
    )
    assert sorted(agent.out.splitlines()) == ["rank 0 of 2: 3", "rank 1 of 2: 3"]
    assert server.status().generation.world_size == 2


def test_rank_0_serves_master_port_while_it_has_a_group_and_the_port_is_free(processes, server):
    source = """
        import os, socket
        import torch.distributed as dist

        port = int(os.environ["MASTER_PORT"])
        dist.init_process_group("gloo")
        print(dist.TCPStore("127.0.0.1", port).add("count", 1))
        dist.destroy_process_group()
        with socket.create_server(("127.0.0.1", port)):
            dist.init_process_group("gloo")
    """
    master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "RANK": 0, "WORLD_SIZE": 1}
    child = processes.python(source, RDZV_URL=f"rdzv://{server.endpoint}/job", **master)
    assert (child.wait(), child.out) == (0, "1\n")
    assert child.err.count("\n") == child.err.count("is taken") == 1
