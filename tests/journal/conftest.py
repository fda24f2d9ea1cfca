import pytest

from rdzv_server.journal import Tail, open_journal


def load(journal, after=0):
    """With the entries in a list."""
    tail = journal.load(after)
    return Tail(list(tail.entries), tail.commit, tail.from_scratch)


def snapshot(journal, commit, pieces):
    for _ in journal.snapshot(commit, pieces):
        pass


@pytest.fixture
def journals():
    """`journals(state)` opens one, which is closed in the end if the test has not done that."""
    opened = []

    def open_(state):
        opened.append(open_journal(str(state)))
        return opened[-1]

    yield open_
    for journal in opened:
        journal.close()
