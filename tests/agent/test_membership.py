"""When the node joins and leaves, what becomes of its writes, and what is read ahead."""

import contextlib
import signal
import socket

import pytest

from rdzv_agent.frames import Frame, Op
from rdzv_agent.membership import DUMP_KEY
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.agent.agents import Agent, connect, encode
from tests.support import until

pytestmark = pytest.mark.slow


def test_it_joins_with_the_first_connection_and_leaves_with_the_last(server, agent):
    with socket.create_connection(("127.0.0.1", agent.port)):  # As a TCP probe does.
        assert agent.healthy
        assert "Joining" not in agent.log
        first, second = agent.client(), agent.client()
        assert (first.add(b"n"), second.add(b"n")) == (1, 2)
        first.close()
        assert second.add(b"n") == 3
        second.close()
        until(lambda: server.status().generation.state == GenerationSummary.FINISHED)


def test_a_connection_that_follows_the_last_at_once_never_sees_its_keys(server, agent):
    for _ in range(30):
        with contextlib.closing(agent.client()) as client:
            assert client.add(b"n") == 1
            client.set(b"n", b"100")
    assert server.status().generation.number == 30


def test_nor_does_one_that_follows_a_close_which_is_stuck_behind_writes(server, agent):
    (old,) = connect([agent])
    server.child.freeze()
    flood = encode(Frame(Op.SET, [b"old"], [bytes(2**16)]))
    old.socket.settimeout(1)
    with pytest.raises(TimeoutError):  # The agent has stopped reading.
        for _ in range(2**12):
            old.socket.sendall(flood)
    old.close()
    new = agent.client()
    new.send(Op.CHECK, b"old")
    server.child.thaw()
    assert new.read(1) == b"\1"
    assert server.status().generation.number == 2


def test_a_trainer_that_dies_in_the_gathering_is_not_sealed_in(server, start_agents):
    agents = start_agents(2)
    with contextlib.closing(agents[0].client()) as dying:
        dying.set(b"k", b"of the dead")
        server.await_joiners(1)
    server.await_joiners(0)
    agents[0].expect("1 writes are dropped")
    waiting = agents[1].client()
    server.await_joiners(1)
    assert not server.status().HasField("generation")
    assert not agents[0].client().check(b"k")
    assert not waiting.check(b"k")


def test_writes_land_before_the_leave_even_across_an_outage(server, start_agents):
    agents = start_agents(2)
    writer, reader = connect(agents)
    server.kill()
    for _ in range(1000):
        writer.send(Op.APPEND, b"log", values=[b"x"])
    writer.set(b"last", b"word")
    writer.close()
    server.start()
    assert reader.get(b"last") == b"word"
    assert reader.get(b"log") == b"x" * 1000
    until(lambda: server.status().members[0].state == MemberStatus.LEFT)


@pytest.mark.parametrize("pending", [4096, 20])
@pytest.mark.long
def test_every_write_of_clients_that_have_closed_arrives(processes, start_server, pending):
    server = start_server("--max-pending-requests", pending)
    agents = [Agent(processes, server.endpoint, rank, 2) for rank in range(2)]
    *writers, reader = connect([agents[0]] * 8 + [agents[1]])
    server.child.freeze()  # So that the closes find the writes still queued.
    for number, writer in enumerate(writers):
        keys = (b"%d/%d" % (number, step) for step in range(1000))
        writer.socket.sendall(b"".join(encode(Frame(Op.SET, [key], [b"v"])) for key in keys))
        writer.close()
    assert agents[0].healthy  # It has answered, so it has seen the closes.
    server.child.thaw()
    agents[0].expect("Left job")
    reader.send(Op.NUM_KEYS)
    assert reader.number() == 8000


def test_sigterm_after_the_trainers_exit_still_delivers_its_writes(server, start_agents):
    agents = start_agents(2)
    writer, reader = connect(agents)
    agents[0].child.freeze()  # So that it finds the write, the close and the signal together.
    writer.set(b"last", b"word")
    writer.close()
    agents[0].child.signal(signal.SIGTERM)
    agents[0].child.thaw()
    assert agents[0].child.wait() == 0
    assert reader.get(b"last") == b"word"
    until(lambda: server.status().members[0].state == MemberStatus.LEFT)


def test_sigterm_under_a_living_trainer_fails_the_generation_by_name(server, start_agents):
    agents = start_agents(2)
    clients = connect(agents)
    clients[1].send(Op.WAIT, b"never")
    server.await_blocked(1)
    agents[0].child.signal(signal.SIGTERM)
    assert agents[0].child.wait() == 0
    with pytest.raises(ConnectionError):
        clients[1].read(1)
    agents[1].expect(r"Closing .* rank 0 .* SIGTERM: its agent was stopped .* waiting for 'never'")


def test_sigterm_does_not_wait_for_a_server_that_is_away(server, agent):
    (client,) = connect([agent])
    server.kill()
    client.set(b"k", b"v")
    client.close()
    agent.child.signal(signal.SIGTERM)
    assert agent.child.wait() == 0
    assert "1 writes unconfirmed" in agent.log


def test_a_refused_write_closes_its_connection(processes, start_server):
    server = start_server("--max-generation-keys", 1)
    agent = Agent(processes, server.endpoint)
    writer, bystander = connect([agent, agent])
    writer.set(b"a", b"")
    writer.set(b"b", b"")
    with pytest.raises(ConnectionError):
        writer.check(b"b")
    agent.expect("--max-generation-keys")
    assert bystander.check(b"a")


def test_a_join_that_times_out_says_who_is_missing(processes, server):
    agent = Agent(processes, server.endpoint, 0, 3, "--timeout", "2s")
    with pytest.raises(ConnectionError):
        agent.client().add(b"n")
    agent.expect("Missing: ranks 1-2")


def test_the_dump_key_is_answered_without_the_server_in_any_state(server, start_agents):
    agents = start_agents(2)
    ours, theirs = connect(agents)
    assert not ours.check(DUMP_KEY)
    theirs.set(DUMP_KEY, b"1")
    assert theirs.check(DUMP_KEY)
    until(lambda: ours.check(DUMP_KEY))
    server.join(0, 1, takeover=True)
    agents[0].expect("was fenced")
    server.kill()
    assert ours.check(DUMP_KEY)


def test_what_was_read_ahead_needs_no_server_and_is_never_stale(server, start_agents):
    agents = start_agents(2)
    writer, reader = connect(agents)
    for number in range(100):
        writer.set(b"key/%d" % number, b"old")
    writer.check(b"key/0")

    def reads_while_the_server_is_frozen():
        assert [reader.get(b"key/%d" % number) for number in range(3)] == [b"old"] * 3
        server.child.freeze()
        reader.send(Op.GET, b"key/50")
        reader.socket.settimeout(0.5)
        try:
            return reader.socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:  # This machine was too slow for the read lease.
            return False
        finally:
            server.child.thaw()
            reader.socket.settimeout(60)
            assert reader.read(reader.number()) == b"old"

    until(reads_while_the_server_is_frozen, "a value that was read ahead")
    reader.set(b"key/51", b"own")
    assert reader.get(b"key/51") == b"own"
    writer.set(b"key/52", b"new")
    writer.check(b"key/52")
    assert reader.get(b"key/52") == b"new"


def test_a_get_of_a_key_that_has_gone_since_the_wait_is_empty(agent):
    client = agent.client()
    client.set(b"here", b"x")
    client.send(Op.MULTI_GET, b"here", b"gone", b"here")
    assert [client.read(client.number()) for _ in range(3)] == [b"x", b"", b"x"]


def test_a_wait_is_hopeless_only_once_no_local_rank_can_end_it(server, start_agents):
    agents = start_agents(2)
    finisher, waiter, worker = connect([*agents, agents[1]])
    finisher.close()
    waiter.send(Op.WAIT, b"result")

    def waited_for_long():
        worker.add(b"step")
        return any(wait.age > 2 * server.lease for wait in server.status().members[1].waits)

    until(waited_for_long)
    worker.set(b"result", b"")
    assert waiter.read(1) == b"\0"

    for client in (waiter, worker):
        client.send(Op.WAIT, b"from node 0")
    with pytest.raises(ConnectionError):
        waiter.read(1)
    agents[1].expect("rank 0 .* left, and all the others have been blocked")
