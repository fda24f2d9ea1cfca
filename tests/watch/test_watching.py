"""What heartbeats and inspections say of collectives."""

from types import SimpleNamespace

import pytest

from tests.support import until

pytestmark = pytest.mark.slow


def counters(server, rank):
    member = next(member for member in server.status().members if member.rank == rank)
    return {one.group: (one.enqueued, one.completed) for one in member.progress.groups}


def pending(rank):
    (one,) = until(lambda: [one for one in rank.pending() if one.get("age", 0) > 0.3])
    return {name: value for name, value in one.items() if name != "age"}


def test_counters_show_who_has_not_entered_a_collective(server, world):
    ranks = world(3)
    ranks.join(server.endpoint)
    ranks.run("pair = dist.new_group([0, 2]); total(); store.progress(step=7)")
    ranks[0].start("dist.all_reduce(t, group=pair)")
    until(lambda: counters(server, 0) == {"0": (2, 2), "1": (1, 0)})
    until(lambda: counters(server, 2) == {"0": (2, 2), "1": (0, 0)})
    assert server.status().members[0].progress.step == 7
    assert pending(ranks[0]) == {
        "group": "1",
        "name": "all_reduce",
        "sequence": "1",
        "ranks": [0, 2],
    }
    assert ranks[2].pending() == []
    until(lambda: ranks[0].pending()[0]["age"] > 1)
    ranks[2].run("dist.all_reduce(t, group=pair)")
    ranks[0].result()
    until(lambda: counters(server, 0)["1"] == (1, 1))
    assert ranks[0].pending() == []


def test_a_later_generation_shows_nothing_of_an_earlier_one(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks.run("dist.barrier(dist.new_group()); [total() for _ in range(9)]")
    ranks.join(server.endpoint)
    until(lambda: counters(server, 0) == {"0": (1, 1)})


def test_send_and_receive_show_their_peer_and_age(server, world):
    ranks = world(3)
    ranks.join(server.endpoint)
    ranks.run("pair = dist.new_group([1, 2])")
    ranks[1].start("dist.send(t, 2, group=pair)")
    ranks[0].start("dist.recv(t, 2)")
    assert pending(ranks[1]) == {"group": "1", "name": "send", "peer": 2, "ranks": [1, 2]}
    assert pending(ranks[0]) == {"group": "0", "name": "recv", "peer": 2}
    until(lambda: ranks[0].pending()[0].get("age", 0) > 1)
    ranks[2].run("dist.recv(t, 1, group=pair); dist.send(t, 0)")
    ranks.results()
    until(lambda: counters(server, 2) == {"0": (2, 2), "1": (1, 1)})


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("dist.irecv(t, 1).wait()", "recv"),
        (
            "works = [dist.irecv(t, 1)]\ndef finish(work): return work.wait()\nfinish(*works)",
            "wait",
        ),
    ],
)
def test_a_bare_wait_shows(server, world, source, name):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks[0].start(source)
    assert pending(ranks[0]) == {"name": name}
    ranks[1].run("dist.send(t, 0)")
    assert ranks[0].result() is True


def test_an_inspection_keeps_nothing_of_the_training_loop_alive(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks[0].start(
        "def step():\n"
        "    activations = torch.zeros(1000); kept = __import__('weakref').ref(activations)\n"
        "    work = dist.irecv(t, 1); work.wait()\n"
        "    del activations\n"
        "    return kept() is None\n"
        "step()"
    )
    assert pending(ranks[0]) == {"name": "recv"}
    ranks[1].run("dist.send(t, 0)")
    assert ranks[0].result() is True


@pytest.mark.long
def test_without_a_recorder_frames_still_tell_and_release(server, fresh_world):
    ranks = fresh_world(2)
    ranks.run("del torch._C._distributed_c10d._dump_fr_trace")  # As in torch 2.4.
    ranks.join(server.endpoint)
    ranks[0].start("total()")
    until(lambda: counters(server, 0) == {"0": (2, 2)})
    assert pending(ranks[0]) == {"group": "0", "name": "all_reduce", "sequence": "2"}
    assert ranks[0].log == ""
    ranks[1].child.freeze()
    assert ranks[0].result().startswith("raised RuntimeError")


def test_exit_is_clean_while_the_watch_is_inside_torch(server, processes):
    script = """
        import sys, torch, torch.distributed as dist
        from rdzv_torch import RobustStore, _watch

        _watch._SAMPLE_EVERY = 0
        store = RobustStore(sys.argv[1], "job", 0, 1)
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
        store._member.close = store._member.leave = lambda *_: None
         # So that nothing but the gate stops it.
        for _ in range(20):
            dist.barrier(dist.new_group())
    """
    child = processes.python(script, server.endpoint)
    assert (child.wait(), child.err) == (0, "")


def test_an_idle_ranks_readings_do_not_grow_with_the_groups_it_has_destroyed(monkeypatch):
    from rdzv_torch import _counters, _recorder

    read, now = [], 0.0

    def counters(backend):
        read.append(destroyed)
        return dict.fromkeys(range(destroyed), _recorder.Counters(1, 1))

    monkeypatch.setattr(_recorder, "counters", counters)
    monkeypatch.setattr(_counters, "time", SimpleNamespace(monotonic=lambda: now))
    live = {("nccl", "0"): SimpleNamespace(uid=0)}
    for destroyed in (100, 10_000):  # noqa: B007  The fake recorder reads it.
        readings = _counters.Readings()
        for now in range(1000):  # noqa: B007  The clock reads it.
            readings.update(live, at_any_cost=False)
    assert read.count(100) == 1000
    assert read.count(10_000) * 10_000 < 2 * read.count(100) * 100
