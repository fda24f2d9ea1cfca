"""What is remembered of a job, on a simulated clock: its time, its launches and their bounds."""

import pytest

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Saved
from rdzv_proto.v1.types_pb2 import GenerationSummary, Progress
from rdzv_server.core.state import archive
from tests.simulation.stage import Stage

DAY = 86400


def restart_from_a_snapshot(stage):
    stage.take_snapshot()
    stage.start_server()


def train(stage, ranks, seconds):
    end = stage.now + seconds
    for rank in ranks:
        rank.progress = lambda: Progress(step=int(min(stage.now, end)))
    stage.wait(seconds)


def asked(stage, seconds):
    """When the core asks for a diagnosis meanwhile, from now."""
    start, times, ready = stage.now, [], stage.core.ready

    def spy(save):
        result = ready(save)
        times.extend(stage.now - start for event in result.events if event.kind == "ask")
        return result

    stage.core.ready = spy
    stage.wait(seconds)
    del stage.core.ready
    return times


def test_time_is_split_into_phases():
    stage = Stage()
    stage.wait(1)  # A time of 0 stands for none.
    zero = stage.join(rank=0, world_size=2)
    stage.wait(20)
    one = stage.join(rank=1, world_size=2)
    stage.wait(30)
    train(stage, [zero, one], 100)
    stage.wait(60)
    assert stage.core.job("job").trouble() == "hung"
    stage.core.abort("job", "")
    spent = stage.core.job("job").spent()
    heartbeat = 5
    assert spent.gathering == pytest.approx(20)
    assert spent.startup == pytest.approx(30, abs=heartbeat)
    assert spent.training == pytest.approx(100, abs=heartbeat)
    assert spent.detection == pytest.approx(60, abs=heartbeat)
    assert (spent.generations, spent.failures) == (1, 0)


def test_totals_outlast_the_history_and_every_generation_in_it_keeps_its_traceback():
    stage = Stage()
    for number in range(1, 41):
        (rank,) = stage.launch(1)
        stage.core.save_diagnosis("job", Saved(generation=number, diagnosis=b"%d" % number))
        stage.settle(2)
        rank.leave(pb.Failure(summary="ValueError", traceback=f"line {number}"))
        stage.settle()
    for _ in range(2):
        job = stage.core.job("job")
        assert [one.cause.traceback for one in job.generations()] == [
            f"line {number}" for number in range(40, 7, -1)
        ]
        assert (job.diagnoses(7), job.diagnoses(8)) == ([], [b"8"])
        spent = job.spent()
        assert (spent.generations, spent.failures, spent.training) == (40, 40, pytest.approx(80))
        restart_from_a_snapshot(stage)


def test_the_oldest_diagnoses_make_room(monkeypatch):
    monkeypatch.setattr(archive, "SAVED_BYTES", 250)
    stage = Stage()
    for job in "cab":
        stage.join(job=job, rank=0, world_size=1)
        stage.core.save_diagnosis(job, Saved(generation=1, diagnosis=bytes(100)))
    stage.settle()
    restart_from_a_snapshot(stage)
    assert [bool(stage.core.job(job).diagnoses(1)) for job in "cab"] == [False, True, True]


def test_a_hang_is_asked_about_ever_more_rarely_and_usual_pauses_are_not():
    stage = Stage()
    ranks = stage.launch(2)
    train(stage, ranks, 20)
    first, second, third = asked(stage, 400)
    assert 15 <= first < 25 and second > 3 * first and third > 3 * second
    stage = Stage()
    ranks, counts = stage.launch(2), []
    for _ in range(4):
        train(stage, ranks, 10)
        counts.append(len(asked(stage, 30)))
    assert counts == [1, 0, 0, 0] and stage.core.job("job").trouble() == ""


def test_ages_of_progress_and_of_calls_outlast_a_restart():
    stage = Stage()
    ranks = stage.launch(2)
    train(stage, ranks, 20)
    ranks[0].submit(pb.Request(get=pb.Keys(keys=[b"seed"])), lambda: None, stage.now)
    stage.wait(100)
    unmoved_for = stage.core.job("job").members().status(0).unmoved_for
    assert 95 <= round(unmoved_for, 6) <= 100  # The last step is seen at the next heartbeat.
    stage.start_server()
    for rank in ranks:
        stage.connect(rank)
    member = stage.core.job("job").members().status(0)
    assert member.waits[0].age == pytest.approx(100)
    assert member.unmoved_for == pytest.approx(unmoved_for)
    assert 95 <= round(stage.core.job("job").spent().detection, 6) <= 100


def test_keys_go_after_a_day_and_the_record_after_a_week():
    stage = Stage()
    zero, one = stage.launch(2)
    stage.call(zero, set=pb.Pairs(keys=[b"k"], values=[b"v"]))
    for rank in (zero, one):
        stage.disconnect(rank)
    stage.settle(0.9 * DAY)
    assert stage.core.job("job").outline().key_count == 1
    stage.settle(0.2 * DAY)
    job = stage.core.job("job").outline()
    assert (job.key_count, job.generation.state) == (0, GenerationSummary.LOST)
    stage.settle(5.8 * DAY)
    assert stage.core.job("job")
    stage.settle(0.2 * DAY)
    assert not stage.core.job("job")


def test_a_launch_that_never_sealed_says_who_was_missing_or_claimed_twice():
    stage = Stage()
    joiners = [stage.join(rank=rank, world_size=6) for rank in (0, 1, 1, 4)]
    for joiner in joiners:
        if joiner in stage.links:
            stage.wait(1)
            stage.disconnect(joiner)
    stage.wait(5)
    restart_from_a_snapshot(stage)
    stage.wait(5)
    launch = stage.core.job("job").unsealed
    assert "3 of 6 ranks joined. Missing: ranks 2-3 and 5." in launch.summary
    assert "Rank 1 of job was claimed twice" in launch.summary and launch.missing == [2, 3, 5]
    stage.launch(1)
    assert stage.core.job("job").unsealed is None


def test_a_joiner_that_only_reconnects_leaves_no_record():
    stage = Stage()
    zero = stage.join(rank=0, world_size=2)
    stage.disconnect(zero)
    stage.wait(1)
    stage.connect(zero)
    stage.wait(10)
    assert not stage.core.job("job").outline().unsealed
