"""Real torchrun agents, with a DDP script that knows nothing of rdzv.

Each process costs seconds of CPU, so a test follows one job through several events.
"""

import re
import signal
import sys
from itertools import filterfalse

import pytest

from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.launch.nodes import starts, torchrun, training
from tests.support import free_port, namespaces, program, until
from tests.support.relay import is_watchdog

pytestmark = pytest.mark.slow

NODES = "job/nodes"


@pytest.mark.long
def test_a_job_outlives_rank_0_and_the_server_and_lets_its_last_spare_go(
    processes, server, tmp_path
):
    def node():
        return torchrun(processes, server.endpoint, 2, "--max-restarts", 1)

    first = node()
    server.await_joiners(1, NODES)
    second = node()
    assert [training(each, 1)["rank"] for each in (first, second)] == [0, 1]
    assert [member.process.pid for member in server.status().members] == [
        next(filterfalse(is_watchdog, each.family()[1:])).pid for each in (first, second)
    ]

    spare = node()
    server.await_joiners(1, NODES)
    server.restart()
    server.await_joiners(1, NODES)
    idle = node()
    server.await_joiners(2, NODES)
    assert server.status(NODES).generation.number == 1

    first.kill()
    survivor, filler = training(second, 2), training(spare, 1)
    assert (survivor["rank"], filler["rank"]) == (1, 0)
    assert survivor["resumed"] == filler["resumed"] > 0

    (tmp_path / "stop").touch()
    assert [each.wait() for each in (second, spare, idle)] == [0, 0, 0]
    assert (len(starts(second)), starts(idle)) == (2, [])
    assert "has finished without needing this node" in idle.err
    assert "Traceback" not in idle.err + spare.err


@pytest.mark.long
def test_a_job_grows_and_then_drops_a_frozen_node_at_no_cost_in_restarts(
    processes, server, tmp_path
):
    def node():
        # With "ignore" the blocked worker stays up, so that only the handler can restart it.
        conf = "last_call=0,on_failure=ignore"
        return torchrun(processes, server.endpoint, "1:2", "--rdzv-conf", conf)

    first = node()
    assert training(first, 1)["world"] == 1
    second = node()
    until(lambda: starts(second), "the second node to train")
    grown = training(first, 2)
    assert (grown["rank"], grown["world"], grown["restarts"]) == (0, 2, 0)

    first.freeze()
    shrunk = training(second, 2)
    assert (shrunk["rank"], shrunk["world"], shrunk["restarts"]) == (0, 1, 0)
    assert shrunk["resumed"] > grown["resumed"] > 0
    assert re.search(rf"rank 0 \(.*pid {first.pid}\).* was silent", second.err)

    (tmp_path / "stop").touch()
    assert second.wait() == 0


@pytest.mark.long
def test_an_id_works_again_after_failure_sigterm_and_success(processes, server, tmp_path):
    (tmp_path / "fail-0").touch()
    assert torchrun(processes, server.endpoint, 1).wait() == 1
    assert "ValueError: bad batch" in server.status().generation.cause.summary
    assert "no restarts left" in server.status(NODES).generation.cause.summary
    (tmp_path / "fail-0").unlink()

    stopped = torchrun(processes, server.endpoint, 1)
    training(stopped, 1)
    stopped.signal(signal.SIGTERM)
    assert stopped.wait() != 0

    for _ in range(2):
        rerun = torchrun(processes, server.endpoint, 1, script="hello.py")
        assert (rerun.wait(), rerun.out) == (0, "rank 0 of 1: 1\n")
        assert "rdzv" not in rerun.err
        assert server.status(NODES).generation.state == GenerationSummary.FINISHED


def test_sigterm_ends_a_containers_first_process_while_it_waits_for_nodes(processes, server):
    namespaces.require()
    container = [program("unshare"), "--pid", "--fork", "--mount-proc"]
    node = torchrun(processes, server.endpoint, 2, prefix=container)
    server.child.expect("job/nodes is gathering")
    node.family()[1].terminate()
    assert node.wait(30) == 128 + signal.SIGTERM


@pytest.mark.long
def test_nodes_on_separate_hosts_reach_master_addr_and_keep_the_token_to_themselves(
    processes, tmp_path
):
    """Rank 0 knows the server as 127.0.0.1, and no host name leads to it."""
    token = "correct-horse-battery-staple"
    (tmp_path / "token").write_text(token)
    with namespaces.Network() as net:
        head, _ = net.add("a"), net.add("b")
        server = processes.start(
            *(*net.on("a"), sys.executable, "-m", "rdzv_server", "--state", "memory"),
            *("--listen", "0.0.0.0:29600", "--token-file", "token"),
        )
        server.expect("listening on")

        def node(host, endpoint):
            return torchrun(
                *(processes, endpoint, 2, "--rdzv-conf", "token_file=token"),
                script="checkpoint_async.py",
                prefix=net.on(host),
                GLOO_SOCKET_IFNAME="eth0",
                LOGLEVEL="INFO",
            )

        first = node("a", "127.0.0.1")
        server.expect("job/nodes is gathering")
        second = node("b", head)
        assert [first.wait(), second.wait()] == [0, 0]
    assert f"saved, with master {head}" in second.out
    assert (tmp_path / "saved" / ".metadata").exists()
    assert re.search(r"\bjob, generation \d+, sealed", server.err)
    assert token not in first.err + second.err + server.err


@pytest.mark.long
def test_abort_ends_an_agent_that_has_restarts_left(processes, server):
    aborted = torchrun(processes, server.endpoint, 1, "--max-restarts", 3)
    training(aborted, 1)
    assert processes.run(program("rdzv"), "abort", "job", RDZV_ENDPOINT=server.endpoint).wait() == 0
    assert aborted.wait() == 1
    assert re.search(r"RendezvousClosedError: .*abort", aborted.err)
    assert (len(starts(aborted)), server.status(NODES).generation.number) == (1, 1)


USES_MASTER_PORT = """
import os, sys, torch, torch.distributed as dist
from datetime import timedelta

address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
soon = timedelta(seconds=20)

def group(**how):
    dist.init_process_group("gloo", timeout=soon, **how)
    dist.barrier()
    dist.destroy_process_group()

print("dialled", dist.TCPStore(address, port, timeout=soon).add("n", 1))
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    sys.exit(1)
group()
group(init_method=f"tcp://{address}:{port}", rank=0, world_size=1)
if torch.__version__ >= (2, 7):  # Before, these fail under c10d too.
    dist.TCPStore(address, port, 1, is_master=True, timeout=soon).add("n", 1)
    group(init_method=f"tcp://{address}:{sys.argv[1]}", rank=0, world_size=1)
"""


@pytest.mark.long
def test_workers_may_dial_master_port_serve_on_it_or_serve_beside_it(processes, server, tmp_path):
    (tmp_path / "train.py").write_text(USES_MASTER_PORT)
    node = processes.run(
        *(sys.executable, "-m", "torch.distributed.run", "--max-restarts", 1),
        *("--rdzv-backend", "rdzv", "--rdzv-endpoint", server.endpoint, "--rdzv-id", "job"),
        *("train.py", free_port()),
    )
    assert (node.wait(), node.out) == (0, "dialled 1\n" * 2)
    assert server.status().generation.run_id == "rdzv-nodes-2"
