import pytest

from tests.failover.replicas import Replicas
from tests.support import Processes
from tests.support.etcd import Etcd


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    """For tests that leave etcd itself alone."""
    processes = Processes(tmp_path_factory.mktemp("etcd"))
    try:
        yield Etcd(processes)
    finally:
        processes.close()


@pytest.fixture
def replicas(start_server, etcd):
    return Replicas(start_server, etcd.url())
