import pytest

from tests.failover.replicas import Replicas


@pytest.fixture
def replicas(start_server, etcd):
    return Replicas(start_server, etcd.url())
