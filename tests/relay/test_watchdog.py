"""A rank that holds the GIL cannot go around a relay that has failed, so its watchdog steps in."""

import signal

import psutil
import pytest

import rdzv
from tests.relay.test_faults import pair
from tests.support import until
from tests.support.proxy import Proxy
from tests.support.stalls import connections, goes_on, outwait, release, stall

pytestmark = pytest.mark.slow


@pytest.fixture
def watchdog(relay):
    (process,) = psutil.Process(relay.child.pid).children()
    return process


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=repr)
def test_a_rank_that_holds_the_gil_outlives_its_relay(server, relay, watchdog, fault):
    peer, rank = pair(server, relay)
    assert not connections(watchdog.pid, server.endpoint)
    stall(rank)
    relay.child.signal(fault)
    outwait(peer, server.lease + 2 * server.grace)
    goes_on(peer, rank)
    assert not server.status().generation.withdrawn
    if fault == signal.SIGSTOP:
        until(lambda: not connections(watchdog.pid, server.endpoint), "its connection to close")
    else:
        until(lambda: ended(watchdog), "the watchdog to end")
    assert relay.child.err == ""


def test_and_a_restart_of_the_server_as_well(server, relay):
    peer, rank = pair(server, relay)
    stall(rank)
    server.kill()
    relay.child.signal(signal.SIGKILL)
    server.start()
    outwait(peer, server.lease + 2 * server.grace)
    goes_on(peer, rank)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_it_keeps_no_dead_rank_alive(server, relay, fault):
    peer, rank = pair(server, relay)
    stall(rank)
    relay.child.signal(signal.SIGKILL)
    outwait(peer, server.lease)
    getattr(rank.child, fault)()
    with pytest.raises(rdzv.PeerFailedError, match="rank 1"):
        peer.get("never")


def test_it_stays_until_the_rank_has_a_connection_of_its_own(server, relay, watchdog):
    with Proxy(server.endpoint) as proxy:
        rank = relay.puppet().join(proxy.endpoint, 1, 2)
        peer = server.join(0, 2)
        assert rank.result() == 1
        stall(rank)
        relay.child.signal(signal.SIGKILL)
        outwait(peer, server.lease)
        proxy.refusing = True
        release(rank)
        outwait(peer, server.lease)
        proxy.refusing = False
        assert rank.ask("group.add('n', 1)") == 1
        until(lambda: ended(watchdog), "the watchdog to end")


def test_it_keeps_no_connection_that_has_ended(server, relay, watchdog):
    before = watchdog.num_fds()
    (rank,) = relay.world(server.endpoint, 1)
    until(lambda: watchdog.num_fds() == before + 1, "its copy of the connection")
    rank.ask("group.close()")
    until(lambda: watchdog.num_fds() == before, "the copy to be closed")


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_the_relay_does_not_need_it(server, relay, watchdog, fault):
    getattr(watchdog, fault)()
    peer, rank = pair(server, relay)
    assert not connections(rank.pid, server.endpoint)
    relay.child.signal(signal.SIGKILL)
    assert (rank.ask("group.add('n', 1)"), peer.add("n", 1)) == (1, 2)
