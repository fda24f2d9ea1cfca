"""torchrun's handler and its agent's rank assignment, on threads, against a real server."""

import contextlib
import os
import socket
import time
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import pytest
from torch.distributed import TCPStore
from torch.distributed.elastic import rendezvous as elastic
from torch.distributed.elastic.agent.server.api import SimpleElasticAgent
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure
from torch.distributed.elastic.rendezvous.registry import get_rendezvous_handler
from torch.distributed.elastic.utils.store import barrier

import rdzv
from rdzv._config import settings, url
from rdzv._member import BlockingMember
from rdzv_proto.v1 import admin_pb2
from rdzv_proto.v1 import member_pb2 as pb
from tests.support import until
from tests.support.processes import PATIENCE, environment

pytestmark = pytest.mark.slow

NODES = "job/nodes"


@pytest.fixture(autouse=True)
def clean_environment():
    with mock.patch.dict(os.environ, environment(), clear=True):
        yield


def handler(endpoint, least=1, most=1, job="job", **conf):
    return get_rendezvous_handler(
        elastic.RendezvousParameters("rdzv", endpoint, job, least, most, **conf)
    )


@pytest.fixture
def node(server):
    with contextlib.ExitStack() as handlers:

        def make(least, most, **conf):
            made = handler(server.endpoint, least, most, **{"last_call": "0", **conf})
            handlers.callback(made.shutdown)
            return made

        yield make


@pytest.fixture
def form(server, background):
    def form(*nodes, waiting=0):
        """They arrive in this order, after so many others."""
        joins = []
        for each in nodes:
            server.await_joiners(waiting + len(joins), NODES)
            joins.append(background(each.next_rendezvous))
        return [join.result(PATIENCE) for join in joins]

    return form


def places(infos):
    return [(info.rank, info.world_size) for info in infos]


def die(node):
    """As at SIGKILL, the connection closes without a word."""
    node._store._member.drop()


def assign(info, workers):
    spec = SimpleNamespace(role="default", local_world_size=workers)
    assigned = SimpleElasticAgent._assign_worker_ranks(
        None, info.store, info.rank, info.world_size, spec
    )
    return [(worker.global_rank, worker.world_size) for worker in assigned]


def finish(info):
    barrier(info.store, info.world_size, "torchelastic/agent/terminal_state")


def give_up(node):
    with contextlib.suppress(ChildFailedError):
        try:
            raise ChildFailedError("train.py", {0: ProcessFailure(0, 1, 1, "/nonexistent")})
        finally:
            node.shutdown()


def test_it_seals_at_max_without_the_last_call(node, form):
    infos = form(*(node(1, 3, last_call="1h") for _ in range(3)))
    assert places(infos) == [(0, 3), (1, 3), (2, 3)]
    masters = {tuple(vars(info.bootstrap_store_info).values()) for info in infos}
    assert [address for address, _ in masters] == ["127.0.0.1"]


def test_it_seals_at_min_after_the_last_call(node):
    started = time.monotonic()
    assert node(1, 3, last_call="500ms").next_rendezvous().world_size == 1
    assert time.monotonic() - started >= 0.5


def test_local_addr_is_master_addr(node):
    info = node(1, 1, local_addr="fast.example").next_rendezvous()
    assert info.bootstrap_store_info.master_addr == "fast.example"


def dial(info):
    master = info.bootstrap_store_info
    return TCPStore(master.master_addr, master.master_port, timeout=timedelta(seconds=10))


def listening(info):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", info.bootstrap_store_info.master_port)) == 0


def test_master_port_has_a_store_that_is_fresh_at_each_restart_and_ends_at_shutdown(node, form):
    nodes = [node(2, 2), node(2, 2)]
    before = form(*nodes)
    assert [dial(info).add("n", 1) for info in before] == [1, 2]
    after = form(*nodes)
    assert [dial(info).add("n", 1) for info in after] == [1, 2]
    assert not listening(before[0])
    nodes[0].shutdown()
    assert not listening(after[0])


def test_the_old_store_lasts_until_all_nodes_have_stopped_their_workers(
    server, node, form, background
):
    first, second = node(2, 2), node(2, 2)
    worker = dial(form(first, second)[1])
    background(first.next_rendezvous)
    server.await_joiners(1, NODES)
    assert worker.add("n", 1) == 1


def test_the_store_moves_with_rank_0(node, form):
    first, second = (node(1, 2, last_call="1h") for _ in range(2))
    dial(form(first, second)[1]).set("old", "value")
    die(first)
    until(second.num_nodes_waiting)
    assert not dial(second.next_rendezvous()).check(["old"])


def test_torchs_opt_out_leaves_master_port_to_the_workers(node):
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    agent = node(1, 1)
    assert not listening(agent.next_rendezvous())
    assert str(agent.use_agent_store) == "False"


def test_a_store_that_cannot_start_does_not_end_the_job(node, caplog):
    agent = node(1, 1)
    with mock.patch("rdzv_torch._master.TCPStore", side_effect=RuntimeError("no libuv")):
        assert agent.next_rendezvous().bootstrap_store_info.master_port > 0
    assert str(agent.use_agent_store) == "False"
    assert "no libuv" in caplog.text


def test_a_timeout_says_how_many_nodes_are_missing(node):
    with pytest.raises(elastic.RendezvousTimeoutError, match=r"1 of at least 3.*Start 2 more"):
        node(3, 4, timeout="2").next_rendezvous()


def test_a_survivor_keeps_its_rank_and_the_last_fills_the_hole(node, form):
    first, second, third = (node(2, 3, last_call="1h") for _ in range(3))
    form(first, second, third)
    assert third.num_nodes_waiting() == 0
    die(first)
    until(lambda: second.num_nodes_waiting() and third.num_nodes_waiting())
    assert places(form(third, second)) == [(0, 2), (1, 2)]
    assert second.num_nodes_waiting() == third.num_nodes_waiting() == 0


def test_latecomers_that_arrive_together_cause_one_reformation(server, node, form, background):
    first = node(1, 4)
    first.next_rendezvous()
    late = [background(node(1, 4, last_call="1h").next_rendezvous) for _ in range(2)]
    server.await_joiners(2, NODES)
    # Two are enough for a job of their own, and form none.
    assert (first.num_nodes_waiting(), server.status(NODES).generation.number) == (0, 1)
    late.append(background(node(1, 4, last_call="1h").next_rendezvous))
    until(first.num_nodes_waiting)
    assert places([first.next_rendezvous()]) == [(0, 4)]
    assert sorted(join.result(PATIENCE).rank for join in late) == [1, 2, 3]
    assert (first.num_nodes_waiting(), server.status(NODES).generation.number) == (0, 2)


def test_a_latecomer_from_another_slurm_job_joins(node, background):
    os.environ["SLURM_JOB_ID"] = "1"
    first = node(1, 2)
    first.next_rendezvous()
    os.environ["SLURM_JOB_ID"] = "2"
    late = background(node(1, 2).next_rendezvous)
    until(first.num_nodes_waiting)
    assert places([first.next_rendezvous(), late.result(PATIENCE)]) == [(0, 2), (1, 2)]


def test_a_launch_of_another_size_is_refused_unless_it_takes_over(node):
    first = node(1, 1)
    first.next_rendezvous()
    with pytest.raises(elastic.RendezvousError, match="still running"):
        node(1, 2).next_rendezvous()
    assert first.num_nodes_waiting() == 0
    node(1, 2, takeover="true").next_rendezvous()
    until(first.num_nodes_waiting)
    with pytest.raises(elastic.RendezvousError, match="still running"):
        first.next_rendezvous()


def test_a_spare_outwaits_its_timeout_and_exits_0_at_success(server, node, background):
    worker = node(1, 1)
    info = worker.next_rendezvous()
    spare = background(node(1, 1, timeout="2").next_rendezvous)
    server.await_joiners(1, NODES)
    with pytest.raises(TimeoutError):
        spare.exception(3)
    assert not spare.done()
    assert worker.num_nodes_waiting() == 0
    finish(info)
    worker.shutdown()
    error = spare.exception(PATIENCE)
    assert (type(error), error.code) == (SystemExit, 0)


def test_a_latecomer_does_not_restart_a_job_that_is_finishing(server, node, form, background):
    nodes = [node(2, 3), node(2, 3)]
    done, saving = form(*nodes)
    finishing = background(finish, done)
    server.await_blocked(0, job=NODES)
    late = background(node(2, 3).next_rendezvous)
    until(lambda: nodes[1]._store._member.status.regather.waiting)
    assert nodes[1].num_nodes_waiting() == 0
    finish(saving)
    finishing.result(PATIENCE)
    for each in nodes:
        each.shutdown()
    assert late.exception(PATIENCE).code == 0


def test_nodes_may_differ_in_their_number_of_workers(node, form, background):
    first, second = form(node(2, 2), node(2, 2))
    theirs = background(assign, second, 1)
    assert assign(first, 2) == [(0, 3), (1, 3)]
    assert theirs.result(PATIENCE) == [(2, 3)]


@pytest.mark.parametrize(("victim", "new_ranks"), [(0, [1, 0]), (2, [0, 1])])
def test_a_death_during_rank_assignment_spares_the_survivors(
    server, node, form, background, victim, new_ranks
):
    nodes = [node(2, 3, last_call="1h") for _ in range(3)]
    infos = form(*nodes)
    survivors = [rank for rank in range(3) if rank != victim]
    assigning = [background(assign, infos[rank], 1) for rank in survivors]
    server.await_blocked(*survivors, job=NODES)
    die(nodes[victim])
    assert [each.result(PATIENCE) for each in assigning] == [[(rank, 3)] for rank in survivors]
    until(lambda: all(nodes[rank].num_nodes_waiting() for rank in survivors))
    assigning = [background(assign, i, 1) for i in form(*(nodes[rank] for rank in survivors))]
    assert [each.result(PATIENCE) for each in assigning] == [[(rank, 2)] for rank in new_ranks]


def test_a_death_just_after_the_seal_spares_the_survivors(server, node, background):
    survivor = background(node(1, 2, last_call="1h").next_rendezvous)
    server.await_joiners(1, NODES)
    request = pb.Join(job=NODES, elastic={"min_size": 1, "max_size": 2})
    request.previous_member_id = bytes(16)
    doomed = BlockingMember(settings.server(server.endpoint), request)
    doomed.join(PATIENCE)
    doomed.close(pb.Failure(summary="OSError: disk full"))
    assert places([survivor.result(PATIENCE)]) == [(0, 1)]


def test_the_rest_go_on_when_a_node_gives_up_and_stop_when_they_are_too_few(node, form):
    first, second, third = (node(2, 3, last_call="1h") for _ in range(3))
    form(first, second, third)
    give_up(third)
    until(first.num_nodes_waiting)
    assert places(form(first, second)) == [(0, 2), (1, 2)]
    give_up(second)
    until(first.num_nodes_waiting)
    with pytest.raises(elastic.RendezvousClosedError, match=r"rank 1 .* no restarts left"):
        first.next_rendezvous()


def test_abort_ends_the_agents(server, node):
    aborted = node(1, 1)
    aborted.next_rendezvous()
    with server.admin() as admin:
        admin.Abort(admin_pb2.AbortRequest(job=NODES), timeout=PATIENCE)
    until(aborted.num_nodes_waiting)
    with pytest.raises(elastic.RendezvousClosedError, match="abort"):
        aborted.next_rendezvous()


def test_a_server_that_lost_its_state_restarts_no_workers(server, node, tmp_path, caplog):
    healthy = node(1, 1)
    healthy.next_rendezvous()
    server.state = tmp_path / "empty"
    server.restart()

    def told():
        assert healthy.num_nodes_waiting() == 0
        return "lost state" in caplog.text

    until(told)


def test_workers_inherit_the_options_and_a_fresh_run_id(server, node):
    before = dict(os.environ)
    agent = node(1, 1, job="a job?", on_failure="exit", join_timeout="90", is_host="1")
    inherited = {"on_failure": "exit", "timeout": 90}
    agent.next_rendezvous()
    first = url.parse(os.environ["RDZV_URL"], "RDZV_URL")
    assert first == url.Url(server.endpoint, "a job?", {**inherited, "run_id": "rdzv-nodes-1"})
    agent.next_rendezvous()
    second = url.parse(os.environ["RDZV_URL"], "RDZV_URL")
    assert second.options == {**inherited, "run_id": "rdzv-nodes-2"}
    agent.shutdown()
    assert dict(os.environ) == before


def test_restarted_workers_replace_their_predecessors_and_nobody_else(server, node):
    agent = node(1, 1)

    def restarted_worker():
        agent.next_rendezvous()
        return server.join(0, 1, run_id=os.environ["RDZV_RUN_ID"])

    # Joined on other spellings of the address, so that they are not this process's own past.
    stranger = server.join(0, 1, endpoint=server.endpoint.replace("127.0.0.1", "localhost"))
    for _ in range(2):
        with pytest.raises(rdzv.JoinError, match="still running"):
            restarted_worker()
    assert stranger.add("alive", 1) == 1
    stranger.close()

    endpoint, run_id = f"{server.endpoint},{server.endpoint}", os.environ["RDZV_RUN_ID"]
    predecessor = server.join(0, 1, endpoint=endpoint, run_id=run_id)
    restarted_worker()
    with pytest.raises(rdzv.FencedError):
        predecessor.add("alive", 1)
    with pytest.raises(rdzv.JoinError, match="still running"):
        server.join(0, 1, endpoint=endpoint, run_id=run_id)


def test_rdzv_url_alone_is_said_not_to_be_read(monkeypatch):
    monkeypatch.setenv("RDZV_URL", "rdzv://127.0.0.1:1/resnet")
    for job in ("none", "resnet"):
        with pytest.raises(ValueError, match=r"RDZV_URL is set, but .* does not read it"):
            handler("", job=job)


def test_the_id_none_falls_back_to_rdzv_job():
    with pytest.raises(ValueError, match="Pass --rdzv-id NAME, or set RDZV_JOB"):
        handler("127.0.0.1:1", job="none")
    os.environ.update(RDZV_JOB="resnet", RDZV_ENDPOINT="127.0.0.1:1")
    assert handler("", job="none").get_run_id() == "resnet"


@pytest.mark.parametrize(
    ("endpoint", "conf", "message"),
    [
        ("", {}, "Pass --rdzv-endpoint"),
        ("127.0.0.1:port", {}, "not an address"),
        ("127.0.0.1:1", {"lastcall": "1"}, "Did you mean last_call"),
        ("127.0.0.1:1", {"last_call": "soon"}, "last_call in --rdzv-conf: 'soon'"),
        ("127.0.0.1:1", {"token": "hunter2"}, "Give token_file=PATH"),
    ],
)
def test_bad_settings_are_refused_at_once(endpoint, conf, message):
    with pytest.raises(ValueError, match=message) as refused:
        handler(endpoint, **conf)
    assert "hunter2" not in str(refused.value)
