"""What a member can do through a relay, and when it goes around it."""

import os
import sys

import pytest

from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.failover.replicas import fetch
from tests.security.certificates import Pki
from tests.support import free_port, until
from tests.support.puppet import Puppet
from tests.support.stalls import connections

pytestmark = pytest.mark.slow

NOBODY = 65534


def direct(ranks, server):
    return [len(connections(rank.pid, server.endpoint)) for rank in ranks]


def test_ranks_share_one_connection_which_outlasts_them(server, relay):
    ports = []
    for generation in (1, 2):
        ranks = relay.world(server.endpoint, 3)
        assert [rank.ask("group.add('n', 1)") for rank in ranks] == [1, 2, 3]
        assert direct(ranks, server) == [0, 0, 0]
        assert [m.process.pid for m in server.status().members] == [rank.pid for rank in ranks]
        assert "\nrdzv_streams 3.0\n" in (metrics := fetch(server, "/metrics")[1])
        assert "\nrdzv_relays 1.0\n" in metrics
        ports.append(connections(relay.child.pid, server.endpoint))
        for rank in ranks:
            rank.child.popen.stdin.close()
        assert [(rank.child.wait(), rank.child.err) for rank in ranks] == [(0, "")] * 3
        ended = server.status().generation
        assert (ended.number, ended.state) == (generation, GenerationSummary.FINISHED)
    assert ports[0] == ports[1] and len(ports[0]) == 1


def test_the_largest_values_pass_both_ways(server, relay):
    writer, reader = relay.world(server.endpoint, 2)
    for rank in (writer, reader):
        rank.ask("len(big := bytes(range(256)) * 2**15)")
    reader.send("group.multi_get(['a', 'b', 'a']) == [big, big[::-1], big]")
    writer.ask("group.multi_set(['a', 'b'], [big, big[::-1]])")
    assert reader.result() is True
    assert writer.ask("group.compare_set('a', big, big[::-1]) == big[::-1]") is True


def test_heartbeats_carry_each_ranks_progress(server, relay):
    ranks = relay.world(server.endpoint, 2)
    for step in (5, 6):
        for number, rank in enumerate(ranks):
            rank.ask(f"group.progress({step + number})")
        until(lambda: [m.progress.step for m in server.status().members] == [step, step + 1])  # noqa: B023


def test_without_its_relay_a_rank_connects_by_itself_and_says_nothing(server, processes):
    rank = Puppet(processes, RDZV_RELAY="no-such-relay").join(server.endpoint, 0, 1)
    assert (rank.result(), rank.child.err) == (1, "")


def test_a_join_says_why_the_relay_cannot_reach_the_server(relay):
    endpoint = f"127.0.0.1:{free_port()}"
    error = relay.puppet().join(endpoint, 0, 1, timeout=1.5).result()
    assert error.startswith("UnavailableError") and endpoint in error
    assert "connection refused" in error


def test_each_rank_is_judged_by_its_own_token(start_server, relay, tmp_path):
    old, new, narrow = (f"{word}-0123456789abcdef" for word in ("old", "new", "narrow"))
    (tokens := tmp_path / "tokens").write_text(f"{old}\n{narrow} jobs=other\n")
    server = start_server("--token-file", tokens)
    (member,) = relay.world(server.endpoint, 1, token=old)
    for token, why in [(None, "needs a token"), (new, "not in the"), (narrow, "only for jobs")]:
        error = relay.puppet().join(server.endpoint, 0, 1, token=token, takeover=True).result()
        assert error.startswith("AuthError") and why in error

    tokens.write_text(new)
    server.restart()  # The relay's stream is let in again by its member's id.
    assert member.ask("group.add('n', 1)") == 1
    (successor,) = relay.world(server.endpoint, 1, token=new, takeover=True)
    assert direct([member, successor], server) == [0, 0]


def test_a_first_rank_with_a_wrong_token_does_not_spoil_the_relay(start_server, relay, tmp_path):
    (tmp_path / "tokens").write_text(token := "right-0123456789abcdef")
    server = start_server("--token-file", tmp_path / "tokens")
    assert "mistyped" in relay.puppet().join(server.endpoint, 0, 1, token="wrong").result()
    assert direct(relay.world(server.endpoint, 1, token=token), server) == [0]


def test_ranks_bring_their_own_tls_settings(start_server, relay, tmp_path):
    pki = Pki(tmp_path)
    server = start_server(*pki.flags(mutual=True))
    relative = {name: os.path.basename(path) for name, path in pki.options().items()}
    assert direct(relay.world(server.endpoint, 2, **relative), server) == [0, 0]
    # The relay's certificate is not lent to a rank that has none.
    error = relay.puppet().join(server.endpoint, 0, 1, tls_ca=pki.ca, takeover=True).result()
    assert "requires a TLS client certificate" in error


def test_a_forked_child_does_not_keep_its_parent_alive(server, relay):
    peer, parent = relay.world(server.endpoint, 2)
    parent.ask("os.fork() or os.close(0) or time.sleep(600)")
    assert parent.ask("group.add('n', 1)") == 1
    parent.child.signal(9)
    assert "rank 1" in peer.ask("group.get('never')")


_AS_NOBODY = f"""
    import os, socket, sys
    from rdzv._protocol import frames
    from rdzv_proto.v1.relay_pb2 import Greeting

    name, own = frames.socket_name(os.geteuid(), sys.argv[1]), socket.socket(socket.AF_UNIX)
    os.seteuid({NOBODY})
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@needs_root
def test_another_user_is_not_let_in(server, relay, processes):
    source = """
    own.connect(name)
    try:
        hello = Greeting(endpoints=[sys.argv[2]]).SerializeToString()
        own.sendall(frames.frame(frames.GREETING, hello))
        print("got", own.recv(100))
    except ConnectionError:
        print("got b''")
    """
    other = processes.python(_AS_NOBODY + source, relay.name, server.endpoint)
    assert other.expect("got (.*)\n")[1] == "b''"
    assert not connections(relay.child.pid, server.endpoint)


@needs_root
def test_another_user_who_takes_the_name_is_told_nothing(server, processes):
    source = """
    own.bind(name)
    own.listen()
    print("listening")
    print("got", own.accept()[0].recv(100))
    """
    other = processes.python(_AS_NOBODY + source, name := f"taken-{os.getpid()}")
    other.expect("listening")
    rank = Puppet(processes, RDZV_RELAY=name).join(server.endpoint, 0, 1, token="a-secret")
    assert rank.result() == 1
    assert other.expect("got (.*)\n")[1] == "b''"


@pytest.mark.parametrize("name", ["/tmp/relay.sock", "x" * 65])
def test_a_wrong_name_is_refused(server, processes, name):
    assert "RDZV_RELAY" in Puppet(processes, RDZV_RELAY=name).join(server.endpoint, 0, 1).result()
    command = processes.run(sys.executable, "-m", "rdzv_cli", "relay", "--name", name)
    assert command.wait() == 2 and "no name for a relay" in command.err
