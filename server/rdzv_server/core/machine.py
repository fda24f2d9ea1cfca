"""The core's one entry point. Whoever drives it does this, for ever:

core.advance(now)                      # before anything else, whenever time has passed
core.receive(link, data) / core.closed(link) / core.set_presence(...)
core.resume(link)                      # now and then while link.paused, before its next message
ready = core.ready(save=...)           # append ready.entry, then call core.committed(ready.commit)
for link in ready.links: ...           # write core.next_message(link), then call core.written(...)

Any of these can raise DamagedError. Nothing of this core may then be saved or sent any more: replay
the journal into a new one.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from rdzv_proto.text import printable
from rdzv_proto.v1 import admin_pb2 as admin
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Began, Entry, Saved
from rdzv_proto.v1.types_pb2 import Cause, Drain, Error, Inspection, Slowness
from rdzv_server.core import dispatch
from rdzv_server.core.membership import (
    draining,
    endings,
    joining,
    liveness,
    movement,
    presence,
    sealing,
    stops,
    sweeper,
    worker_exits,
)
from rdzv_server.core.state import phrases, snapshot, wire
from rdzv_server.core.state.config import Limits, Timing
from rdzv_server.core.state.context import Context, DamagedError, Event, RefusedError
from rdzv_server.core.state.ledger import Ledger
from rdzv_server.core.state.model import Generation, Link, Member
from rdzv_server.core.state.transitions import CLOSED, transition
from rdzv_server.core.state.usage import Usage
from rdzv_server.core.store import barriers, quotas, read_leases, requests
from rdzv_server.core.views import JobView


@dataclass(slots=True)
class Ready:
    """What to save and to send. A message that shows state is ready only once that is saved."""

    commit: int  # The number of the latest entry.
    entry: bytes | None  # All that was recorded since the entry before.
    unsaved: bool  # There are records that no entry holds yet.
    links: dict[Link, None]  # Those with a message to write.
    events: list[Event]
    timer: float | None  # When to call `advance` at the latest.


class Core:
    def __init__(self, timing: Timing, limits: Limits, previous: "Core | None" = None) -> None:
        """Of a previous core, only the counts and the suspensions are kept."""
        self._ctx: Context = Context(timing, limits, Ledger(timing))
        self._welcome = b""
        self._ctx.requests = dict.fromkeys(requests.CALLS, 0)
        if previous is not None:
            self._ctx.requests, self._ctx.refusals = previous.counts()
            self._ctx.suspended_until = previous._ctx.suspended_until
            self._ctx.usage.warnings = previous.usage.warnings

    # What it shows.

    @property
    def state_id(self) -> str:
        return self._ctx.ledger.state_id

    @property
    def durable(self) -> int:
        return self._ctx.outbox.durable

    @property
    def damage(self) -> DamagedError | None:
        return self._ctx.damage

    def welcome(self) -> pb.Welcome:
        return pb.ServerMessage.FromString(self._welcome).welcome

    def counts(self) -> tuple[dict[str, int], dict[int, int]]:
        """Of requests by call, and of errors by Error.Code."""
        return self._ctx.requests, self._ctx.refusals

    @property
    def next_durable(self) -> int:
        """What `durable` will be once all that is recorded so far is saved."""
        return self._ctx.taken + self._ctx.unsaved

    def drains(self) -> list[Drain]:
        return list(self._ctx.ledger.drains)

    def job_names(self) -> list[str]:
        return list(self._ctx.ledger.jobs)

    def job(self, name: str) -> JobView | None:
        job = self._ctx.ledger.jobs.get(name)
        return None if job is None else JobView(self._ctx, job)

    def stored_bytes(self) -> int:
        """Roughly what a snapshot would take."""
        return quotas.stored_bytes(self._ctx)

    @property
    def usage(self) -> Usage:
        return self._ctx.usage

    # Before it serves.

    def replay(self, entries: Iterable[bytes], commit: int) -> None:
        for entry in entries:
            for record in Entry.FromString(entry).records:
                self._ctx.ledger.apply(record)
        self._ctx.taken = self._ctx.outbox.durable = commit

    def promote(self, now: float, unix: float, epoch: int, new_state_id: str) -> None:
        """Starts to serve. The entry that this makes must be committed before any stream opens."""
        ctx, timing = self._ctx, self._ctx.timing
        ctx.now, ctx.watched_since, ctx.unix_offset = now, now, unix - now
        began = Began(state_id=self.state_id or new_state_id, epoch=epoch, after_commit=ctx.taken)
        ctx.ledger.apply(ctx.pending.records.add(began=began))
        ctx.unsaved = True
        welcome = pb.Welcome(
            state_id=self.state_id,
            epoch=epoch,
            lease_ttl=timing.lease_ttl,
            reconnect_grace=timing.reconnect_grace,
            heartbeat_interval=timing.heartbeat_interval,
            max_pending=min(ctx.limits.pending_requests, 2**32 - 1),
        )
        self._welcome = wire.message(welcome=welcome)[0]
        for job in ctx.ledger.jobs.values():
            job.idle_since = now
            launched = job.archive.unsealed[-1].ended_unix if job.archive.unsealed else 0.0
            if (generation := job.generation) is None:
                job.idle_since -= max(0.0, unix - launched)
                continue
            liveness.restore(ctx, generation)
            read_leases.restore(ctx, generation)
            if generation.running and not ctx.suspended(job.name):
                barriers.restore(ctx, generation)
                stops.review(ctx, generation)
            elif not generation.leases.absent:  # No other clock spans a restart.
                job.idle_since -= max(0.0, unix - max(generation.summary.ended_unix, launched))
        sweeper.sweep(ctx)
        quotas.review(ctx, math.inf)

    # What goes in.

    def advance(self, now: float) -> None:
        self._ctx.now = now
        self._ctx.timers.run(now)

    def set_time_of_day(self, unix: float) -> None:
        self._ctx.unix_offset = unix - self._ctx.now

    def fell_behind(self, until: float) -> None:
        """The server is late with its own work. No grace runs before that time."""
        self._ctx.behind_until = max(self._ctx.behind_until, until)

    def paused(self, since: float, until: float) -> None:
        """The server did not run at all in between, so the members' silence then means nothing."""
        self._ctx.watched_since, self._ctx.pause = until, until - since

    def receive(self, link: Link, data: bytes) -> None:
        try:
            dispatch.receive(self._ctx, link, pb.ClientMessage.FromString(data), self._welcome)
            dispatch.limit_backlog(self._ctx, link, len(data))
        except DecodeError:
            text = "The message is not an rdzv.v1.ClientMessage."
            self.turn_away(link, RefusedError(Error.PROTOCOL, text))
        except RefusedError as refused:
            self.turn_away(link, refused)

    def resume(self, link: Link) -> None:
        try:
            dispatch.resume(self._ctx, link)
        except RefusedError as refused:
            self.turn_away(link, refused)

    def turn_away(self, link: Link, why: RefusedError) -> None:
        self._ctx.turn_away(link, why)
        dispatch.release(self._ctx, link)

    def closed(self, link: Link) -> None:
        link.state, link.ready = transition(link.state, CLOSED), []
        dispatch.release(self._ctx, link, broke=True)

    def set_presence(
        self, name: str, member_id: bytes, is_open: bool, extra_grace: float = 0.0
    ) -> None:
        """Ignored for one that is no member of the job's latest generation."""
        if (member := self._member(name, member_id)) and is_open:
            presence.opened(self._ctx, member)
        elif member:
            presence.closed(self._ctx, member, extra_grace)

    def exited(self, name: str, member_id: bytes, status: int) -> None:
        """A relay has seen that member's process end."""
        if (member := self._member(name, member_id)) and not self._ctx.suspended(name):
            worker_exits.seen_by_relay(self._ctx, member, status)

    def _member(self, name: str, member_id: bytes) -> Member | None:
        job = self._ctx.ledger.jobs.get(name)
        members = job.generation.by_key if job and job.generation else {}
        return members.get(joining.key_of(member_id))

    def committed(self, commit: int) -> None:
        self._ctx.outbox.committed(commit)

    def snapshot_kept_pace(self, commit: float) -> None:
        """Those who have written much since that commit wait. Infinity lets them all go on."""
        self._ctx.snapshot_pace = commit

    def review_limits(self, disk_room: float) -> int:
        """Takes the size of state for which the disk has room, and returns `stored_bytes`."""
        return quotas.review(self._ctx, disk_room)

    def journal_stuck(self, reason: str) -> None:
        """Tells those whose replies wait for the journal why they wait."""
        notice, outbox = wire.notice(reason, stuck=True), self._ctx.outbox
        for link in {held[1]: None for job in outbox.waiting for held in job.held}:
            outbox.send_now(link, notice)

    def inspect(self, name: str, ranks: Iterable[int]) -> None:
        """Asks these members of the job's generation, which are in contact, for an Inspection."""
        for member in map(self._members(name).__getitem__, ranks):
            member.inspection, member.asked = None, True
            if member.link is not None and not member.link.unread:
                self._ctx.outbox.send_now(member.link, wire.INSPECT)

    def end_inspection(self, name: str) -> dict[int, Inspection]:
        """Returns the answers by rank, and keeps none."""
        answers = {m.rank: m.inspection for m in self._members(name) if m.inspection is not None}
        for member in self._members(name):
            member.inspection, member.asked = None, False
        return answers

    def save_diagnosis(self, name: str, saved: Saved, hang: str = "") -> None:
        """Ignored unless it is of the job's latest generation, as are slow ranks."""
        if generation := self._latest(name, saved.generation):
            self._ctx.note(generation.job, saved=saved)
            if hang and generation.running:
                summary = wire.copy(generation.summary)
                summary.hang = hang
                self._ctx.note(generation.job, ended=summary)

    def found_slow(self, name: str, number: int, slow: Sequence[Slowness]) -> None:
        if (generation := self._latest(name, number)) and generation.running:
            movement.found_slow(self._ctx, generation, slow)

    def _latest(self, name: str, number: int) -> Generation | None:
        job = None if self._ctx.suspended(name) else self._ctx.ledger.jobs.get(name)
        return (
            job.generation if job and job.generation and job.generation.number == number else None
        )

    def _members(self, name: str) -> list[Member]:
        job = self._ctx.ledger.jobs.get(name)
        return job.generation.members if job and job.generation else []

    def abort(self, name: str, reason: str) -> admin.AbortResponse:
        ctx, job, done = self._ctx, self._ctx.ledger.jobs.get(name), admin.AbortResponse()
        if job is None or ctx.suspended(name):
            return done
        why = f": {printable(reason, 500).rstrip('.')}." if reason else "."
        for gathering in list(job.gatherings.values()):
            done.joiners += len(gathering.joiners)
            text = f"The gathering of {printable(job.name)} was ended with `rdzv abort`{why}"
            ctx.log("refused", job, text, warning=True)
            sealing.refuse(ctx, gathering, text)
        if (generation := job.generation) is not None and generation.running:
            text = f"{phrases.where(generation)}, was ended with `rdzv abort`{why}"
            endings.fail(ctx, generation, ctx.cause(Cause.ABORTED, text))
            done.generation = generation.number
        return done

    def stop(self, request: admin.StopJobRequest) -> admin.StopJobResponse:
        ctx, job = self._ctx, self._ctx.ledger.jobs.get(request.job)
        generation = job.generation if job and not ctx.suspended(job.name) else None
        if generation is None or not (generation.running and generation.connected):
            view = self.job(request.job)
            return admin.StopJobResponse(joiners=view.joiners if view else 0)
        why = f" ({printable(request.reason, 500)})" if request.reason else ""
        stops.begin(ctx, generation, f"somebody ran `rdzv stop`{why}", request.timeout, False)
        return admin.StopJobResponse(
            generation=generation.number,
            stop=generation.summary.stop,
            not_polling=len(stops.not_polling(generation)),
        )

    def drain(
        self, request: admin.DrainHostRequest, prefixes: Sequence[str]
    ) -> admin.DrainHostResponse:
        """It covers the jobs whose names start with one of the prefixes."""
        if not request.duration:
            return draining.resume(self._ctx, request.host, prefixes)
        return draining.drain(self._ctx, request, prefixes)

    # What comes out.

    def ready(self, save: bool) -> Ready:
        """`save` says that the journal is free. Until it is, records collect for one entry."""
        ctx, entry = self._ctx, None
        if ctx.damage is not None:
            return Ready(ctx.taken, None, False, {}, [], None)
        if save and ctx.unsaved:
            entry, ctx.pending, ctx.unsaved = ctx.pending.SerializeToString(), Entry(), False
            ctx.taken += 1
        links, events, ctx.outbox.ready, ctx.events = ctx.outbox.ready, ctx.events, {}, []
        return Ready(ctx.taken, entry, ctx.unsaved, links, events, ctx.timers.next())

    def snapshot(self) -> Iterator[bytes]:
        """The state as of the latest entry. Call it directly after `ready(save=True)`."""
        assert not self._ctx.unsaved and self._ctx.damage is None
        return snapshot.capture(self._ctx.ledger)

    def next_message(self, link: Link) -> tuple[bytes, int]:
        """What is ready for the stream, and the size to pass to `written` once it is out."""
        parts, size = self.next_parts(link)
        return b"".join(parts), size

    def next_parts(self, link: Link) -> tuple[list[bytes], int]:
        """The same, not joined. What is alike for many members is often one object."""
        parts, link.ready = link.ready, []
        return [wire.commit(self._ctx.outbox.durable), *parts], sum(map(len, parts))

    def written(self, link: Link, size: int) -> None:
        link.unread -= size
