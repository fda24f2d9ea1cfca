"""A rank that holds the GIL cannot go around a relay that has failed, so its watchdog steps in."""

import contextlib
import os
import signal
import socket
import time

import psutil
import pytest

import rdzv
from rdzv._protocol import frames
from rdzv._relay import WatchdogHandle, background
from rdzv_proto.v1.relay_pb2 import Greeting
from tests.relay.test_faults import pair
from tests.support import until
from tests.support.processes import PATIENCE
from tests.support.proxy import Proxy
from tests.support.relay import ended, watchdog_of
from tests.support.stalls import connections, goes_on, outwait, release, stall

pytestmark = pytest.mark.slow


@pytest.fixture
def watchdog(relay):
    process = watchdog_of(relay.child.pid)
    yield process
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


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


def test_nor_while_it_keeps_a_neighbour_in_contact(server, relay):
    stalled, killed = (relay.puppet().join(server.endpoint, rank, 3) for rank in (1, 2))
    peer = server.join(0, 3)
    assert (stalled.result(), killed.result()) == (1, 1)
    stall(stalled)
    relay.child.signal(signal.SIGKILL)
    outwait(peer, server.lease)
    killed.child.kill()
    with pytest.raises(rdzv.PeerFailedError) as caught:
        peer.get("never")
    assert caught.value.rank == 2


def test_a_connection_ends_with_the_relay_although_the_watchdog_has_a_copy(server, relay, watchdog):
    before, greeting = watchdog.num_fds(), Greeting(endpoints=[server.endpoint])
    with socket.socket(socket.AF_UNIX) as own:
        own.settimeout(PATIENCE)
        own.connect(frames.socket_name(os.geteuid(), relay.name))
        own.sendall(frames.frame(frames.GREETING, greeting.SerializeToString()))
        until(lambda: watchdog.num_fds() > before, "its copy of the connection")
        relay.child.signal(signal.SIGKILL)
        until(lambda: not own.recv(2**16), "the end of the connection")
        assert not ended(watchdog)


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


def test_one_that_is_killed_is_replaced_and_takes_over_the_ranks(server, relay, watchdog):
    peer, rank = pair(server, relay)
    stall(rank)
    watchdog.kill()
    until(lambda: ended(watchdog))
    assert watchdog_of(relay.child.pid) != watchdog
    relay.child.signal(signal.SIGKILL)
    outwait(peer, server.lease + 2 * server.grace)
    goes_on(peer, rank)


def test_one_that_cannot_run_is_tried_ever_more_rarely(monkeypatch):
    def start(*_):
        tried.append(now)
        raise OSError("out of processes")

    now, tried = 0.0, []
    monkeypatch.setattr(background, "start", start)
    began, handle = time.monotonic(), WatchdogHandle()
    for now in range(1000):
        handle.tick(began + now)
    handle.stop()
    assert len(tried) == 10


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_the_relay_does_not_need_it(server, relay, watchdog, fault):
    getattr(watchdog, fault)()
    peer, rank = pair(server, relay)
    assert not connections(rank.pid, server.endpoint)
    relay.child.signal(signal.SIGKILL)
    assert (rank.ask("group.add('n', 1)"), peer.add("n", 1)) == (1, 2)
