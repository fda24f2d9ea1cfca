import json
import os
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from rdzv_cli.main import main
from tests.support import until


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    """The `rdzv` command, run in this process against a real server."""

    def __init__(self, server):
        self.server = server

    def run(self, *words, **env):
        cleared = {name: None for name in os.environ if name.startswith("RDZV_")}
        env = {**cleared, "RDZV_ENDPOINT": self.server.endpoint, **env}
        result = CliRunner().invoke(main, list(map(str, words)), env=env, catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    def __call__(self, *words, **env):
        outcome = self.run(*words, **env)
        assert outcome.code == 0, outcome
        return outcome.out

    def json(self, *words, **env):
        return json.loads(self(*words, "--json", **env))

    def await_verdict(self, kind, job="job"):
        def reached():
            outcome = self.run("why", job, "--json")
            diagnosis = json.loads(outcome.out or "{}")
            return diagnosis.get("kind") == kind and diagnosis

        return until(reached, f"the verdict '{kind}'")


@pytest.fixture
def server(start_server):
    # With this lease a wait counts after 2 s, and a starved rank is not soon taken for stalled.
    return start_server(state="memory", lease=6)


@pytest.fixture
def cli(server):
    return Cli(server)
