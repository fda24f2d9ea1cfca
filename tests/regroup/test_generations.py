"""`generations` with real processes on gloo. The state is the sum of all the steps so far."""

import signal

import pytest

from tests.cli.conftest import Cli
from tests.support.nursery import Nursery

pytestmark = pytest.mark.slow

TRAIN = """
import datetime
real_init = dist.init_process_group
dist.init_process_group = lambda *args, **more: (cue("init"), real_init(*args, **more))

def main(always=None, last_call=0.2, gloo_timeout=1800, **options):
    step = total = 0
    options["group_options"] = {"timeout": datetime.timedelta(seconds=gloo_timeout)}
    for generation in generations("gloo", job="job", last_call=last_call, **options):
        with generation:
            cue("entry")
            if generation.survivors:
                dist.broadcast(state := torch.tensor([step, total]), generation.survivors[0])
                step, total = state.tolist()
            exec(always or "")
            news = {key: getattr(generation, key) for key in FIELDS}
            while True:
                cue("step")
                if leaving:
                    break
                dist.all_reduce(sums := torch.tensor([step + 1, int(os.path.exists("end"))]))
                step, total = step + 1, total + int(sums[0]) // generation.world_size
                generation.step(step)
                news = news and say(**news)
                if sums[1]:
                    break
                time.sleep(0.02)
    return [step, total]

leaving = []
FIELDS = ("number", "rank", "world_size", "previous_rank", "survivors")
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"


class Job(Nursery):
    def __init__(self, processes, server):
        super().__init__(processes, TRAIN, RDZV_ENDPOINT=server.endpoint)
        self.server, self.seen, self._end = server, 0, processes.folder / "end"

    def launch(self, names, spares="", **options):
        self.options = options
        self.start(*names, **options, **{"last_call": 600} if len(names) > 1 else {})
        self.trains(names)
        self.add(spares)
        self.server.await_joiners(len(spares))

    def add(self, names):
        self.start(*names, **self.options)

    def trains(self, names):
        """Waits until these have made a step in one new generation, in this order."""

        def fits(event):
            return event["number"] > self.seen and event["world_size"] == len(names)

        events = [self.first(name, "number", fits) for name in names]
        assert [event["rank"] for event in events] == list(range(len(names)))
        (self.seen,) = {event["number"] for event in events}
        return events

    def finish(self, names):
        self._end.touch()
        ((step, total),) = {tuple(self.result(name)) for name in names}
        assert total == step * (step + 1) // 2 > 0, "a step was lost, or made twice"


@pytest.fixture
def server(start_server):
    return start_server(lease=4, grace=2)


@pytest.fixture
def job(processes, server):
    return Job(processes, server)


def causes(server):
    return [one.cause for one in reversed(server.status().history)]


def test_spares_take_the_place_of_the_killed_and_the_last_one_is_let_go(processes, start_server):
    job = Job(processes, server := start_server(lease=600, grace=300))  # Neither may be awaited.
    job.launch("abc", spares="de", min_size=3, max_size=3)
    job.signal("b")
    job.first("a", "number", lambda event: event["number"] > 1)
    spare = server.status().members[1].process.host
    zero, new, _ = job.trains(f"a{spare}c")
    assert (zero["previous_rank"], new["previous_rank"], new["survivors"]) == (0, None, [0, 2])
    job.finish(f"a{spare}c")
    assert job.result("de".replace(spare, "")) == [0, 0]
    assert (causes(server)[0].host, causes(server)[0].consequence) == ("b", False)


def test_rank_0_dies_then_two_at_once_and_then_one_raises(job, server):
    job.launch("abcde", min_size=1, max_size=5)
    job.signal("a")
    assert job.trains("ebcd")[0]["previous_rank"] == 4
    job.signal("b")
    job.signal("c")
    job.trains("ed")
    job.cue("e", "step", "raise ValueError('bad batch')")
    assert job.result("e") == "ValueError: bad batch"
    job.trains("d")
    job.finish("d")
    assert "ValueError: bad batch" in causes(server)[-1].summary


def test_a_frozen_rank_is_left_behind_and_comes_back_as_a_newcomer(job):
    # If b thaws just as a send begins, only this time-out spares its process: see docs/hangs.md.
    job.launch("abc", min_size=2, max_size=3, gloo_timeout=45)
    job.signal("b", signal.SIGSTOP)
    job.trains("ac")
    job.signal("b", signal.SIGCONT)
    thawed = job.trains("acb")[2]
    assert (thawed["previous_rank"], thawed["survivors"]) == (None, [0, 1])
    job.finish("abc")


@pytest.mark.parametrize("point", ["init", "entry"])
def test_a_death_during_the_regroup_leaves_no_newcomer_as_the_source(point, job):
    job.launch("abc", spares="d", min_size=2, max_size=3)
    job.cue("b", point, KILL)  # While d, in rank 0's place, has no state yet.
    job.signal("a")
    assert job.trains("dc")[0]["survivors"] == [1]
    job.finish("dc")


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
def test_a_peer_that_goes_while_gloo_connects_is_left_behind(how, job):
    """It has published its address, so no call to the store tells the others."""
    job.launch("abc", spares="d", min_size=2, max_size=3)
    hook = f"""
def hook(self, key, value, real=rdzv_torch.RobustStore.set):
    real(self, key, value)
    self.check([key])
    rdzv_torch.RobustStore.set = real
    signal.raise_signal(signal.{how})
rdzv_torch.RobustStore.set = hook"""
    job.cue("b", "init", hook)
    job.signal("a")
    job.trains("dc")
    if how == "SIGSTOP":  # What it connects to now must not become anybody's default group.
        job.signal("b", signal.SIGCONT)
        job.trains("dcb")
    job.finish("dc")


def test_a_receive_may_wait_for_longer_than_a_lease(job, server):
    late = f"time.sleep({server.lease + 2}) or dist.send(torch.ones(1), 0)"
    always = f"({late}) if generation.rank else dist.recv(torch.ones(1), 1)"
    job.launch("ab", min_size=2, max_size=2, always=always, max_failures=1)
    job.finish("ab")
    assert job.seen == 1


def test_newcomers_and_drains_are_planned_and_a_stop_ends_the_loop(job, server):
    cli = Cli(server)
    job.launch("b", min_size=1, max_size=2)
    job.add("a")
    job.trains("ba")
    cli("drain", "b")
    job.trains("a")
    cli("resume", "b")
    job.trains("ab")
    cli("stop", "job", "--wait")
    assert job.result("a") == job.result("b")
    job.finish("ab")
    assert all(cause.planned for cause in causes(server)) and "regrouping" not in job.child.err


def test_a_restart_of_the_server_in_the_middle_of_a_regroup(job, server):
    job.launch("abc", min_size=2, max_size=3)
    server.kill()
    job.signal("c")
    job.child.expect("regrouping")
    server.start()
    job.trains("ab")
    job.finish("ab")


def test_too_few_wait_for_a_newcomer_and_then_give_up_with_the_cause(job, server):
    job.launch("ab", min_size=2, max_size=2, timeout=6)
    job.signal("b")
    server.await_joiners(1)
    job.add("c")
    assert job.trains("ac")[1]["survivors"] == [0]
    job.signal("c")
    error = job.result("a")
    assert "1 of at least 2" in error and "rank 1 (c, pid" in error


def test_a_job_that_fails_again_and_again_stops(job):
    timing_out = "generation.store.wait(['never'], 0.01)"
    job.start("a", "b", max_size=2, max_failures=3, always=timing_out)
    for name in "ab":
        assert "has failed 3 times with no new step" in job.result(name)
        assert "'never'" in job.result(name)


def test_a_rank_that_leaves_the_block_alone_is_told_so_and_the_rest_go_on(job):
    job.launch("ab", min_size=1, max_size=2, timeout=4)
    job.cue("a", "step", "leaving.append(True)")
    assert "All ranks must leave the block at the same step" in job.result("a")
    job.trains("b")
    job.finish("b")


def test_an_abort_ends_the_loop(job, server):
    job.launch("ab", max_size=2)
    Cli(server)("abort", "job", "--reason", "bad data")
    assert all("bad data" in job.result(name) or "gloo" in job.result(name) for name in "ab")
    assert server.status().generation.number == 1


def test_a_teardown_that_overruns_ends_the_process(job):
    job.launch("ab", min_size=1, max_size=2, teardown_timeout=0.5)
    job.cue("a", "step", "dist.destroy_process_group = lambda: time.sleep(999); say(hooked=True)")
    job.first("a", "hooked")
    job.signal("b")
    job.child.expect("ending the process, since its process group is not down after 500 ms")


LEAKS = """
import gc, threading, weakref

def main():
    counts, tensors = [], []
    for generation in generations("gloo", job="job", max_size=2):
        with generation:
            dist.all_reduce(tensor := torch.ones(1000))
            tensors.append(weakref.ref(tensor))
            generation.step(len(tensors))
            if len(tensors) in (20, 220):
                time.sleep(1)  # Threads and sockets of the generation before are still closing.
                gc.collect()
                held = sum(one() is not None for one in tensors)
                members = sum(type(one).__name__ == "BlockingMember" for one in gc.get_objects())
                threads, files = (len(os.listdir(f"/proc/self/{part}")) for part in ("task", "fd"))
                counts.append([threads, files, held, members])
            if len(tensors) < 220:
                dist.barrier()
                generation.store.wait(["never"], 0)
    return counts
"""


@pytest.mark.long
def test_200_regroups_leak_no_thread_socket_or_tensor(processes, start_server):
    server = start_server(state="memory", lease=15)
    ranks = Nursery(processes, LEAKS, RDZV_ENDPOINT=server.endpoint)
    ranks.start("a", "b")
    early, late = ranks.result("a")
    # gRPC's pool of threads grows and shrinks by itself.
    assert late[0] <= early[0] + 4 and late[1] <= early[1] + 2 and late[2:] == early[2:]
