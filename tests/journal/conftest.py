import pytest

from rdzv_server.journal import open_journal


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
