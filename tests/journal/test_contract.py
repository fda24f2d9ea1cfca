"""What journal/base.py promises, of both journals."""

import itertools
import random
import tracemalloc

import pytest

from rdzv_server.journal import JournalError, Tail
from tests.journal.conftest import load, snapshot
from tests.support.processes import PATIENCE


@pytest.fixture(params=["sqlite", pytest.param("etcd", marks=pytest.mark.slow)])
def state(request, tmp_path):
    return (
        tmp_path / "state" if request.param == "sqlite" else request.getfixturevalue("etcd").url()
    )


@pytest.fixture
def writer(journals, state):
    """Each call is a new server that has taken the journal over from the one before."""
    writers = []

    def take_over():
        if writers:
            writers[-1].close()
        writers.append(journals(state))
        assert writers[-1].acquire(PATIENCE)
        return writers[-1]

    return take_over


def fill(journal, entries, first=1):
    for commit, entry in enumerate(entries, first):
        journal.append(commit, entry)


def test_a_new_journal_is_empty(writer):
    assert load(writer()) == Tail([], 0, from_scratch=True)


def test_entries_come_back_in_order_for_the_next_writer(writer):
    entries = [b"%d" % number for number in range(1100)] + [b"", b"\0\xff/"]
    fill(writer(), entries)
    second = writer()
    assert load(second) == Tail(entries, len(entries), from_scratch=True)
    second.append(len(entries) + 1, b"more")
    assert load(writer()).entries == [*entries, b"more"]


def test_a_reader_gets_only_what_is_new(writer):
    journal = writer()
    fill(journal, [b"a", b"b"])
    assert load(journal).commit == 2
    assert load(journal, 2) == Tail([], 2, from_scratch=False)
    journal.append(3, b"c")
    assert load(journal, 2) == Tail([b"c"], 3, from_scratch=False)


def test_a_snapshot_stands_for_all_before_it(writer):
    journal = writer()
    fill(journal, [b"a", b"b"])
    snapshot(journal, 2, iter([b"old"] * 3))
    journal.append(3, b"c")
    snapshot(journal, 3, iter([b"one", b"two"]))
    journal.append(4, b"d")
    assert load(writer()) == Tail([b"one", b"two", b"d"], 4, from_scratch=True)


def test_a_reader_starts_over_only_if_a_snapshot_has_overtaken_it(writer):
    journal = writer()
    journal.append(1, b"a")
    load(journal)
    snapshot(journal, 1, [b"A"])
    journal.append(2, b"b")
    assert load(journal, 1) == Tail([b"b"], 2, from_scratch=False)
    journal.append(3, b"c")
    snapshot(journal, 3, [b"ABC"])
    assert load(journal, 2) == Tail([b"ABC"], 3, from_scratch=True)


def test_a_snapshot_that_breaks_off_changes_nothing(writer):
    def pieces():
        yield b"half"
        raise KeyboardInterrupt

    journal = writer()
    journal.append(1, b"a")
    snapshot(journal, 1, [b"A"])
    journal.append(2, b"b")
    with pytest.raises(KeyboardInterrupt):
        snapshot(journal, 2, pieces())
    assert load(writer()) == Tail([b"A", b"b"], 2, from_scratch=True)


@pytest.mark.parametrize("steps", [0, 1, 3, 4, 5, 100])
def test_entries_go_on_during_a_snapshot_which_may_stop_at_any_step(writer, steps):
    journal = writer()
    journal.append(1, b"a")
    snapshot(journal, 1, [b"A"])
    journal.append(2, b"b")
    later = []
    for _ in itertools.islice(journal.snapshot(2, [b"X", b"Y", b"Z"]), steps):
        later.append(b"%d" % len(later))
        journal.append(2 + len(later), later[-1])
    start = [b"A", b"b"] if steps <= 3 else [b"X", b"Y", b"Z"]
    journal = writer()
    assert load(journal) == Tail(start + later, 2 + len(later), from_scratch=True)
    snapshot(journal, 2 + len(later), [b"only"])
    assert load(writer()).entries == [b"only"]


def test_a_snapshot_frees_what_it_replaces_in_steps(writer, state, request):
    journal = writer()
    fill(journal, [bytes(10_000)] * 1100)
    steps = sum(1 for _ in journal.snapshot(1100, [b"small"]))
    assert steps >= 3
    journal.close()
    if isinstance(state, str):
        assert not request.getfixturevalue("etcd").keys(f"/{state.rpartition('/')[2]}/log/")
    else:
        assert (state / "journal.db").stat().st_size < 5 * 2**20


def test_loading_holds_only_a_few_entries_at_a_time(writer):
    journal = writer()
    journal.append(1, b"a")
    snapshot(journal, 1, [bytes(2**18)] * 64)
    fill(journal, [bytes(2**18)] * 64, first=2)
    tracemalloc.start()
    try:
        assert sum(map(len, journal.load(0).entries)) == 32 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_entries_and_pieces_of_any_size(writer):
    sizes = (2**19 - 1, 2**19, 2**19 + 1, 17 * 2**20, 1)
    entries = [random.Random(size).randbytes(size) for size in sizes]
    fill(writer(), entries)
    second = writer()
    assert load(second).entries == entries
    snapshot(second, len(entries), entries[::-1])
    assert load(writer()).entries == entries[::-1]


def test_there_is_one_writer_at_a_time(writer, journals, state):
    first = writer()
    try:
        assert not journals(state).acquire(1.5)
    except JournalError as error:
        assert "in use by another rdzv-server" in str(error)
    first.append(1, b"still mine")
    assert load(writer()).entries == [b"still mine"]


def test_a_writer_can_acquire_again(writer):
    journal = writer()
    journal.append(1, b"a")
    assert journal.acquire(PATIENCE)
    journal.append(2, b"b")
    assert load(journal).entries == [b"a", b"b"]
