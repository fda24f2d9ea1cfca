"""A real relay, and ranks behind it."""

import contextlib
import re
import secrets
import signal
import sys
from pathlib import Path

import psutil

from tests.support.processes import until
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


def is_watchdog(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any("rdzv._relay.watchdog" in word for word in process.cmdline())
    return False


def watchdog_of(pid):
    """That relay's, once it has loaded: it then ignores signals."""

    def loaded():
        for child in filter(is_watchdog, psutil.Process(pid).children()):
            ignored = re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{child.pid}/status").read_text())
            if int(ignored[1], 16) >> (signal.SIGUSR2 - 1) & 1:
                return child

    return until(loaded, "the relay's watchdog")


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
