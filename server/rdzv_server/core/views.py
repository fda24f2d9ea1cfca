"""The state as the admin calls, the metrics, the status page and `rdzv why` see it. Read-only."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rdzv_proto import outcomes
from rdzv_proto.progress import is_hidden
from rdzv_proto.text import command
from rdzv_proto.v1 import admin_pb2 as admin
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import Cause, GenerationSummary, TimeSpent, Unsealed
from rdzv_server.core.membership import joining, launches, placement
from rdzv_server.core.state import drains, phrases, wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Gathering, Generation, Job, Terms
from rdzv_server.core.state.transitions import PRESENT
from rdzv_server.core.store import reads, waits

OUTCOMES = {number: name.lower() for name, number in GenerationSummary.State.items() if number}
STATES = {number: name.lower() for name, number in MemberStatus.State.items() if number}
version_differences, names_of = phrases.version_differences, drains.names_of
RECENT = 15 * 60.0  # How long a failure counts towards a crash loop,
CRASH_LOOP = 3  # and how many make one.
_KEYS_LISTED = 10_000
_PREVIEW_BYTES = 64
_LOCKS_SHOWN = 1000
_WAITS_SHOWN = 8
_TRACEBACKS_SHOWN = 8


@dataclass(slots=True)
class Tally:
    """Times are ages, and of the members that have neither left nor died."""

    states: bytearray = field(default_factory=bytearray)  # MemberStatus.State, by rank.
    blocked: list[int] = field(default_factory=list)  # Ranks that wait, or poll one key.
    longest_silence: float = 0.0
    longest_wait: float = 0.0
    latest_move: float = math.inf  # Of those that report progress.
    steps: list[int] = field(default_factory=list)


class MembersView:
    """Of one generation. Its methods take a few ranks at a time, so that a caller can pause."""

    def __init__(self, ctx: Context, job: Job) -> None:
        self._ctx, self._job = ctx, job
        # The end of the generation replaces this list, and leaves it whole.
        self._members = job.generation.members if job.generation else []
        self.ranks = range(len(self._members))

    def current(self) -> bool:
        return self._job.generation is not None and self._job.generation.members is self._members

    def status(self, rank: int, traceback: bool = False) -> MemberStatus:
        ctx, member = self._ctx, self._members[rank]
        view = MemberStatus(
            rank=rank,
            process=member.process,
            state=phrases.status_of(ctx, member),
            silent_for=ctx.now - member.heard,
            progress=member.progress,
            unmoved_for=ctx.now - member.moved,
            busy=member.busy,
            cut_off=member.generation.leases.cut_off(member),
            done=member.done,
            relayed=member.link is not None and member.link.relayed,
        )
        death, _ = member.generation.presumed.get(member, (member.death, None))
        death = death or (member.generation.summary.cause if member.vanished else None)
        for each, value in death.ListFields() if death else ():
            if traceback or each.name != "traceback":
                setattr(view.cause, each.name, value)
        for waiter in itertools.islice(member.waiters.values(), _WAITS_SHOWN):
            view.waits.add(call=waiter.call, key=waiter.key, age=waiter.age(ctx.now))
        if not member.waiters and (poll := reads.polling(ctx, member)):
            view.waits.add(call=poll.call, key=poll.key, age=ctx.now - poll.since, polling=True)
        return view

    def first_deaths(self, count: int) -> list[Cause]:
        """The earliest, and consequences last: when one rank dies, thousands crash after it."""
        deaths = (member.death for member in self._members if member.death is not None)
        return heapq.nsmallest(count, deaths, key=lambda one: (one.consequence, one.time_unix))

    def add_tracebacks(self, status: admin.JobStatus) -> None:
        for death in self.first_deaths(_TRACEBACKS_SHOWN):
            status.members[death.rank].cause.CopyFrom(death)

    def add_to(self, tally: Tally, ranks: Iterable[int]) -> None:
        ctx, now = self._ctx, self._ctx.now
        for member in map(self._members.__getitem__, ranks):
            tally.states.append(phrases.status_of(ctx, member))
            if member.state is not PRESENT or member in member.generation.presumed:
                continue
            tally.longest_silence = max(tally.longest_silence, now - member.heard)
            waiter = next(iter(member.waiters.values()), None)
            if wait := waiter or reads.polling(ctx, member):
                tally.blocked.append(member.rank)
                age = waiter.age(now) if waiter else now - wait.since
                tally.longest_wait = max(tally.longest_wait, age)
            progress = member.progress
            if progress is not None and progress.ByteSize() and not is_hidden(progress):
                tally.latest_move = min(tally.latest_move, now - member.moved)
                if progress.HasField("step"):
                    tally.steps.append(progress.step)

    def activity(self, rank: int) -> object:
        """Equal for members that seem to be doing the same."""
        member = self._members[rank]
        waiter = next(iter(member.waiters.values()), None)
        groups = member.progress.groups if member.progress else ()
        idle = None if member.waiting is None else round(4 * member.waiting)
        return (waiter and waiter.key, idle, *((g.enqueued, g.completed) for g in groups))

    def yet_to_answer(self, ranks: Iterable[int]) -> list[int]:
        """Those that could send an Inspection and have not. A stalled one could not."""
        members = (m for m in map(self._members.__getitem__, ranks) if m.link and not m.inspection)
        return [m.rank for m in members if phrases.status_of(self._ctx, m) != MemberStatus.STALLED]


class GatheringView(NamedTuple):
    terms: Terms
    joiners: int
    ranks: Collection[int]  # Empty if elastic.
    age: float
    delay: float  # The same, without the time for which its joiners were spares.
    explain: Callable[[], str]


class JobView:
    """The attributes are as of its making, and what the methods return is as of their call."""

    def __init__(self, ctx: Context, job: Job) -> None:
        self._ctx, self._job, generation = ctx, job, job.generation
        self.name = job.name
        self.number, self.size = (generation.number, generation.size) if generation else (0, 0)
        self.connected = generation.connected if generation else 0
        self.joiners = sum(len(gathering.joiners) for gathering in job.gatherings.values())
        self.idle_since, self.now = job.idle_since, ctx.now
        self.in_use = bool(self.connected or self.joiners)
        presumed = bool(generation and _seems_failed(generation))
        self.running = bool(self.connected and generation and generation.running and not presumed)
        self.standing = generation is not None and generation.pulse.still_since is not None
        self.state = "running" if self.running else "gathering"
        if generation and not self.running and not self.joiners:
            self.state = OUTCOMES[_shown_state(generation)]
        self.unsealed = None if self.in_use else _latest_launch(job)
        if self.unsealed is not None:
            self.state = "unsealed"

    def trouble(self) -> str:
        """As in JobSummary."""
        generation = self._job.generation
        now = generation.pulse.trouble if generation and self.running else ""
        looping = now in ("", "slow") and self.recent_failures() >= CRASH_LOOP
        return "crash loop" if looping else now

    def slow_share(self) -> float:
        generation = self._job.generation
        if generation is None or generation.pulse.trouble != "slow" or not generation.summary.slow:
            return 0.0
        latest = max(generation.summary.slow, key=lambda one: (one.seen_unix, one.delay))
        return latest.delay / latest.step

    def recent_failures(self) -> int:
        """From the durable history, so that a restart or a failover hides no crash loop."""
        generation, since = self._job.generation, self._ctx.unix - RECENT
        count = bool(generation and _seems_failed(generation))
        recent = itertools.takewhile(lambda one: one.ended_unix > since, self._ended())
        return count + sum(map(outcomes.is_failure, recent))

    def _ended(self) -> Iterator[GenerationSummary]:
        if (generation := self._job.generation) and not generation.running:
            yield generation.summary
        yield from reversed(self._job.archive.history)

    def generations(self) -> list[GenerationSummary]:
        """Newest first. They must not be changed."""
        latest = self.latest()
        return [latest, *reversed(self._job.archive.history)] if latest else []

    def diagnoses(self, number: int) -> list[bytes]:
        return self._ctx.ledger.diagnoses.of(self.name, number)

    def spent(self) -> TimeSpent:
        archive, total = self._job.archive, TimeSpent()
        outcomes.add(total, archive.spent or total)
        for summary in filter(None, [*archive.history, self.latest()]):
            outcomes.add(total, outcomes.spent(summary, self._ctx.unix))
        return total

    def has_member(self, member_id: bytes) -> bool:
        generation = self._job.generation
        return generation is not None and joining.key_of(member_id) in generation.by_key

    def members(self) -> MembersView:
        return MembersView(self._ctx, self._job)

    def gatherings(self) -> list[GatheringView]:
        return [_gathering(self._ctx, gathering) for gathering in self._job.gatherings.values()]

    def why_command(self) -> str:
        return command("why", self._job.name)

    def latest(self) -> GenerationSummary | None:
        if (generation := self._job.generation) is None:
            return None
        summary = wire.copy(generation.summary)
        summary.state = _shown_state(generation)
        if _seems_failed(generation):
            presumed = generation.presumed and generation.presumed_cause()
            summary.cause.CopyFrom(presumed or summary.last_presumed)
            summary.ended_unix, summary.presumed = summary.cause.time_unix, True
        elif generation.running and not generation.connected:
            summary.ended_unix = summary.timeline.heard_unix
        return summary

    def summary(self) -> admin.JobSummary:
        if (latest := self.latest()) and latest.cause.traceback:
            latest.cause.ClearField("traceback")
        return admin.JobSummary(
            job=self.name,
            generation=latest,
            joiners=self.joiners,
            connected=self.connected,
            unsealed=self.unsealed,
            trouble=self.trouble(),
        )

    def outline(self) -> admin.JobStatus:
        """The status without anything whose size grows with the world's."""
        ctx, generation = self._ctx, self._job.generation
        return admin.JobStatus(
            job=self.name,
            generation=self.latest(),
            history=reversed(self._job.archive.history),
            unsealed=reversed(_launches(self._job)),
            spent=self.spent(),
            watched_since_unix=ctx.unix_at(ctx.watched_since),
            heartbeat_interval=(generation or ctx).timing.heartbeat_interval,
            key_count=len(generation.keys.values) if generation else 0,
            key_bytes=generation.keys.bytes if generation else 0,
            lease_ttl=(generation or ctx).timing.lease_ttl,
            now_unix=ctx.unix,
        )

    def status(self) -> admin.JobStatus:
        """Without the members, which `members()` gives a few at a time."""
        ctx, view = self._ctx, self.outline()
        view.gatherings.extend(_gathering_status(ctx, g) for g in self._job.gatherings.values())
        if generation := self._job.generation:
            for (name, host), held in itertools.islice(generation.holders.items(), _LOCKS_SHOWN):
                line = waits.lines(generation, "lock", name).get(host or None, ())
                waiting = [waiter.member.rank for waiter in line]
                view.locks.add(name=name, host=host.decode(), holder=held[0], waiting=waiting)
        return view

    def keys(self, prefix: bytes, limit: int) -> admin.ListKeysResponse:
        if (generation := self._job.generation) is None:
            return admin.ListKeysResponse()
        keys = generation.keys
        found = [(key, False) for key in keys.values if key.startswith(prefix)]
        found += [(key, True) for key in keys.queues if key.startswith(prefix)]
        view = admin.ListKeysResponse(generation=generation.number, total=len(found))
        for key, queue in heapq.nsmallest(min(limit or _KEYS_LISTED, _KEYS_LISTED), found):
            if queue:
                view.entries.add(key=key, size=len(keys.queues[key]), queue=True)
            else:
                value = keys.values[key]
                view.entries.add(key=key, size=len(value), preview=value[:_PREVIEW_BYTES])
        return view


def _launches(job: Job) -> list[Unsealed]:
    return [*job.archive.unsealed, *job.interrupted.values()]


def _latest_launch(job: Job) -> Unsealed | None:
    """The last that never sealed, if no generation has been in contact since."""
    if not (job.archive.unsealed or job.interrupted):
        return None
    summary = job.generation.summary if job.generation else GenerationSummary()
    alive = max(summary.sealed_unix, summary.ended_unix or summary.timeline.heard_unix)
    launch = _launches(job)[-1]
    return launch if launch.ended_unix > alive else None


def _seems_failed(generation: Generation) -> bool:
    """Ranks that trained, cut off, until all others were done have most likely just finished."""
    if not all(absence.vouched for _, absence in generation.presumed.values()):
        return True
    if not generation.connected and generation.summary.HasField("last_presumed"):
        return True
    others = (member for member in generation.present() if member not in generation.presumed)
    return bool(generation.presumed) and not all(member.done for member in others)


def _shown_state(generation: Generation) -> "GenerationSummary.State":
    if _seems_failed(generation):
        return GenerationSummary.FAILED
    if not generation.running or generation.connected:
        return generation.summary.state
    done = all(member.done or member.state is not PRESENT for member in generation.members)
    return GenerationSummary.FINISHED if done else GenerationSummary.LOST


def _gathering(ctx: Context, of: Gathering) -> GatheringView:
    age = delay = ctx.now - of.started
    if earlier := placement.of(of).predecessor(of):
        ended = earlier.leases.last_contact if earlier.running else earlier.ended_at
        delay = 0.0 if earlier.running and earlier.connected else min(age, ctx.now - ended)
    return GatheringView(
        of.terms, len(of.joiners), of.ranks.keys(), age, delay, lambda: joining.explain(ctx, of)
    )


def _gathering_status(ctx: Context, gathering: Gathering) -> admin.GatheringStatus:
    first, elastic = next(iter(gathering.joiners.values())).join, gathering.terms.elastic
    view = admin.GatheringStatus(
        run_id=first.run_id,
        world_size=gathering.terms.most,
        elastic=first.elastic if elastic else None,
        age=ctx.now - gathering.started,
        reason=joining.explain(ctx, gathering),
        launch=launches.describe(gathering),
    )
    if (due := launches.merge_due(ctx, gathering)) is not None:
        view.merges_in = max(due - ctx.now, 0)
    for joiner in gathering.joiners.values():
        view.joiners.add(rank=None if elastic else joiner.join.rank, process=joiner.join.process)
    return view
