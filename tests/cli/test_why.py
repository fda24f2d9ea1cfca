"""`rdzv why` on real jobs."""

import asyncio
import re
import sys
import textwrap
from unittest.mock import Mock

import pytest

from rdzv_proto.address import Address
from rdzv_server.access import Guard
from rdzv_server.core import Limits, Timing
from rdzv_server.diagnosis import why
from rdzv_server.engine import Engine
from rdzv_server.journal import open_journal
from rdzv_server.rpc.files import Files
from rdzv_server.rpc.server import start as start_rpc
from tests.cli import crowd
from tests.support import until

GLOO = """
    import sys, torch, torch.distributed as dist
    from rdzv_torch import RobustStore

    rank = int(sys.argv[2])
    store = RobustStore(sys.argv[1], job="job", rank=rank, world_size=3)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=3)

    def next_epoch():
        store.get("seed")

    def train_step():
        dist.all_reduce(torch.ones(4))

    for step in range(4 if rank == 1 else 5):
        train_step()
    next_epoch()
"""


@pytest.mark.slow
@pytest.mark.long
def test_a_stuck_gloo_job(server, cli, processes, tmp_path):
    for rank in range(3):
        script = tmp_path / f"node-{rank}" / "train.py"  # As where each node gets its own copy.
        script.parent.mkdir()
        script.write_text(textwrap.dedent(GLOO))
        processes.start(sys.executable, script, server.endpoint, rank)
    until(lambda: "all_reduce" in cli.await_verdict("stuck")["verdict"])
    out = cli("why", "job")
    assert re.match(
        r"rank 1 \(\S+\) has not entered all_reduce 5; ranks 0 and 2 have waited in it for .* s\. "
        r"Rank 1 has been waiting for the key 'seed' for ",
        out,
    )
    assert re.search(
        r"^rank 1 .*in next_epoch: store.get\(\"seed\"\).*"
        r"^ranks 0 and 2 .*in train_step: dist.all_reduce",
        out,
        re.MULTILINE | re.DOTALL,
    )
    # Nothing of rdzv's or gRPC's own threads, and nothing of their insides.
    stacks = cli.json("why", "job")["stacks"]
    assert [(group["ranks"], group["main"]) for group in stacks] == [([1], True), ([0, 2], True)]
    assert not re.search(r"_connection\.py|grpc/", cli("why", "job", "--all"))


RANK = """
    import ctypes, sys, time, rdzv

    group = rdzv.join(sys.argv[1], "job", int(sys.argv[2]), 2)
    exec(sys.argv[3])
"""


def start(processes, server, *sources):
    return [processes.python(RANK, server.endpoint, *each) for each in enumerate(sources)]


@pytest.mark.slow
def test_a_rank_that_holds_the_gil_is_stalled_and_does_not_hold_up_the_answer(
    server, cli, processes
):
    start(processes, server, "group.barrier('ready')", "ctypes.PyDLL(None).sleep(600)")
    until(lambda: "barrier 'ready'" in cli.await_verdict("stalled")["verdict"])
    diagnosis = until(lambda: (d := cli.json("why", "job"))["stacks"] and d)
    assert diagnosis["suspects"] == diagnosis["unanswered"] == [1]
    assert [group["ranks"] for group in diagnosis["stacks"]] == [[0]]
    assert "No stack from rank 1" in cli("why", "job")


@pytest.mark.slow
def test_a_polled_key(server, cli, processes):
    start(processes, server, "group.barrier()", "while not group.check(['seed']): time.sleep(0.1)")
    assert "Rank 1 has been polling the key 'seed'" in cli.await_verdict("stuck")["verdict"]


@pytest.mark.slow
def test_a_moving_job_is_never_called_stuck(server, cli, processes):
    loop = "for n in range(10**6): group.progress(step=n); group.barrier(); group.check(['stop'])"
    start(processes, server, *[loop + "; time.sleep(0.02)"] * 2)
    cli.await_verdict("moving")
    kinds = set()

    def polled_for_a_lease():
        kinds.add(cli.json("why", "job")["kind"])
        status = server.status()
        return status.now_unix - status.generation.sealed_unix > server.lease

    until(polled_for_a_lease)
    assert "moving" in kinds and "stuck" not in kinds


def test_a_failed_generation_shows_the_first_traceback_and_then_the_later_death(
    server, cli, processes
):
    for child in start(processes, server, "group.get('k')", "raise ValueError('bad \\x1b[2J')"):
        child.wait()
    out = cli("why", "job")
    assert re.match(r"generation 1 failed .* ago: rank 1 .* failed with ValueError: bad", out)
    assert re.search(r"Traceback.*\nValueError: bad \\x1b\[2J\n.* later: rank 0 ", out, re.DOTALL)
    assert "\x1b" not in out


def test_a_gathering_then_a_finished_job(server, cli, background):
    first = background(server.join, 0, 2)
    server.await_joiners(1)
    assert "1 of 2 ranks have joined job. Missing: rank 1." in cli("why", "job")
    server.join(1, 2).close()
    first.result().close()
    assert cli.await_verdict("finished")["verdict"].startswith("generation 1 ended")


@pytest.mark.parametrize(
    ("size", "run_id", "lead", "side"),
    [(3, None, "the world size", "world size 3"), (2, "b", "the run id", "run id 'b'")],
)
def test_ranks_that_disagree_are_told_so_once(server, cli, background, size, run_id, lead, side):
    background(server.join, 0, 2)
    background(lambda: server.join(1, size, run_id=run_id))
    out = until(lambda: "disagree" in (o := cli.run("why", "job").out) and o)
    (paragraph,) = out.partition("\n\n")[0].splitlines()
    assert paragraph.startswith(f"the ranks disagree on {lead}: ")
    assert f"{side} on rank 1 (" in paragraph
    cli("abort", "job")


@pytest.mark.slow
def test_two_locks_in_opposite_order(server, cli, background):
    def take(group, first, second):
        with group.lock(first):
            group.barrier("both")
            with group.lock(second):
                pass

    for group, order in zip(server.world(2), ("ab", "ba"), strict=True):
        background(take, group, *order)
    diagnosis = cli.await_verdict("stuck")
    assert re.search(r"rank 0 \S+ holds the lock 'a' and [^;]* the lock 'b'", diagnosis["verdict"])
    assert re.search(r"rank 1 \S+ holds the lock 'b' and [^;]* the lock 'a'", diagnosis["verdict"])
    assert "same order" in diagnosis["details"][0]
    cli("abort", "job")


def test_an_abort_is_told_once(server, cli, background):
    def wait(group):
        with group:
            group.get("never")

    for rank, group in enumerate(server.world(2)):
        background(wait, group)
        server.await_blocked(rank)
    cli("abort", "job", "--reason", "bad data")
    out = until(lambda: "Ranks 0-1 then stopped with that error." in (o := cli("why", "job")) and o)
    assert out.count("bad data") == 1


def test_rdzvs_own_frames_show_their_package(server, cli, processes):
    source = "import sys, rdzv; rdzv.join(sys.argv[1], 'job', 0, 1).get('never')"
    processes.python(source, server.endpoint)
    server.await_blocked(0)
    until(lambda: re.search(r"^  rdzv/_\w+\.py:\d+ in ", cli("why", "job"), re.MULTILINE))


def test_the_launchers_job_is_looked_at_too(server, cli, background):
    background(server.join, 0, 2, "job/nodes")
    server.await_joiners(1, "job/nodes")
    assert "1 of 2 ranks have joined job/nodes" in cli("why", "job").splitlines()[0]
    assert cli.json("status", "job")["job"] == "job/nodes"
    server.world(1)
    assert "Its launchers (job/nodes): the gathering has not sealed" in cli("why", "job")
    assert cli.json("why", "job")["launchers"]["kind"] == "gathering"
    assert cli("abort", "job") == (
        "Aborted job: ended generation 1.\nAborted job/nodes: turned 1 joiner away.\n"
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_thousand_ranks_fit_one_screen(start_server, cli, processes):
    server = cli.server = start_server(state="memory", lease=30)
    crowd.start(processes, server.endpoint, "job", 1000, 500)
    until(lambda: cli.await_verdict("stuck")["unanswered"] == [500])
    out = until(lambda: "ranks 0-1, 3-499 and 501-999" in (o := cli("why", "job")) and o)
    assert out.startswith("rank 2 (gpu-000) has not entered all_reduce 1042; ranks 0-1 and 3-999 ")
    assert len(out.splitlines()) <= 24
    assert len(cli("status", "job").splitlines()) <= 10


def test_concurrent_callers_share_a_round_that_outlives_one_of_them_and_keeps_nothing():
    async def scenario():
        engine = Engine(open_journal("memory"), Timing(lease_ttl=300), Limits(), Mock())
        running = asyncio.create_task(engine.run())
        await engine.settled.wait()
        rpc, port = await start_rpc(engine, Address("127.0.0.1", 0), Guard(), None, Files())
        seated = asyncio.Queue()
        members = [
            asyncio.create_task(
                crowd.member(f"127.0.0.1:{port}", "job", rank, 3, rank == 1, seated.put_nowait)
            )
            for rank in range(3)
        ]
        try:
            for _ in members:
                await seated.get()
            job = engine.core.job("job")
            impatient, *callers = (asyncio.create_task(why(engine, job)) for _ in range(3))
            await asyncio.sleep(0)
            impatient.cancel()
            first, second = await asyncio.gather(*callers)
            assert first is second
            assert first.stacks and 1 in first.unanswered
            kept = engine.core._members("job")
            assert len(kept) == 3 and not any(m.inspection or m.asked for m in kept)
            assert await why(engine, job) is not first
        finally:
            await rpc.stop(None)
            running.cancel()
            await asyncio.wait([running, *members])

    asyncio.run(scenario())
