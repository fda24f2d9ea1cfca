"""Every later version must still open the state folders in baseline/."""

import shutil

import pytest

import rdzv
from rdzv_proto.v1.journal_pb2 import Entry, Record, Wrote
from rdzv_proto.v1.types_pb2 import GenerationSummary
from rdzv_server.core import Core, Limits, Timing
from rdzv_server.journal.base import FORMAT_VERSION
from tests.journal.conftest import snapshot
from tests.journal.write_baseline import BASELINES, UNACKNOWLEDGED, member

NAMES = sorted(folder.name for folder in BASELINES.iterdir())


@pytest.fixture(params=NAMES)
def state(request, tmp_path):
    return shutil.copytree(BASELINES / request.param, tmp_path / "state")


def test_the_newest_baseline_holds_every_kind_of_record(journals, tmp_path):
    assert {f"format-{number + 1}" for number in range(FORMAT_VERSION)} <= set(NAMES)
    state = shutil.copytree(BASELINES / NAMES[-1], tmp_path / "state")
    entries = journals(state).load(0).entries
    records = [record for entry in entries for record in Entry.FromString(entry).records]
    kinds = {field.name for field in Record.DESCRIPTOR.oneofs_by_name["kind"].fields}
    assert {record.WhichOneof("kind") for record in records} == kinds
    effects = {record.wrote.effect for record in records if record.HasField("wrote")}
    assert effects >= set(Wrote.Effect.values()) - {Wrote.NONE}


def test_its_ended_jobs_are_remembered(journals, state):
    # With no server, which would collect them for their age.
    core, tail = Core(Timing(), Limits()), journals(state).load(0)
    core.replay(tail.entries, tail.commit)
    ledger = core._ctx.ledger
    assert ledger.jobs["new-finished"].generation.summary.state == GenerationSummary.FINISHED
    assert "ValueError: bad batch" in ledger.jobs["new-failed"].generation.summary.cause.summary
    assert "collected-finished" not in ledger.jobs and ledger.high_water > 0
    running = ledger.jobs["running"]
    assert running.archive.history[-1].number == running.generation.number - 1


def test_it_is_marked_with_todays_format_before_anything_new_is_written(start_server, state):
    before = (state / "FORMAT").read_text()
    assert int(before) <= FORMAT_VERSION
    start_server(state=state, lease=300)
    assert (state / "FORMAT").read_text() == f"{FORMAT_VERSION}\n"


def test_it_takes_a_snapshot_of_todays_and_opens_again(journals, state):
    def replayed(journal):
        core, tail = Core(Timing(), Limits()), journal.load(0)
        core.replay(tail.entries, tail.commit)
        return core

    core = replayed(journal := journals(state))
    snapshot(journal, core.durable, core.snapshot())
    journal.append(core.durable + 1, b"")
    journal.close()
    again = replayed(journals(state))
    assert again.durable == core.durable + 1 and list(again.snapshot()) == list(core.snapshot())
    assert int((state / "LAST_COMMIT").read_text()) == again.durable


def test_its_running_job_goes_on(start_server, state):
    server = start_server(state=state, lease=300)
    one = member(server, "running", 1, 2, first_request=UNACKNOWLEDGED)
    try:
        assert (one.add("once", 1), one.get("once")) == (1, b"1")
        for tag in ("snapshot", "log"):
            assert one.multi_get([f"{tag}/text", f"{tag}/count"]) == [b"hello \xff", b"7"]
            assert not one.check([f"{tag}/gone"])
            assert (one.queue_pop(f"{tag}/queue"), one.queue_len(f"{tag}/queue")) == (b"b", 1)
            assert one.all_gather(f"{tag}/open", "from 1") == [b"from 0", b"from 1"]
            with (
                one.lock(f"{tag}/released"),
                pytest.raises(rdzv.WaitTimeoutError, match=r"rank 0 \(node-0"),
                one.lock(f"{tag}/held", timeout=0.1),
            ):
                pass
    finally:
        one.close()
