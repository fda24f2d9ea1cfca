"""The leases of one generation's members.

- A member with a connection holds its lease. One without is absent, and has a grace.
- Graces run on a contact clock, which moves only when some member is heard from, and only a
  little at a time. So no lease expires in an outage, or while the server is paused or behind.
- The first member back after a loss of contact extends every grace to a full lease.
- An absent member for which a peer vouches gets several leases: its silence then says nothing.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

from rdzv_server.core.state.config import Timing

M = TypeVar("M")  # A member.
VOUCHED_LEASES = 8  # Long enough for a checkpoint, during which no collective completes.


class Time(Protocol):
    now: float
    behind_until: float


class Absence(NamedTuple):
    since: float
    silent_for: float | None  # Before its connection closed. None if this server never had one.
    deadline: float  # On the contact clock.
    plain_deadline: float  # The same on the plain clock, for a rerun that finds nobody in contact.
    vouched: bool = False  # `since` is then the time of the latest vouch.

    def missing_since(self, timing: Timing) -> float:
        """From when it surely could not answer: a transport pings before it gives up."""
        return self.since - (timing.keepalive if self.timed_out(timing) else 0.0)

    def timed_out(self, timing: Timing) -> bool:
        return self.silent_for is not None and timing.timed_out(self.silent_for)


class Leases(Generic[M]):
    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.connected = 0
        # Oldest first. A plain dict finds its first item ever more slowly as those are removed.
        self.absent = OrderedDict[M, Absence]()
        self.last_contact = 0.0
        self.last_heard: M | None = None
        self._clock = 0.0
        self._next_deadline = math.inf
        self._extension = self._plain_extension = 0.0  # No grace ends earlier, on either clock.

    def grant(self, members: Iterable[M], time: Time) -> None:
        """A server that has just started has seen nobody, and gives all a full lease."""
        ttl = self._next_deadline = self.timing.lease_ttl
        self.absent = OrderedDict.fromkeys(members, Absence(time.now, None, ttl, time.now + ttl))
        self.last_contact = time.now

    def renew(self, member: M, time: Time) -> None:
        if self.absent:
            self._clock += self._step(time)
            lost_contact = time.now - self.last_contact > 2 * self.timing.heartbeat_interval
            if lost_contact and self._extension <= self._clock:
                self._extend(self.timing.lease_ttl, time)
        self.last_contact, self.last_heard = time.now, member

    def revoke(self, member: M) -> None:
        self.absent.pop(member, None)

    def revoke_all(self) -> None:
        self.absent, self.last_heard = OrderedDict(), None

    def connect(self, member: M, time: Time) -> None:
        self.connected += 1
        absence, grace = self.absent.pop(member, None), self.timing.reconnect_grace
        if not self.absent:
            self._extension, self._next_deadline = 0.0, math.inf
        elif self.connected == 1:
            self._extend(self.timing.lease_ttl, time)
        elif absence and absence.since <= self._oldest_unvouched() + grace:
            # They went together, and the others' new connections may not have been accepted yet.
            self._extend(grace, time)

    def _oldest_unvouched(self) -> float:
        return next((a.since for a in self.absent.values() if not a.vouched), -math.inf)

    def disconnect(self) -> None:
        self.connected -= 1

    def start_grace(self, member: M, silent_for: float, time: Time, extra: float = 0.0) -> None:
        grace = self.timing.reconnect_grace
        if self.timing.timed_out(silent_for):  # TCP's own time-out can come after half a lease.
            grace = max(grace, self.timing.lease_ttl - silent_for)
        grace += extra
        deadline = self._clock + self._step(time) + grace
        self.absent[member] = Absence(time.now, silent_for, deadline, time.now + grace)
        self._next_deadline = min(self._next_deadline, deadline)

    def vouch(self, member: M, time: Time) -> None:
        ttl = VOUCHED_LEASES * self.timing.lease_ttl
        self.absent[member] = Absence(time.now, None, self._clock + ttl, time.now + ttl, True)
        self._next_deadline = min(self._next_deadline, self._clock + ttl)

    def cut_off(self, member: M) -> bool:
        return member in self.absent and self.absent[member].vouched

    def expiring(self, time: Time) -> dict[M, Absence]:
        """Those with two graces left or less, and those last vouched for a lease ago."""
        soon = self._clock + 2 * self.timing.reconnect_grace
        stale = time.now - self.timing.lease_ttl
        return {
            member: absence
            for member, absence in (self.absent.items() if self._extension <= soon else ())
            if absence.deadline <= soon or (absence.vouched and absence.since <= stale)
        }

    def expire(self) -> list[tuple[M, Absence]]:
        """Revokes and returns those whose grace has run out."""
        if self._clock < max(self._next_deadline, self._extension):
            return []
        expired = [(m, a) for m, a in self.absent.items() if a.deadline <= self._clock]
        for member, _ in expired:
            self.revoke(member)
        self._next_deadline = min((a.deadline for a in self.absent.values()), default=math.inf)
        self._extension = 0.0
        return expired

    def next_expiry(self, time: Time) -> float:
        """How far the contact clock has to go, if a member were heard now."""
        return max(self._next_deadline, self._extension) - self._clock - self._step(time)

    def overdue(self, member: M, time: Time) -> bool:
        """Whether its grace is over by the plain clock, which also runs with nobody in contact."""
        if (absence := self.absent.get(member)) is None:
            return False
        deadline = max(absence.plain_deadline, self._plain_extension, time.behind_until)
        # With somebody in contact, it is about to expire and give the generation a proper cause.
        return time.now >= deadline + (self.timing.reconnect_grace if self.connected else 0)

    def closed(self) -> dict[M, Absence]:
        """Those whose connection was seen to close, oldest first, unless an outage explains it."""
        if self._extension > self._clock:
            return {}
        return {m: absence for m, absence in self.absent.items() if absence.silent_for is not None}

    def _step(self, time: Time) -> float:
        """How far the contact clock would move if a member were heard now."""
        elapsed = max(0.0, time.now - max(self.last_contact, time.behind_until))
        return min(elapsed, 2 * self.timing.probe_interval)

    def _extend(self, seconds: float, time: Time) -> None:
        self._extension = max(self._extension, self._clock + seconds)
        self._plain_extension = max(self._plain_extension, time.now + seconds)
