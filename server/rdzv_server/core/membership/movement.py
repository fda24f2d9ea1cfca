"""Whether a running generation moves, and moves evenly, by its members' heartbeats.

This only marks it, and has the server ask why. The diagnosis decides, and ends nothing.
"""

import itertools
import math
import statistics
from collections.abc import Sequence

from rdzv_proto import limits
from rdzv_proto.progress import has_started, is_hidden
from rdzv_proto.text import duration, printable, rank_ranges, see_why
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import Slowness
from rdzv_server.core.membership import timeline
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Member
from rdzv_server.core.state.transitions import PRESENT
from rdzv_server.core.store import reads

_PROGRESS_BYTES = 16 * 2**10
_LOOK_COST = 1e-4  # A look at a large job comes this much later for each member.
# In leases: the longest that a standstill goes unasked, and the longest gap for an uneven job.
_ASKED_WITHIN, _LONGEST_GAP = 8, 32
_AGAIN = 4  # A standstill is asked about again when it has grown this many times as long.
_REMEMBERED = 100  # A pause counts as usual for this many times its length.
_UNEVEN = 0.12  # A difference between the ranks' shares of waiting.
_SLOW_HOSTS = 4


def _age(seconds: float) -> float:
    return seconds if 0 <= seconds <= limits.DURATION else 0.0


def heard(ctx: Context, member: Member, heartbeat: pb.Heartbeat) -> None:
    generation, progress = member.generation, heartbeat.progress
    if heartbeat.HasField("waiting") and 0 <= heartbeat.waiting <= 1:
        member.waiting = heartbeat.waiting
    for request in (
        itertools.islice(waited, limits.WAIT_AGES) if (waited := heartbeat.waited) else ()
    ):
        if waiter := member.waiters.get(request):
            waiter.earlier = max(0.0, _age(heartbeat.waited[request]) - (ctx.now - waiter.since))
    if not heartbeat.HasField("progress") or progress == member.progress:
        return
    if (size := progress.ByteSize()) > _PROGRESS_BYTES:
        return
    member.progress, member.moved = wire.copy(progress), ctx.now - _age(heartbeat.unmoved_for)
    generation.moved, pulse, times = ctx.now, generation.pulse, generation.summary.timeline
    if size:
        pulse.reports, pulse.advanced = True, max(pulse.advanced, member.moved)
    unstarted = times.gathered_unix and not times.started_unix
    if unstarted and generation.running and has_started(progress):
        timeline.note(ctx, generation, started_unix=ctx.unix_at(member.moved))


def look(ctx: Context, generation: Generation) -> None:
    pulse, timing = generation.pulse, generation.timing
    # After a restart or a pause, every member must have had its say.
    ready = ctx.watched_since + timing.heartbeat_interval + timing.reconnect_grace
    if ctx.now < max(pulse.next_look, ready, ctx.behind_until):
        return
    pulse.next_look = ctx.now + max(timing.heartbeat_interval / 2, generation.size * _LOOK_COST)
    timeline.renew(ctx, generation)
    active = [m for m in generation.members if m.state is PRESENT and not m.done]
    stalled = [m for m in active if phrases.status_of(ctx, m) == MemberStatus.STALLED]
    since = _still_since(ctx, generation, active, stalled)
    stood_since, stopped = pulse.still_since, generation.summary.timeline.stopped_unix
    hung = _lasts(ctx, generation, since) and bool(stalled or _should_move(ctx, active))
    if (stood_since is not None or stopped) and pulse.still_since is None:
        timeline.note(ctx, generation, stopped_unix=0.0, resumed_unix=ctx.unix)
    elif hung and not stopped:
        timeline.note(ctx, generation, stopped_unix=ctx.unix_at(since))
    if pulse.still_since is None:
        _compare(ctx, generation, active)
    slow = pulse.slow_seen > -math.inf
    pulse.trouble = "stalled" if stalled else "hung" if hung else "slow" if slow else ""


def _still_since(
    ctx: Context, generation: Generation, active: list[Member], stalled: list[Member]
) -> float:
    if not active or any(member.progress and is_hidden(member.progress) for member in active):
        return ctx.now
    if generation.pulse.reports:
        return generation.pulse.advanced
    waits = (next(iter(m.waiters.values()), None) or reads.polling(ctx, m) for m in active)
    moments = [*(wait.since for wait in waits if wait), *(member.heard for member in stalled)]
    return max(min(moments, default=ctx.now), generation.moved)


def _should_move(ctx: Context, active: list[Member]) -> bool:
    """Ranks that report no steps and wait for nothing may just be working, each by itself."""
    for member in active:
        if member.waiters or reads.polling(ctx, member) or member.in_collective:
            return True
        if (progress := member.progress) and (progress.HasField("step") or progress.connecting):
            return True
    return False


def _lasts(ctx: Context, generation: Generation, since: float) -> bool:
    """Whether the standstill is longer than this job's usual ones. Asks why, when that is due."""
    pulse, lease = generation.pulse, generation.timing.standstill
    if ctx.now > pulse.usual_until:
        pulse.usual_pause = 0.0
    if pulse.still_since is not None and since > pulse.still_since + lease / 2:
        if (pause := since - pulse.still_since) > pulse.usual_pause / 2:
            pulse.usual_pause, pulse.usual_until = pause, ctx.now + _REMEMBERED * pause
        pulse.still_since = None
    if ctx.now - since <= lease:
        return False
    patience = max(lease, 2 * pulse.usual_pause)
    if pulse.still_since is None:
        pulse.still_since, pulse.ask_still = since, since + min(patience, _ASKED_WITHIN * lease)
    if ctx.now >= pulse.ask_still:
        pulse.ask_still = since + _AGAIN * (ctx.now - since)
        ctx.ask_why(generation.job)
    return ctx.now - since > patience


def _compare(ctx: Context, generation: Generation, active: list[Member]) -> None:
    """A pipeline is uneven for good, so the questions grow rarer."""
    pulse, lease = generation.pulse, generation.timing.standstill
    shares = [member.waiting for member in active if member.waiting is not None]
    if len(shares) < 2 or statistics.median_high(shares) - min(shares) < _UNEVEN:
        pulse.slow_seen = -math.inf
    elif ctx.now >= pulse.ask_slow:
        pulse.slow_gap = min(max(2 * pulse.slow_gap, lease / 2), _LONGEST_GAP * lease)
        pulse.ask_slow = ctx.now + pulse.slow_gap
        ctx.ask_why(generation.job)


def found_slow(ctx: Context, generation: Generation, found: Sequence[Slowness]) -> None:
    """What a diagnosis of the moving job has found, which may be nothing."""
    pulse, lease = generation.pulse, generation.timing.standstill
    first = pulse.slow_seen == -math.inf
    if not found:
        pulse.slow_seen = -math.inf
    if not found or ctx.now < pulse.slow_seen + lease:
        return
    lasted = (
        min(lease, ctx.unix - generation.summary.sealed_unix)
        if first
        else ctx.now - pulse.slow_seen
    )
    pulse.slow_seen, pulse.trouble = ctx.now, pulse.trouble or "slow"
    summary = wire.copy(generation.summary)
    by_host = {each.host: wire.copy(each) for each in summary.slow}
    for each in map(wire.copy, found):
        each.lost = by_host.get(each.host, Slowness()).lost + lasted * each.delay / each.step
        each.seen_unix = ctx.unix
        if each.host not in by_host:
            text = (
                f"{phrases.where(generation)}, waits {duration(each.delay)} in every step for "
                f"{rank_ranges(each.ranks)} ({printable(each.host)}). "
            )
            ctx.log("slow", generation.job, text + see_why(generation.job.name), warning=True)
        by_host[each.host] = each
    del summary.slow[:]
    summary.slow.extend(sorted(by_host.values(), key=lambda each: -each.lost)[:_SLOW_HOSTS])
    ctx.note(generation.job, ended=summary)
