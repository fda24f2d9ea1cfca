"""Other programs delete and truncate files in the state folder while the server runs."""

import os
import shutil

import pytest

import rdzv
from rdzv_server.journal import LogError, StuckError
from tests.journal.conftest import load
from tests.journal.test_folder import refusal
from tests.monitoring.fetching import scrape
from tests.support import until


def halve(file):
    os.truncate(file, file.stat().st_size // 2)


def overwrite(file):
    with file.open("r+b") as opened:
        opened.write(bytes(4096))


HARMS = {
    "folder deleted": shutil.rmtree,
    "folder moved": lambda state: state.rename(state.with_name("moved")),
    "all emptied": lambda state: [os.truncate(file, 0) for file in state.iterdir()],
    "database deleted": lambda state: (state / "journal.db").unlink(),
    "database halved": lambda state: halve(state / "journal.db"),
    "database overwritten": lambda state: overwrite(state / "journal.db"),
    "log deleted": lambda state: (state / "journal.db-wal").unlink(),
    "log emptied": lambda state: os.truncate(state / "journal.db-wal", 0),
    "log halved": lambda state: halve(state / "journal.db-wal"),
}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def journal(journals, state):
    journal = journals(state)
    for commit in range(1, 6):
        journal.append(commit, bytes(2**20))
    return journal


def mend(journal, journals, state):
    with pytest.raises(LogError, match="by another program"):
        journal.check()
    journal.rewrite(6, [b"all"])
    journal.append(7, b"more")
    journal.check()
    journal.close()
    assert load(journals(state)).entries == [b"all", b"more"]


@pytest.mark.parametrize("harm", HARMS)
def test_the_next_write_is_refused_until_the_state_is_written_anew(journal, journals, state, harm):
    HARMS[harm](state)
    with pytest.raises(StuckError, match="by another program"):
        journal.append(6, b"lost")
    mend(journal, journals, state)


def refused_when_harmed_in_the_write(journal, state, harm, moment, size):
    """The server's own write must not hide it."""

    def write(function, *args, real=journal._transact):
        def harmed():
            if moment == "after":
                function(*args)
            harm(state)
            if moment == "before":
                function(*args)

        real(harmed)

    journal._transact = write
    with pytest.raises(StuckError):
        journal.append(6, bytes(size))
    del journal._transact


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    "harm",
    ["folder deleted", "all emptied", "database halved", "database overwritten", "log halved"],
)
def test_harm_in_the_middle_of_a_write(journal, journals, state, harm, moment):
    refused_when_harmed_in_the_write(journal, state, HARMS[harm], moment, 100_000)
    mend(journal, journals, state)


@pytest.mark.parametrize(
    ("harm", "moment", "size"),
    [
        ("log halved", "after", 1),
        ("log halved", "after", 300_000),
        ("log halved", "after", 20 * 2**20),
        ("log emptied", "after", 1),
        ("database halved", "after", 5 * 2**20),
    ],
)
def test_a_cut_that_leaves_a_file_longer_than_it_was(journals, state, harm, moment, size):
    journal = journals(state)
    journal.rewrite(5, [b"little"])
    refused_when_harmed_in_the_write(journal, state, HARMS[harm], moment, size)
    mend(journal, journals, state)


@pytest.mark.parametrize(
    ("file", "size"), [("journal.db-wal", 300_000), ("journal.db", 5 * 2**20)], ids=str
)
def test_a_cut_that_leaves_a_small_hole(journals, state, file, size):
    journal = journals(state)
    journal.rewrite(4, [bytes(20_000)])
    journal.append(5, bytes(20_000))
    length = (state / file).stat().st_size - 3 * 4096
    cut = lambda state: os.truncate(state / file, length)  # noqa: E731
    refused_when_harmed_in_the_write(journal, state, cut, "before", size)
    mend(journal, journals, state)


def test_a_cut_between_a_new_logs_header_and_its_pages(journals, state):
    def as_if_halved_then(state):
        with (state / "journal.db-wal").open("r+b") as log:
            os.pwrite(log.fileno(), bytes(16), 16)

    journal = journals(state)
    journal.rewrite(5, [b"little"])
    refused_when_harmed_in_the_write(journal, state, as_if_halved_then, "after", 1)
    mend(journal, journals, state)


@pytest.mark.parametrize("name", ["FORMAT", "LOCK", "LAST_COMMIT", "RESERVE"])
def test_a_small_file_is_put_back_and_the_database_left_alone(journal, state, name, caplog):
    journal.check()
    assert not caplog.text
    before = (state / name).read_bytes()
    (state / name).unlink()
    journal.check()
    assert (state / name).read_bytes() == before
    assert (f"changed {name} in" in caplog.text) == (name != "RESERVE")  # We spend that ourselves.
    journal.append(6, b"a")
    assert int((state / "LAST_COMMIT").read_text()) == 6


def test_a_count_that_a_crash_has_left_behind_is_blamed_on_nobody(journal, journals, state, caplog):
    journal.close()
    (state / "LAST_COMMIT").write_text("4\n")
    journals(state).check()
    assert not caplog.text and int((state / "LAST_COMMIT").read_text()) == 5


def test_a_state_that_another_server_has_begun_there_is_not_overwritten(journal, journals, state):
    shutil.rmtree(state)
    other = journals(state)
    other.append(1, b"theirs")
    for reason in ("by another program", "another rdzv-server"):
        with pytest.raises(StuckError, match=reason):
            journal.append(6, b"ours")
    other.close()
    for call in (journal.check, lambda: journal.rewrite(6, [b"ours"])):
        with pytest.raises(StuckError, match=r"another journal\.db") as caught:
            call()
        assert not isinstance(caught.value, LogError)
    theirs = state.rename(state.with_name("theirs"))
    mend(journal, journals, state)
    assert load(journals(theirs)).entries == [b"theirs"]


@pytest.mark.slow
def test_an_idle_server_notices_and_keeps_the_folder_its_own(processes, server):
    group = server.join(0, 1)
    group.set("before", "kept")
    shutil.rmtree(server.state)
    server.child.expect("was written anew")
    assert f"pid {server.child.pid}" in refusal(processes, server.state)
    assert scrape(server)("rdzv_journal_rewrites_total") == 1
    server.restart()
    assert group.get("before") == b"kept"


@pytest.mark.slow
def test_a_busy_server_loses_no_write(server, background):
    def count():
        while not done:
            counts.append(group.add("n", 1))
            group.set("large", bytes(300_000))

    group, counts, done = server.join(0, 1), [], False
    counting = background(count)
    for number, harm in enumerate([name for name in HARMS if "overwritten" not in name], 1):
        written = len(counts) + 2  # Or there may be nothing in the new log to lose.
        until(lambda: len(counts) >= written, "more writes")  # noqa: B023
        HARMS[harm](server.state)
        until(lambda: server.log.count("was written anew") >= number, harm)  # noqa: B023
    # A checkpoint at that instant puts this page back by itself, and nothing is written anew.
    overwrite(database := server.state / "journal.db")
    until(lambda: database.read_bytes().startswith(b"SQLite"), "the page to be put back")
    done = True
    counting.result()
    server.restart()
    assert counts == list(range(1, group.add("n", 1)))


@pytest.mark.slow
def test_writes_wait_while_the_folder_cannot_be_made_again(server):
    group = server.join(0, 1)
    server.child.freeze()
    shutil.rmtree(server.state)
    server.state.touch()
    server.child.thaw()
    with pytest.raises(rdzv.UnavailableError, match="cannot write to its state folder"):
        group.set("key", "value", timeout=2)
    server.state.unlink()
    group.set("key", "later")
    server.restart()
    assert group.get("key") == b"later"
