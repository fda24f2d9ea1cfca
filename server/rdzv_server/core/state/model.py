"""The data: jobs, gatherings, generations, members and their streams.

Fields marked durable change only in ledger.py, through a record. The rest is rebuilt from what
members send after a restart.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from rdzv_proto import run_ids
from rdzv_proto.text import quoted
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import (
    Cause,
    GenerationSummary,
    Inspection,
    Process,
    Progress,
    Unsealed,
)
from rdzv_server.core.state.archive import Archive
from rdzv_server.core.state.config import Timing
from rdzv_server.core.state.evidence import Evidence
from rdzv_server.core.state.keyspace import Keyspace
from rdzv_server.core.state.leases import Absence, Leases
from rdzv_server.core.state.pulse import Pulse
from rdzv_server.core.state.rounds import Rounds
from rdzv_server.core.state.transitions import CLOSED, NEW, OPEN, PRESENT, LinkState, MemberState

LockKey = tuple[bytes, bytes]  # The name, and the host or nothing.
_RUNNING = GenerationSummary.RUNNING  # Looking it up on the class is slow, and every write asks.


class Terms(NamedTuple):
    """What the joiners of one gathering agree on."""

    run_id: str
    least: int  # 0 unless the job is elastic.
    most: int
    multiple: int = 1

    @property
    def elastic(self) -> bool:
        return self.least > 0

    def size_for(self, count: int) -> int:
        """The largest world that so many can make, whether or not that is enough."""
        return min(count, self.most) // self.multiple * self.multiple

    def __str__(self) -> str:
        nodes = " to ".join(map(str, sorted({self.least, self.most})))
        size = f"{nodes} node{'s' * (self.most > 1)}" if self.elastic else f"world size {self.most}"
        size += f" in multiples of {self.multiple}" * (self.multiple > 1)
        return f"{size}, run id {quoted(self.run_id)}" if self.run_id else f"{size}, no run id"


@dataclass(eq=False, slots=True)
class Link:
    """One stream. Code outside the core reads `ready`, `unread`, `paused`, `open` and `done`."""

    relayed: bool = False  # For display.
    extra_grace: float = 0.0  # Set when its relay's stream breaks: see Bundle.extra_grace.
    state: LinkState = NEW
    ready: list[bytes] = field(default_factory=list)  # Pieces of the next message.
    unread: int = 0  # Bytes that are held, ready or being written.
    paused: pb.ClientMessage | None = None  # The rest of a costly message. Read no other meanwhile.
    job: Job | None = None
    joiner: Joiner | None = None
    member: Member | None = None
    attempt: int = 0
    last_request: int = 0
    entry: int = 0  # `Context.taken` when it last sent something,
    entry_bytes: int = 0  # and the bytes that it has sent since that changed.

    @property
    def open(self) -> bool:
        return self.state in OPEN

    @property
    def done(self) -> bool:
        return self.state is CLOSED


@dataclass(eq=False, slots=True)
class Joiner:
    key: bytes
    join: pb.Join
    link: Link
    gathering: Gathering
    earlier_rank: int | None  # In the job's latest generation, if it comes from there.
    spare_of: Generation | None  # The running generation whose end would make it needless.
    evidence: Evidence | None
    since: float


@dataclass(eq=False, slots=True)
class Roll:
    serial: int
    called: list[Joiner]  # In the order of their ranks to be.
    unanswered: dict[Joiner, None]
    answered: dict[Joiner, float] = field(default_factory=dict)  # Oldest answer first.
    probed_at: float | None = None  # When the earlier generation was asked whether it lives.
    obstacle: str = ""  # Why the earlier generation holds up the seal.


@dataclass(eq=False, slots=True)
class Gathering:
    job: Job
    number: int
    terms: Terms
    started: float
    last_arrival: float = 0.0
    last_call_ends: float = 0.0
    joiners: dict[bytes, Joiner] = field(default_factory=dict)  # In the order of arrival.
    ranks: dict[int, Joiner] = field(default_factory=dict)  # Empty if elastic.
    displaced: dict[bytes, str] = field(default_factory=dict)  # What to tell those that retry.
    roll: Roll | None = None
    spare: bool = False  # What its joiners were last told.
    evidence: Counter[Evidence] = field(default_factory=Counter)  # Of its joiners.
    contested: bool = False  # A gathering with the same terms has had one of its ranks too.
    mixed: bool = False  # Its joiners' evidence disagrees. It is not sealed unless merged.
    merged: bool = False  # Its joiners are taken for one launch, as a last resort.
    # For the record, if it breaks up: the ranks that have ever come, and its most joiners at once.
    seen: set[int] = field(default_factory=set)
    most_joined: int = 0
    launch: str = ""
    had_drained: bool = False

    @property
    def open(self) -> bool:
        return self.number in self.job.gatherings

    def links(self) -> list[Link]:
        return [joiner.link for joiner in self.joiners.values()]


@dataclass(eq=False, slots=True)
class Waiter:
    """A call that has not been answered yet."""

    member: Member
    request: int
    call: str  # As in WaitStatus.call.
    key: bytes  # What it is blocked on now.
    since: float
    keys: list[bytes] = field(default_factory=list)
    weight: int = 0  # The memory that `keys` takes, if they are several.
    found: int = 0  # How many of `keys` have been seen to exist.
    at_least: int = 0
    everyone: bool = False
    host: bytes = b""
    round: int = 0
    earlier: float = 0.0  # For display: how long it had waited before, on other streams.

    def age(self, now: float) -> float:
        return now - self.since + self.earlier


@dataclass(eq=False, slots=True)
class Poll:
    call: str
    key: bytes
    since: float
    last: float


class Parting(NamedTuple):
    """How a member stopped taking part: see membership/first_cause.py."""

    since: float
    cause: Cause | None = None  # None if it just left, or destroyed its process group.
    unaware: bool = True  # Of any failure, at that time.


@dataclass(eq=False, slots=True)
class Member:
    generation: Generation
    rank: int  # Durable, as are the next six.
    key: bytes
    process: Process
    state: MemberState = PRESENT
    death: Cause | None = None
    done: bool = False
    replies: dict[int, bytes] = field(default_factory=dict)  # To writes, until acknowledged.
    link: Link | None = None
    presence: bool = False  # See membership/presence.py.
    attempt: int = 0  # Of its latest stream.
    withdraws: bool = False  # As in its Join.
    heard: float = 0.0
    waiters: dict[int, Waiter] = field(default_factory=dict)
    poll: Poll | None = None
    busy: bool = False
    progress: Progress | None = None
    moved: float = 0.0
    waiting: float | None = None  # As in Heartbeat.
    parting: Parting | None = None
    failed_worker: str = ""  # If it is a launcher: a clause about the first.
    ballot: pb.Ballot | None = None  # Its latest, once it has polled for a stop.
    stopped_at: int | None = None  # The step at which it was told to stop.
    stop_request: pb.StopRequest | None = None  # If it is a launcher that waits for its workers.
    asked: bool = False  # For an inspection. One that nobody waits for is not kept.
    inspection: Inspection | None = None

    @property
    def in_contact(self) -> bool:
        return self.link is not None or self.presence

    @property
    def vanished(self) -> bool:
        """It is the first cause, and with nobody in contact its grace never ends."""
        if self.generation.connected or self.state is not PRESENT or self.generation.running:
            return False
        cause = self.generation.summary.cause
        return cause.kind in (Cause.CLOSED, Cause.SILENT) and cause.rank == self.rank

    @property
    def in_collective(self) -> bool:
        """As far as its latest heartbeat shows."""
        if self.waiting is not None:
            return self.waiting > 0.5
        return (
            any(g.enqueued > g.completed for g in self.progress.groups) if self.progress else False
        )


@dataclass(eq=False, slots=True)
class Generation:
    job: Job
    leases: Leases[Member]
    summary: GenerationSummary  # Durable, as are the next seven.
    progress_deadline: float
    members: list[Member] = field(default_factory=list)
    by_key: dict[bytes, Member] = field(default_factory=dict)
    left: list[Member] = field(default_factory=list)
    keys: Keyspace = field(default_factory=Keyspace)
    holders: dict[LockKey, tuple[int, int]] = field(default_factory=dict)  # Rank and ticket.
    rounds: Rounds = field(default_factory=Rounds)
    # Blocked calls, by what they are blocked on: see store/waits.py.
    blocked: dict[tuple[str, bytes], dict[object, dict[Waiter, None]]] = field(default_factory=dict)
    watchers: dict[bytes, dict[Member, None]] = field(default_factory=dict)
    presumed: dict[Member, tuple[Cause, Absence]] = field(default_factory=dict)  # Oldest first.
    voucher: Member | None = None  # The latest to vouch for a peer.
    old_clients: set[Member] = field(default_factory=set)  # They know no withdrawal of a death.
    gone: set[Member] = field(default_factory=set)  # Dead and out of contact.
    last_probed: int = 0  # A rank.
    moved: float = 0.0
    ended_at: float = 0.0  # Or when this server started, if that is later.
    regather: list[bytes] | None = None  # The encoded request to join again, while it stands.
    regather_at: float = math.inf  # When that was made, of it or of its launchers.
    regather_why: str = ""  # The reason for that, as in Stop.
    broken: bool = False  # A member has gone on to the next generation with a broken collective.
    drains_seen: int = -1  # As in Drains.version.
    vote_since: float = -math.inf
    failed_at: float | None = None  # If this server saw it.
    counted: bool = False  # Its end has been settled, and reported for the metrics.
    succeeded: set[int] = field(default_factory=set)  # Ranks that exited with status 0.
    launched_unix: float = 0.0  # If elastic: since when some of its launchers have been there.
    pulse: Pulse = field(default_factory=Pulse)

    @property
    def timing(self) -> Timing:
        return self.leases.timing

    @property
    def connected(self) -> int:
        return self.leases.connected

    @property
    def number(self) -> int:
        return self.summary.number

    @property
    def size(self) -> int:
        return self.summary.world_size

    @property
    def running(self) -> bool:
        return self.summary.state == _RUNNING

    @property
    def terms(self) -> Terms:
        elastic = self.summary.elastic
        most = elastic.max_size or self.size
        return Terms(self.summary.run_id, elastic.min_size, most, elastic.multiple_of or 1)

    @property
    def of_launchers(self) -> bool:
        return self.terms.elastic and self.job.name.endswith(run_ids.LAUNCHERS)

    def present(self) -> list[Member]:
        return [m for m in self.members if m.state is PRESENT]

    def links(self) -> list[Link]:
        return [m.link for m in self.members if m.link is not None]

    def some_links(self) -> list[Link]:
        """That of the member last heard, which may have stalled since, and two more in rotation."""
        last = self.leases.last_heard
        links = {last.link: None} if last is not None and last.link is not None else {}
        for _ in self.members:
            if len(links) >= min(3, self.connected):
                break
            self.last_probed = (self.last_probed + 1) % len(self.members)
            if (link := self.members[self.last_probed].link) is not None:
                links[link] = None
        return list(links)

    def presumed_cause(self) -> Cause:
        return next(iter(self.presumed.values()))[0]

    def presumed_closed(self) -> bool:
        return any(cause.kind == Cause.CLOSED for cause, _ in self.presumed.values())


@dataclass(eq=False, slots=True)
class Job:
    name: str
    generation: Generation | None = None  # Durable, as is the archive.
    archive: Archive = field(default_factory=Archive)
    # Gatherings whose last joiner, named by its key, has lost its stream and may be back.
    interrupted: dict[bytes, Unsealed] = field(default_factory=dict)
    gatherings: dict[int, Gathering] = field(default_factory=dict)  # By number, oldest first.
    idle_since: float = 0.0
    read_leases: object = None  # Private to store/read_leases.py.
    # What its messages wait for: see outbox.py.
    commit: int = 0
    recalling: bool = False
    held: deque[tuple[int, Link, list[bytes], bool]] = field(default_factory=deque)
