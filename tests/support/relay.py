"""A real relay, and ranks behind it."""

import secrets
import sys

from tests.support.puppet import Puppet


class Relay:
    """`rdzv relay` in the foreground."""

    def __init__(self, processes, **env):
        self.processes, self.name = processes, secrets.token_hex(8)
        command = sys.executable, "-m", "rdzv_cli", "relay", "--name", self.name
        self.child = processes.start(*command, **env)
        self.child.expect("rdzv relay ready")

    def puppet(self, **env):
        return Puppet(self.processes, RDZV_RELAY=self.name, **env)

    def world(self, endpoint, size, **options):
        ranks = [self.puppet().join(endpoint, rank, size, **options) for rank in range(size)]
        assert len({rank.result() for rank in ranks}) == 1
        return ranks
