"""`on_failure`, where the job is healthy whatever the server thinks."""

import shutil

import pytest

import rdzv
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import Cause, GenerationSummary
from tests.support import until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow


@pytest.fixture
def proxy(server):
    with Proxy(server.endpoint) as proxy:
        yield proxy


def cut_off(proxy):
    proxy.refusing = True
    proxy.cut()


def checkpoint(ranks, seconds):
    """The last rank takes its time, and the others wait in a barrier."""
    ranks.start(f"time.sleep({seconds} * (rank == {len(ranks) - 1})); dist.barrier(); total()")


def healthy(ranks):
    assert ranks.results() == [len(ranks)] * len(ranks)
    assert not any("Breaking" in rank.log for rank in ranks)


@pytest.mark.long
def test_a_long_barrier(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    checkpoint(ranks, 2.5 * server.lease)
    healthy(ranks)
    assert [rank.log for rank in ranks] == ["", ""]


@pytest.mark.long
def test_a_rank_is_cut_off_and_the_job_trains_on_and_checkpoints(server, proxy, world, tmp_path):
    ranks, flag = world(3), tmp_path / "enough"
    ranks.join(server.endpoint, server.endpoint, proxy.endpoint)
    ranks.start(
        "while True:\n"
        f"    done = torch.tensor([int(os.path.exists({str(flag)!r}))])\n"
        "    dist.all_reduce(done)\n"
        "    if done: break\n"
        "    if rank == 0: store.add('steps', 1)\n"
        "    time.sleep(0.05)\n"
        "total()"
    )
    cut_off(proxy)
    until(lambda: server.status().members[2].cut_off, "its peers to vouch")
    until(lambda: server.status().members[2].silent_for > 2 * server.lease)
    flag.touch()
    healthy(ranks)
    with pytest.raises(rdzv.JoinError, match="still running"):
        server.join(0, 1)

    checkpoint(ranks, 2.5 * server.lease)
    healthy(ranks)

    ranks[2].start("total()")  # Its own side: it waits for the others, and cannot ask the server.
    until(lambda: any(one.get("age", 0) > 1.5 * server.lease for one in ranks[2].pending()))
    ranks[0].start("total()")
    ranks[1].start("total()")
    healthy(ranks)

    ranks.start("dist.barrier(dist.new_group()); total()")  # This needs it, and so waits for it.
    server.await_blocked(0, 1)
    proxy.refusing = False
    healthy(ranks)
    assert [rank.log for rank in ranks] == ["", "", ""]


def test_a_final_death_of_a_rank_that_trains_on_breaks_no_checkpoint(server, proxy, world):
    ranks = world(2)
    ranks.join(server.endpoint, proxy.endpoint)
    cut_off(proxy)
    assert "PeerFailedError" in ranks[0].run("store.get('never')")
    ranks.start(f"train({server.lease / 2}) and total()")
    healthy(ranks)
    checkpoint(ranks, 2.5 * server.lease)
    healthy(ranks)
    assert "It is left alone" in ranks[0].log


def test_a_rank_that_is_back_in_contact_is_not_gone_until_it_goes_again(server, proxy, world):
    ranks = world(2)
    ranks.join(server.endpoint, proxy.endpoint)
    cut_off(proxy)
    assert "PeerFailedError" in ranks[0].run("store.get('never')")
    proxy.refusing = False
    until(lambda: not ranks[0].run("store._member.status.ended.peers_gone"))
    checkpoint(ranks, 2 * server.lease)
    healthy(ranks)
    assert "rank 1 (" in ranks[1].log

    ranks[1].child.freeze()
    assert ranks[0].run("total()").startswith("raised RuntimeError")


def test_a_rank_that_was_paused_while_nobody_needed_it_runs_on(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks[1].child.freeze()
    until(lambda: server.status().members[1].state == MemberStatus.DEAD)
    assert ranks[0].run("store.add('n', 1)") == 1
    ranks[1].child.thaw()
    until(lambda: "alive after all" in ranks[0].log)
    ranks.start("dist.barrier(dist.new_group()); total()")
    healthy(ranks)
    generation = server.status().generation
    assert (generation.state, generation.withdrawn[0].rank) == (GenerationSummary.RUNNING, 1)


def test_a_barrier_that_does_not_need_the_dead_rank_is_not_broken(server, world):
    ranks = world(3)
    ranks.join(server.endpoint)
    ranks.run("pair = dist.new_group([0, 1])")
    ranks[2].child.kill()
    pair = type(ranks)(ranks[:2])
    pair.start(f"time.sleep({3 * server.lease} * rank); dist.barrier(pair); 2")
    healthy(pair)
    assert "rank 2 (" in ranks[0].log


def test_collectives_that_fail_on_a_killed_rank_do_not_vouch_for_it(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks[0].start(
        "while not store._member.status.cause.kind:\n"
        "    try: total()\n"
        "    except RuntimeError: time.sleep(0.05)"
    )
    ranks[1].child.kill()
    assert ranks[0].result() is None
    assert server.status().generation.cause.kind == Cause.CLOSED


def test_a_rank_that_has_destroyed_its_group_may_exit_abruptly(server, world):
    ranks = world(2)
    ranks.join(server.endpoint, options="on_failure='exit'")
    ranks[1].start("dist.destroy_process_group(); os._exit(0)")
    until(lambda: server.status().members[1].state == MemberStatus.LEFT)
    assert ranks[0].run("dist.destroy_process_group(); store.add('n', 1)") == 1
    assert server.join(0, 1).generation == 2  # Rank 0 is done too, and so in no rerun's way.
    assert (ranks[0].run("1 + 1"), ranks[0].log) == (2, "")


@pytest.mark.long
def test_a_job_can_ask_for_a_longer_lease(server, world):
    ranks = world(2)
    ranks.join(server.endpoint, options="lease_ttl='10m'")
    ranks[1].child.freeze()
    ranks[0].start("store.get('late')")
    until(lambda: server.status().members[1].silent_for > 2 * (server.lease + server.grace))
    ranks[1].child.thaw()
    ranks[1].run("store.set('late', 'but alive')")
    assert ranks[0].result() == b"but alive"


def test_a_presumed_death_counts_for_nothing_while_the_server_is_away(server, proxy, world):
    ranks = world(2)
    ranks.join(server.endpoint, proxy.endpoint)
    cut_off(proxy)
    until(lambda: "rank 1 (" in ranks[0].log)
    server.kill()
    checkpoint(ranks, 2 * server.lease)
    healthy(ranks)


@pytest.mark.parametrize("on_failure", ["abort", "exit"])
def test_the_server_goes_away_and_comes_back_with_no_state(server, world, on_failure):
    ranks = world(2)
    ranks.join(server.endpoint, options=f"on_failure={on_failure!r}")
    ranks[0].start("total()")
    server.kill()
    until(lambda: any(one.get("age", 0) > 1.5 * server.lease for one in ranks[0].pending()))
    shutil.rmtree(server.state)
    server.start()
    assert "UnavailableError" in ranks[1].run("store.get('key')")
    ranks[1].start(f"time.sleep({1.5 * server.lease}); total()")
    healthy(ranks)


def test_joining_again_is_no_failure_of_the_earlier_membership(server, world):
    ranks = world(2)
    for generation in (1, 2, 3):
        assert ranks.join(server.endpoint, options="on_failure='exit'") == generation
    ranks.start("train(1) and total()")
    healthy(ranks)
    assert [rank.log for rank in ranks] == ["", ""]
    count = "sum(thread.name == 'rdzv-watch' for thread in threading.enumerate())"
    until(lambda: ranks[0].run(count) == 1)
