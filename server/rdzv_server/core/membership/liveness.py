"""Who is alive. state/leases.py has the rules, and this connects them to streams.

The transport closes the stream of a member that is silent for a lease, and keeps that of one whose
interpreter is merely stuck. While anybody is absent, others are probed to keep the graces running.
"""

from rdzv_server.core.membership import absences, endings, revision, timeline
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Link, Member
from rdzv_server.core.state.transitions import ATTACHED, DEAD, PRESENT, transition
from rdzv_server.core.store import read_leases, waits


def heard(ctx: Context, member: Member) -> None:
    leases, member.heard = member.generation.leases, ctx.now
    leases.renew(member, ctx)
    if leases.absent and (expired := leases.expire()):
        absences.expired(ctx, member.generation, expired)


def attach(ctx: Context, member: Member, link: Link) -> None:
    link.state, link.member = transition(link.state, ATTACHED), member
    member.link, member.attempt, member.busy = link, link.attempt, False
    read_leases.forget_member(ctx, member)
    if not member.presence:
        connect(ctx, member)
    if not member.withdraws:
        member.generation.old_clients.add(member)
        endings.confirm(ctx, member.generation)
    heard(ctx, member)
    _probe_later(ctx, member.generation)


def connect(ctx: Context, member: Member) -> None:
    """It has a stream or a presence, and had neither."""
    generation, leases = member.generation, member.generation.leases
    if member in leases.absent and not leases.connected and generation.running:
        ctx.log("found", generation.job, f"{phrases.where(generation)}, is in contact again.")
    leases.connect(member, ctx)
    absences.withdraw(ctx, generation, [member], "is back")
    revision.revise_soon(ctx, generation)


def detach(ctx: Context, member: Member, link: Link) -> None:
    """Its stream has ended, or is being replaced."""
    member.link = link.member = None
    waits.disconnect(member)
    if not member.presence:
        disconnect(ctx, member, link.extra_grace)


def disconnect(ctx: Context, member: Member, extra_grace: float) -> None:
    """It has lost the last of its stream and its presence."""
    generation, leases = member.generation, member.generation.leases
    leases.disconnect()
    generation.job.idle_since = ctx.now
    if member.state is PRESENT:
        leases.start_grace(member, ctx.now - member.heard, ctx, extra_grace)
        _probe_later(ctx, generation, at_once=len(leases.absent) == 1)
        revision.revise_soon(ctx, generation)
    if generation.running and not leases.connected:
        silent = generation.timing.timed_out(ctx.now - member.heard)
        timeline.lost(ctx, generation, leases.last_contact if silent else ctx.now)


def restore(ctx: Context, generation: Generation) -> None:
    generation.leases.grant(generation.present(), ctx)
    generation.gone = {member for member in generation.members if member.state is DEAD}
    generation.moved = generation.ended_at = ctx.now
    generation.counted = not generation.running
    for member in generation.members:
        member.heard = member.moved = ctx.now


def _probe_later(ctx: Context, generation: Generation, at_once: bool = False) -> None:
    leases, interval = generation.leases, generation.timing.probe_interval
    if (leases.absent or generation.presumed) and leases.connected:
        delay = 0.0 if at_once else min(interval, max(leases.next_expiry(ctx), interval / 10))
        ctx.timers.set(leases, ctx.now + delay, lambda: _probe(ctx, generation))


def _probe(ctx: Context, generation: Generation) -> None:
    if generation.presumed and ctx.now >= ctx.behind_until:
        absences.end_waits(ctx, generation)
    if generation.leases.absent or generation.presumed:
        links = [link for link in generation.some_links() if not link.unread]
        for link in links:
            ctx.outbox.send_now(link, wire.PROBE)
        absences.ask_peers(ctx, generation, links)
        _probe_later(ctx, generation)
