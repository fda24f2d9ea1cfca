"""What an operator can set."""

from dataclasses import dataclass, replace
from functools import cached_property

from rdzv_proto import pace


@dataclass(frozen=True)
class Timing:
    lease_ttl: float = 15.0
    reconnect_grace: float = 3.0
    retention: float = 7 * 24 * 3600.0
    key_retention: float = 24 * 3600.0
    merge_after: float = 60.0  # The quiet time before the last resort: see membership/launches.py.
    # For a job with a longer lease: the server's own, by which its transport goes on working.
    server_ttl: float = 0.0
    ranks: int = 0  # Of a job.

    def for_job(self, lease_ttl: float, ranks: int) -> "Timing":
        if lease_ttl > self.lease_ttl:
            return replace(self, lease_ttl=lease_ttl, server_ttl=self.lease_ttl, ranks=ranks)
        return replace(self, ranks=ranks)

    @cached_property
    def heartbeat_interval(self) -> float:
        return pace.heartbeat_interval(self.server_ttl or self.lease_ttl, self.ranks)

    @property
    def standstill(self) -> float:
        """A job that has not moved for this long may hang."""
        return self.server_ttl or self.lease_ttl

    @property
    def keepalive(self) -> float:
        """The transport pings after this much silence, and gives up after as much again."""
        return (self.server_ttl or self.lease_ttl) / 2

    @property
    def settling(self) -> float:
        """How long after a failure its first cause may still be on its way."""
        return 2 * self.reconnect_grace

    @property
    def probe_interval(self) -> float:
        return self.reconnect_grace / 4

    def timed_out(self, silent_for: float) -> bool:
        """Whether it was probably our transport that closed a connection, not the member."""
        return silent_for >= max(0.9 * self.keepalive, 1.2 * self.heartbeat_interval)


@dataclass(frozen=True)
class Limits:
    jobs: int = 20_000  # Past jobs count too, but are collected to make room.
    world_size: int = 2**20
    total_bytes: int = 2**62  # Of all generations. The command's default follows the memory.
    generation_bytes: int = 2**30
    generation_keys: int = 2**22  # Queue items, held locks and open barriers count as keys.
    pending_requests: int = 4096  # A member's blocked calls and unacknowledged writes.
    unread_bytes: int = 256 * 2**20  # Replies that a member has been slow to read.
    value_bytes: int = 10**9  # Has no flag. Only `append` can come near it.
