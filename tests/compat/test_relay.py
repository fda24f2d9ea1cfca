"""With a server that knows no relays, a relay steps aside."""

import pytest

from tests.support.relay import Relay
from tests.support.stalls import connections

pytestmark = pytest.mark.slow


def test_ranks_reach_a_released_server_by_themselves(servers, processes):
    server, relay = servers["release"], Relay(processes)
    ranks = relay.world(server.endpoint, 2)
    assert [rank.ask("group.add('n', 1)") for rank in ranks] == [1, 2]
    assert [len(connections(rank.pid, server.endpoint)) for rank in ranks] == [1, 1]
    assert not connections(relay.child.pid, server.endpoint)
    assert [child.err for child in (relay.child, *(rank.child for rank in ranks))] == [""] * 3
