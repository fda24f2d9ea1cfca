"""RobustStore, the agent and torchrun, with a node of each version in every job."""

import itertools
from datetime import timedelta

import pytest

from tests.compat.programs import Program, raises, results
from tests.launch.nodes import SCRIPTS
from tests.support import until
from tests.support.processes import PATIENCE

pytestmark = pytest.mark.slow

PROMPTLY = 30  # Survivors that are too few give up after 5 s, and otherwise after 60 s or more.


@pytest.fixture(scope="module")
def programs(shared, versions):
    programs = [Program(shared, each) for each in versions.values()]
    for program in programs:
        program.execute("import with_torch, rdzv_torch, datetime")
    return programs


@pytest.fixture(params=["release", "today"])
def server(request, servers):
    return servers[request.param]


@pytest.fixture
def stores(programs, server, job):
    stores = [
        program.make("rdzv_torch.RobustStore", server.endpoint, job, rank, 2, timeout=PATIENCE)
        for rank, program in enumerate(programs)
    ]
    yield stores
    results(store.start("close") for store in stores)


def check_store_calls(a, b):
    a.multi_set(["x", "y"], ["1", "2"])
    a.append("x", "!")
    a.queue_push("queue", "item")
    a.set("done", "")
    a.num_keys()  # A stock client's writes have no replies.
    b.wait(["done"])
    assert (b.get("x"), b.multi_get(["y"]), b.check(["absent"])) == (b"1!", [b"2"], False)
    assert (b.add("y", 3), b.compare_set("y", "5", "6")) == (5, b"6")
    assert (b.queue_len("queue"), b.queue_pop("queue")) == (1, b"item")
    assert (b.num_keys(), sorted(b.list_keys())) == (3, ["done", "x", "y"])
    assert all(b.delete_key(key) for key in ("done", "x", "y"))


def test_robust_stores_share_keys_and_raise_torchs_errors(stores):
    for a, b in (stores, stores[::-1]):
        check_store_calls(a, b)
        with raises("WaitTimeoutError") as caught:
            a.wait(["absent"], timedelta(seconds=0.05))
        assert "DistStoreError" in caught.value.kinds
    assert results(store.start("barrier", "all", 2) for store in stores) == [None, None]


def test_gloo_reduces_over_robust_stores(stores):
    calls = (
        store.program.start(f"with_torch.all_reduce(store={store!r}, rank={rank}, world_size=2)")
        for rank, store in enumerate(stores)
    )
    assert results(calls) == [3, 3]


def test_stock_clients_meet_through_agents(programs, server, processes, job):
    agents = [
        processes.start(
            *(each.version.command("rdzv"), "agent", "--endpoint", server.endpoint, "--job", job),
            *("--node-rank", rank, "--nnodes", 2, "--port", 0),
        )
        for rank, each in enumerate(programs)
    ]
    ports = [int(agent.expect(r"listening on \S+:(\d+)\D")[1]) for agent in agents]
    stores = [
        program.make("with_torch.stock_store", port, PATIENCE)
        for program, port in zip(programs, ports, strict=True)
    ]
    for a, b in (stores, stores[::-1]):
        check_store_calls(a, b)


@pytest.mark.long
def test_torchrun_trains_on_nodes_of_both_versions(versions, servers, processes, job):
    server = servers["today"]  # It takes seconds. The handlers below meet on both servers.
    nodes = [
        processes.start(
            *(version.python, "-m", "torch.distributed.run", "--nnodes", 2),
            *("--rdzv-backend", "rdzv", "--rdzv-endpoint", server.endpoint, "--rdzv-id", job),
            SCRIPTS / "hello.py",
        )
        for version in versions.values()
    ]
    assert [node.wait() for node in nodes] == [0, 0]
    assert sorted(node.out for node in nodes) == ["rank 0 of 2: 3\n", "rank 1 of 2: 3\n"]
    assert server.status(job).generation.world_size == 2  # The workers met there too.


def lose_a_node(programs, servers, job, least):
    """For each server and each version that gives up: a survivor of each version, forming again."""
    jobs = [
        [
            each.make("with_torch.Node", server.endpoint, f"{job}-{number}", least, 3)
            for each in (quitter, *programs)
        ]
        for number, (server, quitter) in enumerate(itertools.product(servers.values(), programs))
    ]
    results(node.made for nodes in jobs for node in nodes)  # Before any sets workers' variables.
    for nodes in jobs:
        assert sorted(results(node.start("form") for node in nodes)) == [(0, 3), (1, 3), (2, 3)]
    for quitter, *survivors in jobs:
        quitter.give_up()
        for node in survivors:
            until(node.must_form_again)
    return [[node.start("form") for node in survivors] for _, *survivors in jobs]


def test_survivors_go_on_when_a_node_gives_up(programs, servers, job):
    for calls in lose_a_node(programs, servers, job, least=2):
        assert sorted(results(calls)) == [(0, 2), (1, 2)]


def test_survivors_that_are_too_few_give_up_promptly(programs, servers, job):
    for calls in lose_a_node(programs, servers, job, least=3):
        for call in calls:
            with raises("RendezvousClosedError", "no restarts left"):
                call.result(PROMPTLY)
