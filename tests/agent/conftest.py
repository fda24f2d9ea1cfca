import pytest

from tests.agent.agents import Agent


@pytest.fixture
def start_agents(processes, server):
    """`start_agents(2, *flags)` gives all the agents of a job of two nodes."""

    def start(nodes, *flags):
        return [Agent(processes, server.endpoint, rank, nodes, *flags) for rank in range(nodes)]

    return start


@pytest.fixture
def agent(start_agents):
    return start_agents(1)[0]
