"""The promises through a relay: with trouble in a worker, in the relay, and at the server."""

import platform
import re
import signal
import time

import pytest

import rdzv
from rdzv._protocol import frames
from rdzv._protocol.session import Session, ignore
from rdzv._relay import connect
from rdzv._transport.channel import Server
from rdzv._transport.relayed import greeting
from rdzv_proto.address import parse_address
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, GenerationSummary
from tests.failover.replicas import Replicas, await_active, fetch
from tests.support import until
from tests.support.proxy import Proxy
from tests.support.puppet import Puppet
from tests.support.stalls import connections, goes_on, outwait, stall

pytestmark = pytest.mark.slow
MIB = 2**20


def pair(server, relay, endpoint=None):
    """Rank 0 in this process, with a connection of its own, and rank 1 behind the relay."""
    rank = relay.puppet().join(endpoint or server.endpoint, 1, 2)
    peer = server.join(0, 2, endpoint=endpoint)
    assert rank.result() == 1
    return peer, rank


def test_a_killed_worker_is_named_with_its_signal_and_no_grace(start_server, relay):
    peer, rank = pair(start_server(lease=600, grace=300), relay)
    rank.child.signal(signal.SIGKILL)
    with pytest.raises(rdzv.PeerFailedError, match=r"rank 1 .* was killed by SIGKILL") as caught:
        peer.get("never")
    assert caught.value.cause == "exited"


@pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 15),
    reason="older kernels forget an exit status once the parent has it",
)
def test_the_status_is_known_although_the_parent_has_taken_it(start_server, relay):
    peer, rank = pair(start_server(lease=600, grace=300), relay)
    relay.child.freeze()
    rank.child.kill()
    relay.child.thaw()
    with pytest.raises(rdzv.PeerFailedError, match="was killed by SIGKILL"):
        peer.get("never")


def test_a_worker_that_exits_abruptly_with_status_0_has_not_died(server, relay):
    peer, rank = pair(server, relay)
    rank.send("group.set('result', '1') or os._exit(0)")
    with pytest.raises(rdzv.PeerFailedError, match="left without reaching"):
        peer.barrier("end")
    assert (peer.get("result"), peer.add("n", 1)) == (b"1", 1)


def test_a_frozen_worker_is_named_and_its_neighbour_is_not(server, relay):
    neighbour, victim = relay.world(server.endpoint, 2)
    victim.child.freeze()
    assert re.search(r"rank 1 .* was silent for .* frozen", neighbour.ask("group.get('never')"))
    assert server.status().generation.cause.kind == Cause.SILENT


def test_a_worker_that_is_thawed_before_anybody_acts_goes_on(server, relay):
    peer, rank = pair(server, relay)
    rank.child.freeze()
    server.child.expect("has failed unless that rank is back")
    rank.child.thaw()
    server.child.expect("But it is alive")
    assert (rank.ask("group.add('n', 1)"), peer.add("n", 1)) == (1, 2)
    assert not connections(rank.pid, server.endpoint)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_workers_outlive_their_relay(server, relay, fault):
    ranks = relay.world(server.endpoint, 2)
    ranks[0].send("group.get('key')")
    server.await_blocked(0)
    getattr(relay.child, fault)()
    ranks[1].ask("group.set('key', 'value')")
    assert ranks[0].result() == b"value"
    relay.child.thaw()
    timed_out = ranks[0].ask(f"group.get('never', timeout={server.lease + server.grace})")
    assert timed_out.startswith("WaitTimeoutError")
    assert [rank.child.err for rank in ranks] == ["", ""]
    assert not server.status().generation.withdrawn


def test_workers_outlive_a_relay_that_hangs_without_being_stopped(server, processes):
    host = processes.python("""
        import ctypes
        from rdzv._relay import RelayThread
        print("name", RelayThread().name)
        input()
        print("hanging")
        ctypes.PyDLL(None).pause()
    """)
    rank = Puppet(processes, RDZV_RELAY=host.expect(r"name (\S+)\n")[1]).join(server.endpoint, 0, 1)
    assert rank.result() == 1 and not connections(rank.pid, server.endpoint)
    host.tell()
    host.expect("hanging")
    assert rank.ask("group.add('n', 1)") == 1


def test_a_whole_node_that_is_killed_is_named(server, relay):
    peer, rank = pair(server, relay)
    for fault in ("freeze", "kill"):
        for child in (rank.child, relay.child):
            getattr(child, fault)()
    with pytest.raises(rdzv.PeerFailedError, match=r"rank 1 .* closed its connection"):
        peer.get("never")


@pytest.mark.parametrize("fault", ["restart", "reset"])
def test_a_worker_that_holds_the_gil_stays_in_contact(server, relay, fault):
    with Proxy(server.endpoint) as proxy:
        rank = relay.puppet().join(proxy.endpoint, 1, 2)
        peer = server.join(0, 2)
        assert rank.result() == 1
        stall(rank)
        server.restart() if fault == "restart" else proxy.cut()
        outwait(peer, server.lease + server.grace)
        goes_on(peer, rank)
        assert not connections(rank.pid, proxy.endpoint)


def test_a_worker_that_is_killed_while_only_present_is_named(server, relay):
    peer, rank = pair(server, relay)
    stall(rank)
    server.restart()
    outwait(peer, server.lease)
    rank.child.kill()
    with pytest.raises(rdzv.PeerFailedError, match="rank 1"):
        peer.get("never")


def test_the_relay_finds_the_standby_of_a_frozen_server(start_server, etcd, relay):
    # The lease is long, so the relay must search while it still holds its stream.
    replicas = Replicas(start_server, etcd.url(), lease=600, grace=1)
    peer, rank = pair(replicas.first, relay, replicas.endpoint)
    replicas.first.child.freeze()
    await_active(replicas.second)
    assert (rank.ask("group.add('n', 1)"), peer.add("n", 1)) == (1, 2)
    assert not connections(rank.pid, replicas.second.endpoint)


def test_an_outage_in_one_direction_that_is_shorter_than_the_lease(start_server, relay):
    server = start_server(lease=12, grace=1)
    with Proxy(server.endpoint) as proxy, Proxy(server.endpoint) as other:
        other.refusing = True
        rank = relay.puppet().join(f"{proxy.endpoint},{other.endpoint}", 1, 2)
        peer = server.join(0, 2)
        assert rank.result() == 1
        with proxy.one_way(), pytest.raises(rdzv.WaitTimeoutError):
            peer.get("never", timeout=7)
        assert rank.ask("group.add('n', 1)") == 1


class Rogue:
    """A sealed member of a job of its own, which reads only until then."""

    def __init__(self, server, relay):
        self.session = session = Session(pb.Join(job="rogue", world_size=1))
        self.socket, reader = connect(relay.name), frames.Reader()
        self.socket.settimeout(60)
        hello = greeting(Server((parse_address(server.endpoint),)), session)
        self.socket.sendall(frames.frame(frames.GREETING, hello.SerializeToString()))
        session.opened()
        while not session.status.sealed:
            self.flush()
            for kind, body in reader.feed(self.socket.recv(MIB)):
                if kind == frames.MESSAGE:
                    session.receive(body, time.monotonic())

    def flush(self):
        while (data := self.session.outgoing(time.monotonic())) is not None:
            self.socket.sendall(b"".join(frames.of_message(data)))

    def call(self, count=1, **call):
        for _ in range(count):
            self.session.submit(pb.Request(**call), ignore)
        self.flush()


def peak_memory(child):
    with open(f"/proc/{child.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1024


def test_a_worker_that_never_reads_holds_up_nobody_and_fills_no_memory(start_server, relay):
    server = start_server("--max-unread-bytes", "64MiB")
    (neighbour,) = relay.world(server.endpoint, 1)
    rogue, before = Rogue(server, relay), peak_memory(relay.child)
    rogue.call(set=pb.Pairs(keys=[b"k"], values=[bytes(4 * MIB)]))
    for _ in range(100):
        rogue.call(get=pb.Keys(keys=[b"k"]))
    until(lambda: re.search(r'errors_total{code="limit"} [1-9]', fetch(server, "/metrics")[1]))
    assert [neighbour.ask("group.add('n', 1)") for _ in range(3)] == [1, 2, 3]
    assert peak_memory(relay.child) - before < 32 * MIB
    rogue.socket.close()


def test_a_worker_that_floods_holds_up_nobody_and_fills_no_memory(server, relay, background):
    (neighbour,) = relay.world(server.endpoint, 1)
    rogue, before = Rogue(server, relay), peak_memory(relay.child)
    message = pb.ClientMessage(acked=range(16_000)).SerializeToString()
    burst, sent = b"".join(frames.of_message(message)) * 100, [0]

    def flood():
        while True:
            rogue.socket.sendall(burst)
            sent[0] += len(burst)

    flooding, calls = background(flood), 0
    while sent[0] < 64 * MIB:
        assert not flooding.done()
        assert neighbour.ask("group.add('n', 1)") == (calls := calls + 1)
    assert calls > 10 and peak_memory(relay.child) - before < 32 * MIB
    assert server.status().generation.state == GenerationSummary.RUNNING
    rogue.socket.shutdown(2)


@pytest.mark.parametrize("junk", [b"\xff" * 9, frames.frame(frames.GREETING, b"\xff"), bytes(5)])
def test_junk_on_the_socket_ends_that_connection_alone(server, relay, junk):
    (neighbour,) = relay.world(server.endpoint, 1)
    with connect(relay.name) as own:
        own.settimeout(60)
        own.sendall(junk)
        assert own.recv(1) == b""
    assert neighbour.ask("group.add('n', 1)") == 1
    assert relay.child.running and relay.child.err == ""
