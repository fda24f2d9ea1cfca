"""What only the etcd journal has: rivals, requests that land late, and keys open to others."""

import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from rdzv_server.journal import DeposedError, JournalError, StuckError, Tail
from rdzv_server.journal.etcd import election
from rdzv_server.journal.etcd.journal import PART_BYTES
from tests.failover.replicas import Replicas, await_active
from tests.journal.conftest import load, snapshot
from tests.support import until
from tests.support.processes import PATIENCE

pytestmark = pytest.mark.slow
LARGE = b"x" * (3 * PART_BYTES)


@pytest.fixture
def url(etcd):
    return etcd.url()


@pytest.fixture
def root(url):
    return f"/{url.rpartition('/')[2]}/"


@pytest.fixture
def writer(journals, url):
    journal = journals(url)
    assert journal.acquire(PATIENCE)
    return journal


def stop_renewing(journal):
    journal._election._closed.set()
    journal._election._keeper.join()


def fail_a_write(journal, after, landed):
    """After so many writes one reports failure. Returns a function that sends it again."""
    transact, calls = journal._client.transact, []

    def failing(conditions, then, otherwise=()):
        if otherwise:
            calls.append((conditions, then))
            if len(calls) == after + 1:
                if landed:
                    transact(conditions, then)
                raise StuckError("no answer")
        return transact(conditions, then, otherwise)

    journal._client.transact = failing
    return lambda: transact(*calls[after])


def test_a_deposed_writer_is_unsure_before_its_successor_starts(writer, journals, url):
    writer.append(1, b"a")
    stop_renewing(writer)
    successor = journals(url)
    assert successor.acquire(PATIENCE)
    assert not writer.sure()
    with pytest.raises(DeposedError):
        writer.append(2, b"late")
    assert not writer.holds()
    successor.append(2, b"b")
    assert load(successor).entries == [b"a", b"b"]


def test_a_lease_that_is_revoked_early_makes_no_second_writer(etcd, writer, journals, url):
    successor = journals(url)
    until(writer.sure)
    stop_renewing(writer)
    etcd.ctl("lease", "revoke", f"{writer._election._lease:x}", check=False)
    assert successor.acquire(PATIENCE)
    assert not writer.sure()


def test_a_living_writer_gets_over_a_revoked_lease(etcd, writer, journals, url):
    rival = journals(url)
    etcd.ctl("lease", "revoke", f"{writer._election._lease:x}")
    assert not rival.acquire(3)
    writer.append(1, b"still mine")


def test_a_writer_that_resigns_leaves_nothing_to_wait_for(etcd, writer, journals, url, root):
    writer.append(1, b"a")
    writer.close()
    assert not writer.sure()
    assert etcd.keys(root) == [root + "head", root + "log/0000000000000001/00000000"]
    assert journals(url).acquire(0)


@pytest.mark.parametrize("age", [0, 30])
def test_a_new_server_lets_an_older_one_take_over(journals, url, monkeypatch, age):
    """A cached DNS answer may lack the new one's address for 30 s."""

    def sleep(seconds):
        if seconds > election._LOOK_EVERY:
            assert old.acquire(0)

    now = 0.0
    monkeypatch.setattr(election, "_clock", lambda: now)
    monkeypatch.setattr(election, "time", SimpleNamespace(sleep=sleep))
    old = journals(url)
    now += 100
    new = journals(url)
    now += age
    assert not new.acquire(0)
    assert old.holds()


def test_a_standby_follows(writer, journals, url):
    standby = journals(url)
    writer.append(1, b"a")
    assert load(standby) == Tail([b"a"], 1, from_scratch=True)
    writer.append(2, LARGE)
    assert load(standby, 1) == Tail([LARGE], 2, from_scratch=False)
    with pytest.raises(DeposedError):
        standby.append(3, b"not the writer")


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("after", [0, 2])
def test_an_append_of_unknown_outcome_can_be_repeated(etcd, writer, root, after, landed):
    again = fail_a_write(writer, after, landed)
    with pytest.raises(StuckError):
        writer.append(1, LARGE)
    writer.append(1, LARGE)
    writer.append(2, b"b")
    assert load(writer).entries == [LARGE, b"b"]
    snapshot(writer, 2, [b"all"])
    assert not again().succeeded
    assert not etcd.keys(root + "log/")


@pytest.mark.parametrize("lost", [False, True])
def test_an_entry_counts_only_once_an_overtaken_part_has_landed(writer, journals, url, lost):
    entry, overtaken = os.urandom(4 * PART_BYTES), threading.Event()
    transact, seen = writer._client.transact, []

    def first_part_is_slow(conditions, then, otherwise=()):
        part = then[0].put.value if otherwise else None
        if part == entry[:PART_BYTES] and not seen:
            assert overtaken.wait(PATIENCE)
            seen.append(load(journals(url)).entries)
            if lost:
                raise StuckError("no answer")
        outcome = transact(conditions, then, otherwise)
        if part == entry[2 * PART_BYTES : 3 * PART_BYTES]:
            overtaken.set()
        return outcome

    writer._client.transact = first_part_is_slow
    if lost:
        with pytest.raises(StuckError):
            writer.append(1, entry)
        assert load(journals(url)).entries == []
    writer.append(1, entry)
    assert seen == [[]] and load(journals(url)).entries == [entry]


def test_half_an_entry_is_no_entry(writer, journals, url):
    fail_a_write(writer, after=2, landed=False)
    with pytest.raises(StuckError):
        writer.append(1, LARGE)
    writer.close()
    successor = journals(url)
    assert successor.acquire(PATIENCE)
    assert load(successor).entries == []
    successor.append(1, b"short")
    assert load(successor).entries == [b"short"]


@pytest.mark.parametrize("entry", [b"b", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("lands", ["at once", "late", "too late"])
def test_a_snapshot_of_unknown_outcome_is_harmless(etcd, writer, root, lands, entry):
    writer.append(1, b"a")
    again = fail_a_write(writer, after=1, landed=lands == "at once")
    with pytest.raises(StuckError):
        snapshot(writer, 1, [b"A"])
    if lands == "late":
        assert again().succeeded
    writer.append(2, entry)
    assert not again().succeeded
    kept = lands != "too late"
    assert load(writer).entries == [b"A" if kept else b"a", entry]
    assert len(etcd.keys(root + "snapshot/")) == kept


def test_a_standby_notices_that_the_history_was_replaced(etcd, writer, journals, url, root):
    standby = journals(url)
    writer.append(1, b"a")
    load(standby)
    writer.close()
    etcd.ctl("del", "--prefix", root)
    other = journals(url)
    assert other.acquire(PATIENCE)
    other.append(1, b"x")
    other.append(2, b"y")
    with pytest.raises(JournalError, match="checksum"):
        load(standby, 1)
    assert load(standby) == Tail([b"x", b"y"], 2, from_scratch=True)


def test_a_standby_then_loads_the_other_history_whole(etcd, start_server, url, root):
    replicas = Replicas(start_server, url)
    first, second = replicas.first, replicas.second
    second.child.freeze()
    first.kill()
    etcd.ctl("del", "--prefix", root)
    first.start()
    await_active(first)
    group = first.join(0, 1, "other")
    for _ in range(5):  # The new log is now the longer one.
        group.add("n", 1)
    first.kill()
    second.child.thaw()
    await_active(second)
    assert second.status("other").key_count == 1


@pytest.mark.parametrize(
    ("verb", "key", "how"),
    [
        ("del", "head", "`head` is missing"),
        ("put", "head", "not written by rdzv-server"),
        ("del", "log/", "the log is incomplete"),
        ("put", "log/", "the log is incomplete or fails its checksum"),
        ("del", "snapshot/", "the snapshot is incomplete"),
    ],
)
def test_damage_is_named(etcd, writer, journals, url, root, verb, key, how):
    writer.append(1, b"a")
    snapshot(writer, 1, [b"A", b"B"])
    writer.append(2, b"b")
    writer.append(3, b"c")
    etcd.ctl(verb, etcd.keys(root + key)[-1], *["junk"] * (verb == "put"))
    with pytest.raises(JournalError, match=f"is damaged: .*{how}.* Restore etcd"):
        load(journals(url))


def test_a_newer_format_is_left_alone(etcd, journals, url, root):
    etcd.ctl("put", root + "head", json.dumps({"format": 99}))
    with pytest.raises(JournalError, match="format 99, which is newer"):
        journals(url).acquire(0)
    assert etcd.keys(root) == [root + "head"]


def test_prefixes_that_begin_alike_are_separate(etcd, journals):
    both = [journals(etcd.url(prefix)) for prefix in ("team", "team2")]
    for journal in both:
        assert journal.acquire(PATIENCE)
        journal.append(1, b"a")
    snapshot(both[0], 1, [b"A"])
    assert [load(journal).entries for journal in both] == [[b"A"], [b"a"]]


def test_the_client_is_loaded_only_when_used():
    code = "import sys, rdzv_server.serve; print([m for m in sys.modules if 'etcd' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
