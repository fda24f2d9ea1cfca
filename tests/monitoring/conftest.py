import pytest

from tests.monitoring.swarm import Swarm


@pytest.fixture
def swarm():
    """`swarm(server, job, size)` gives a sealed Swarm."""
    swarms = []

    def start(server, *args, **options):
        swarms.append(Swarm(server.endpoint, *args, **options))
        return swarms[-1]

    yield start
    for one in swarms:
        one.close()
