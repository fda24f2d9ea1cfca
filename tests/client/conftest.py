import pytest

from tests.support.puppet import Puppet


@pytest.fixture
def puppet(processes):
    return lambda **env: Puppet(processes, **env)


@pytest.fixture
def puppets(puppet):
    """`puppets(server, n)` gives the ranks of a new generation, each in a process."""

    def start(server, size, **options):
        ranks = [puppet().join(server.endpoint, rank, size, **options) for rank in range(size)]
        (generation,) = {rank.result() for rank in ranks}
        assert isinstance(generation, int), generation
        return ranks

    return start
