import pytest

from rdzv_server.journal import open_journal
from tests.support import Processes
from tests.support.etcd import Etcd


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    """One member, shared by a module's tests. Each uses a prefix of its own."""
    processes = Processes(tmp_path_factory.mktemp("etcd"))
    try:
        yield Etcd(processes)
    finally:
        processes.close()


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
