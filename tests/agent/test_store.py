"""torch's own TCPStore client, against the agent."""

import contextlib
import itertools

import pytest
import torch.distributed as dist

from tests.agent.agents import Agent, connect
from tests.support import until
from tests.support.differential import agree, tcp_client

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_it_agrees_with_a_real_tcpstore(processes, start_server):
    server, names = start_server(lease=60, grace=20), itertools.count()

    @contextlib.contextmanager
    def open_store():
        agent = Agent(processes, server.endpoint, job=f"job-{next(names)}")
        # TCPStore's keys outlive a dropped connection. Ours do while the node has another.
        with contextlib.closing(connect([agent])[0]):
            yield tcp_client(agent.port)
        agent.child.kill()

    agree(open_store, prefixed=False, reconnect=lambda store: tcp_client(store.port), examples=12)


def test_calls_larger_than_a_message(agent):
    store, keys = agent.store(), ["a", "b", "c"]
    values = [key.encode() * 2**23 for key in keys]
    store.multi_set(keys, values)
    assert store.multi_get(keys) == values
    assert store.compare_set("a", values[0], values[1]) == values[1]
    many = [f"key/{number}" for number in range(20_000)]
    store.multi_set(many, many)
    assert store.clone().multi_get(many) == [key.encode() for key in many]


def test_each_push_releases_one_blocked_pop(server, start_agents, background):
    agents = start_agents(2)
    producer, _ = connect(agents)
    pops = [background(agents[1].store().queue_pop, "q") for _ in range(2)]
    until(lambda: len(server.status().members[1].waits) == 2, "both to block")
    store = agents[0].store()
    store.queue_push("q", "first")
    until(lambda: [w.call for w in server.status().members[1].waits] == ["queue_pop"], "the loser")
    store.queue_push("q", "second")
    assert sorted(pop.result(60) for pop in pops) == [b"first", b"second"]
    producer.close()


def test_a_time_out_is_explained_in_the_log_and_the_store_stays_usable(server, start_agents):
    agents = start_agents(2)
    store = agents[0].store(timeout=0.2)
    with pytest.raises(dist.DistStoreError, match="wait timeout"):
        store.get("early")
    agents[0].expect("has timed out: (the gathering of job was not sealed|No answer)")

    peers = connect(agents)

    def explained():
        with pytest.raises(dist.DistStoreError, match="wait timeout"):
            store.get("late")
        return "is waiting for '/late'. State: rank 1" in agents[0].log

    until(explained, "the log to say who is missing")
    server.kill()
    with pytest.raises(dist.DistStoreError, match="wait timeout"):
        store.get("late")
    server.start()
    assert (store.add("n", 1), peers[1].add(b"/n")) == (1, 2)


def test_a_wrong_token_fails_the_first_call_with_no_retry(processes, start_server, tmp_path):
    (tmp_path / "token").write_text("the-right-token-of-this-test\n")
    server = start_server("--token-file", tmp_path / "token")
    agent = Agent(processes, server.endpoint, RDZV_TOKEN="the-wrong-token-of-this-test")
    store = agent.store()
    with pytest.raises(dist.DistNetworkError):
        store.add("n", 1)
    assert agent.log.count("AuthError") == 1
    assert "token-of-this-test" not in agent.log
