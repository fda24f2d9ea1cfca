"""What every rule works with: the settings, the time, the ledger and the outbox."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rdzv_proto.text import quoted
from rdzv_proto.v1.journal_pb2 import Entry, Wrote
from rdzv_proto.v1.types_pb2 import Cause, Drain, Error, GenerationSummary
from rdzv_server.core.state import wire
from rdzv_server.core.state.config import Limits, Timing
from rdzv_server.core.state.ledger import Ledger
from rdzv_server.core.state.model import Gathering, Job, Link, Member
from rdzv_server.core.state.outbox import Outbox
from rdzv_server.core.state.timers import Timers
from rdzv_server.core.state.usage import Usage

SUSPENSION = 600.0  # How long a job is refused after a record of it could not be applied.


class RefusedError(Exception):
    """The request, or the whole stream, gets this error."""

    def __init__(
        self, code: "Error.Code", text: str, cause: Cause | None = None, joined: int = 0
    ) -> None:
        self.code, self.text, self.cause, self.joined = code, text, cause, joined


class DamagedError(Exception):
    """A record could not be applied. It may have changed a part of the state, which is now void."""


@dataclass(frozen=True)
class Event:
    """A change of state, for the metrics and, if it has a text, for the log."""

    kind: str  # gathering, displaced, refused, sealed, lost, found, died, ended, collected, ...
    job: str
    text: str
    warning: bool = False
    seconds: float = 0.0  # For "sealed": since the gathering's first joiner.
    summary: GenerationSummary | None = None  # For "settled": an end whose first cause is known.


@dataclass(slots=True)
class Context:
    timing: Timing
    limits: Limits
    ledger: Ledger
    outbox: Outbox = field(default_factory=Outbox)
    timers: Timers = field(default_factory=Timers)
    usage: Usage = field(default_factory=Usage)
    now: float = 0.0
    unix_offset: float = 0.0  # Added to `now`, gives the time of day. For display only.
    behind_until: float = 0.0  # The server is late with its own work, so no grace runs.
    watched_since: float = 0.0  # The server's start, or the end of its latest pause,
    pause: float = 0.0  # and the length of that.
    pending: Entry = field(default_factory=Entry)  # Applied, and not yet handed to the journal.
    unsaved: bool = False  # `pending` holds records. This is quicker to ask.
    taken: int = 0  # The last commit handed to the journal.
    snapshot_pace: float = math.inf  # The last commit whose size a snapshot has made up for.
    rolls: int = 0
    gatherings: int = 0
    named_by_launch: dict[Gathering, bytes] = field(default_factory=dict)  # With Join.name_scope.
    work: int = 0  # Done for the message in hand. One key, or 4 KiB copied, counts as one.
    events: list[Event] = field(default_factory=list)
    explanations: dict[object, tuple[float, str]] = field(default_factory=dict)  # With expiries.
    damage: DamagedError | None = None
    # The rest outlives a reload of the state: counts by Error.Code and by call, and jobs' names.
    refusals: dict[int, int] = field(default_factory=dict)
    requests: dict[str, int] = field(default_factory=dict)
    suspended_until: dict[str, float] = field(default_factory=dict)

    @property
    def unix(self) -> float:
        return self.now + self.unix_offset

    def unix_at(self, moment: float) -> float:
        return moment + self.unix_offset

    def silence(self, member: Member) -> float:
        """Since it was last heard, without the time in which the server could not listen."""
        return self.now - member.heard - (self.pause if member.heard < self.watched_since else 0.0)

    def cause(self, kind: "Cause.Kind", summary: str, **fields: Any) -> Cause:
        return Cause(kind=kind, summary=summary, time_unix=self.unix, **fields)

    def explanation(self, about: object, explain: Callable[[], str]) -> str:
        """Reuses a recent one: thousands ask at about the same time, and each walks the world."""
        if about not in self.explanations or self.explanations[about][0] < self.now:
            self.explanations[about] = (self.now + 0.5, explain())
        return self.explanations[about][1]

    def suspended(self, job_name: str) -> bool:
        return job_name in self.suspended_until and self.now < self.suspended_until[job_name]

    def record(self, job: Job, **kind: Any) -> None:
        self.note(job, **kind)
        job.commit = self.taken + 1

    def note(self, job: Job, **kind: Any) -> None:
        """A record of which no member is told, so none has to wait until it is saved."""
        try:
            self.ledger.apply(self.pending.records.add(job=job.name, **kind))
        except Exception as error:
            # Its client would send the same request again after the reload.
            self.suspended_until[job.name] = self.now + SUSPENSION
            self.damage = DamagedError(f"a record of job {quoted(job.name)} could not be applied")
            raise self.damage from error
        self.unsaved = True

    def record_drain(self, drain: Drain) -> None:
        self.ledger.apply(self.pending.records.add(drain=drain))
        self.unsaved = True

    def write(self, member: Member, request: int, effect: int = Wrote.NONE, **fields: Any) -> None:
        """Records the effect of a request, with the reply to keep for a retry if it has one."""
        member.generation.moved = self.now
        fields["effect"], fields["rank"], fields["request"] = effect, member.rank, request
        fields["settled_below"] = min(request, *member.replies) if member.replies else request
        self.record(member.generation.job, wrote=fields)

    def reply(self, member: Member, request: int, *bodies: bytes) -> None:
        if member.link is not None:
            self.outbox.send(member.link, wire.reply(request, *bodies))

    def refuse(self, member: Member, request: int, why: RefusedError) -> None:
        self.refusals[why.code] = self.refusals.get(why.code, 0) + 1
        error = Error(code=why.code, message=why.text, cause=why.cause)
        self.reply(member, request, wire.body(error=error))

    def turn_away(self, link: Link, why: RefusedError) -> None:
        self.refusals[why.code] = self.refusals.get(why.code, 0) + 1
        self.outbox.send(link, wire.error(why.code, why.text, why.cause, why.joined), last=True)

    def ask_why(self, job: Job) -> None:
        self.events.append(Event("ask", job.name, ""))

    def log(self, kind: str, job: Job, text: str, **details: Any) -> None:
        self.events.append(Event(kind, job.name, text, **details))
