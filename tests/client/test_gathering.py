"""Who is sealed into a generation, who is fenced, and who is refused."""

import signal

import pytest

import rdzv
from tests.support import until

pytestmark = pytest.mark.slow


def pids(server):
    return [member.process.pid for member in server.status().members]


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_a_joiner_that_died_before_the_seal_is_not_sealed_in(start_server, puppet, fate):
    server = start_server(lease=600)  # The dead joiner has all its lease left.
    dead, other, successor = puppet(), puppet(), puppet()
    dead.join(server.endpoint, 0, 2)
    server.await_joiners(1)
    getattr(dead.child, fate)()
    other.join(server.endpoint, 1, 2)
    reason = {
        "kill": "Missing: rank 0.",
        "freeze": f"pid {dead.pid}): frozen, or stuck in native code",
    }[fate]
    until(lambda: any(reason in each.reason for each in server.status().gatherings), reason)
    assert not server.status().members
    assert successor.join(server.endpoint, 0, 2).result() == other.result() == 1
    assert pids(server) == [successor.pid, other.pid]
    if fate == "freeze":
        dead.child.thaw()
        assert "claimed twice" in dead.result()


def test_the_interpreter_answers_the_roll_not_the_transport(server, puppet, background):
    busy = puppet()
    join = f"lambda: rdzv.join({server.endpoint!r}, 'job', 0, 2)"
    busy.ask(f"__import__('threading').Thread(target={join}).start()")
    server.await_joiners(1)
    busy.send("hold_gil(600)").child.expect("holding the GIL")
    with pytest.raises(rdzv.WaitTimeoutError, match=rf"roll call has no answer .*pid {busy.pid}"):
        server.join(1, 2, timeout=1)


def test_a_second_claim_displaces_the_first_whose_error_names_both(server, puppet):
    first, second = puppet(), puppet()
    first.join(server.endpoint, 0, 2)
    server.await_joiners(1)
    second.join(server.endpoint, 0, 2)
    error = first.result()
    assert error.startswith("JoinError: Rank 0 of job was claimed twice")
    assert error.index(f"pid {first.pid}") < error.index(f"pid {second.pid}")
    assert server.join(1, 2).generation == second.result() == 1


@pytest.mark.parametrize(
    ("size", "run_id", "named"), [(3, "", "world size 3"), (2, "other", "run id 'other'")]
)
def test_rivals_never_mix_and_are_named_at_once(server, puppet, size, run_id, named):
    rival = puppet().join(server.endpoint, 1, size, run_id=run_id)
    server.await_joiners(1)
    with pytest.raises(rdzv.WaitTimeoutError, match=rf"Missing: rank 1\..*{named}.*{rival.pid}"):
        server.join(0, 2, timeout=1)
    rival.child.expect("Other processes are gathering for job too.*world size 2, no run id")
    assert [group.generation for group in server.world(2)] == [1, 1]


def test_a_living_run_refuses_a_rerun_until_it_takes_over(server, puppets, background):
    old = puppets(server, 2)
    old[0].ask("group.set('k', 'old')")
    with pytest.raises(rdzv.WaitTimeoutError):
        server.join(0, 2, timeout=0.2, takeover=True)  # Incomplete, so it disturbs nobody.
    for refused in [background(server.join, rank, 2) for rank in range(2)]:
        error = refused.exception()
        assert isinstance(error, rdzv.JoinError)
        assert all(f"pid {rank.pid}" in str(error) for rank in old)
        assert "takeover=True" in str(error)
    assert old[1].ask("group.get('k')") == b"old"

    old[1].send("group.get('never')")
    server.await_blocked(1)
    new, _ = server.world(2, takeover=True)
    assert (new.generation, new.list_keys()) == (2, [])
    for error in (old[1].result(), old[0].ask("group.get('k')"), old[0].ask("group.add('n', 1)")):
        assert error.startswith("FencedError: Generation 1 of job was fenced")


def test_a_stalled_run_is_alive_and_refuses_a_rerun(start_server, puppets):
    server = start_server(lease=2, grace=0.5)
    (busy,) = puppets(server, 1)
    busy.send("hold_gil(600)").child.expect("holding the GIL")
    with pytest.raises(rdzv.JoinError, match=f"still running.*pid {busy.pid}"):
        server.join(0, 1)


@pytest.mark.parametrize("killed", [(0,), (0, 1)], ids=["one rank", "all ranks"])
def test_a_rerun_right_after_a_kill_is_not_refused(server, puppets, killed):
    old = puppets(server, 2)
    for rank in killed:
        old[rank].child.kill()
    assert [group.generation for group in server.world(2)] == [2, 2]
    if 1 not in killed:
        assert old[1].ask("group.check(['k'])").startswith("FencedError")


def test_a_thawed_zombie_cannot_touch_the_new_generation(server, puppets):
    (zombie,) = puppets(server, 1)
    zombie.ask("group.multi_set(['n/0', 'n/1'], ['old', 'old'])")
    assert zombie.ask("group.get('n/0')") == b"old"
    zombie.child.freeze()
    new = server.join(0, 1)
    zombie.send("group.get('n/1')").child.thaw()
    assert zombie.result().startswith("FencedError")
    assert zombie.ask("group.set('k', 'stale')").startswith("FencedError")
    assert (new.generation, new.list_keys()) == (2, [])


def test_joining_again_leaves_the_earlier_membership(server):
    old = server.world(2)
    assert [group.generation for group in server.world(2)] == [2, 2]
    with pytest.raises(rdzv.FencedError, match="joined the job again"):
        old[0].set("k", "v")


def test_a_gathering_outlasts_a_server_restart(server, background):
    first = background(server.join, 0, 2)
    server.await_joiners(1)
    server.restart()
    assert server.join(1, 2).generation == first.result().generation == 1


def test_ctrl_c_ends_a_join_and_gives_up_its_place(server, puppet):
    joiner = puppet().join(server.endpoint, 0, 2)
    server.await_joiners(1)
    joiner.child.signal(signal.SIGINT)
    assert joiner.result().startswith("KeyboardInterrupt")
    server.await_joiners(0)
    assert joiner.join(server.endpoint, 0, 1).result() == 1


def test_the_log_says_when_a_gathering_is_given_up(server):
    with pytest.raises(rdzv.WaitTimeoutError):
        server.join(0, 2, timeout=1)
    server.child.expect("job is no longer gathering with world size 2")
