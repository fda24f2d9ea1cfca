"""The examples that need neither Ray nor JAX."""

import re
import sys

import pytest

from tests.support import until
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


def why(processes, server, job, *wanted):
    """Asks until the answer has all that is wanted: the ranks take their time to get stuck."""

    def answer():
        text = processes.run("rdzv", "why", job, RDZV_ENDPOINT=server.endpoint).out
        return text if all(re.search(one, " ".join(text.split())) for one in wanted) else None

    return until(answer, f"`rdzv why` to say {wanted}", timeout=60)


@pytest.mark.long
def test_ddp(launch):
    for rank, child in enumerate(launch("ddp", 2)):
        assert (child.wait(), child.err) == (0, "")
        assert f"generation 1, rank {rank}: the weight is 3.00" in child.out


def test_each_run_shares_a_nccl_id_of_its_own(launch):
    def ids():
        children = launch("nccl_unique_id", 2)
        assert [child.wait() for child in children] == [0, 0]
        return {child.expect(r"has the id (\w+)")[1] for child in children}

    first, second = ids(), ids()
    assert len(first) == len(second) == 1
    assert first != second


@pytest.mark.parametrize("flags", [(), ("--poll",)], ids=["blocked", "polling"])
@pytest.mark.long
def test_uneven_loaders_are_explained_and_can_be_aborted(launch, processes, server, flags):
    children = launch("uneven_loaders", 2, *flags)
    until(
        lambda: [
            m.progress.groups[:] for m in server.status("loaders").members if m.progress.groups
        ]
    )
    how = "poll" if flags else "wait"
    why(processes, server, "loaders", rf"(?i)rank 1\b.*{how}.*shared-seed/1", "all_reduce 10")
    assert processes.run("rdzv", "abort", "loaders", RDZV_ENDPOINT=server.endpoint).wait() == 0
    assert children[0].wait() == 1
    assert "was ended with `rdzv abort`" in children[0].err
    if flags:
        assert "all_reduce 10" in children[0].err
    else:
        # Rank 1 exits too, and its closing sockets race with rdzv to release rank 0.
        assert re.search("all_reduce 10|the first failure was not in this process", children[0].err)
        assert children[1].wait() == 1
        assert "PeerFailedError" in children[1].err


@pytest.mark.long
def test_pipeline_stages_are_explained(launch, processes, server):
    launch("pipeline_steps", 3)
    until(lambda: any(m.progress.phase == "loss" for m in server.status("pipeline").members))
    why(processes, server, "pipeline", r"send\W+to rank 1", r"from rank 1", "broadcast", "loss")


@pytest.mark.long
def test_the_progress_deadline_ends_the_pipeline(launch, server):
    children = launch("pipeline_steps", 3, RDZV_PROGRESS_DEADLINE="4s")
    for child in children:
        assert child.wait() == 1
        assert "Nothing has moved in pipeline" in child.err


def test_ranks_that_race_for_the_mutex_time_out(launch):
    children = launch("vendor_mutex", 8, "--no-lock")
    for child in children:
        assert child.wait() == 1
        assert "the vendor library could not get its mutex" in child.err


def test_the_lock_lets_all_ranks_through(launch):
    for rank, child in enumerate(launch("vendor_mutex", 8)):
        assert (child.wait(), child.out, child.err) == (0, f"rank {rank} is ready\n", "")


@pytest.mark.long
def test_regroup_ends_with_the_weights_of_an_undisturbed_run(processes, server):
    def start(count):
        path = ROOT / "examples" / "regroup.py"
        env = {"RDZV_ENDPOINT": server.endpoint, "STEPS": 80}
        return [processes.start(sys.executable, path, **env) for _ in range(count)]

    def weights(children):
        assert [child.wait() for child in children] == [0] * len(children)
        return {child.expect(r"weights (\w+) after 80 steps")[1] for child in children}

    def kill_at_work(rank, generation):
        def member():
            status = server.status("regroup")
            one = status.generation.number == generation and status.members[rank]
            return one and one.progress.step and one

        pid = until(member, "a step").process.pid
        (victim,) = (child for child in children if child.pid == pid)
        children.remove(victim)
        victim.kill()

    expected = weights(start(2))
    children = start(4)
    kill_at_work(0, 2)
    kill_at_work(1, 3)
    assert weights(children) == expected and len(expected) == 1
