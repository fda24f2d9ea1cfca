"""What becomes of a member whose lease runs out.

- It is presumed dead. The others are told, and the generation shows as failed.
- That is final once somebody acts on it: see `endings.confirm`. If the member is back before, the
  generation runs on.
- Peers vouch for a member that takes part in their collectives. It is then only cut off from the
  server, and keeps its lease. So does its node's launcher.
"""

import math
from collections.abc import Iterable

from rdzv_proto.text import duration
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause
from rdzv_server.core.membership import announcements, endings, first_cause, launches, torchrun
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.leases import Absence
from rdzv_server.core.state.model import Generation, Link, Member, Parting
from rdzv_server.core.store import requests

_NOTED = 4  # Withdrawn deaths that a generation's summary keeps.


def expired(ctx: Context, generation: Generation, members: list[tuple[Member, Absence]]) -> None:
    for member, absence in members:
        cause = _cause(ctx, member, absence)
        if member.done:
            endings.leave(ctx, member)
        elif generation.running:
            generation.presumed[member] = cause, absence
        else:
            member.parting = Parting(absence.missing_since(generation.timing), cause)
            endings.die(ctx, member, cause)
    first = next((member for member, _ in members if member in generation.presumed), None)
    if first is None:
        return
    staying = generation.size - len(generation.left) - len(generation.presumed)
    # Launchers that are enough for the next generation form it at once.
    if generation.terms.elastic and generation.terms.size_for(staying) >= generation.terms.least:
        endings.confirm(ctx, generation)
    elif any(member.link for member in generation.old_clients):
        endings.confirm(ctx, generation)  # It could not be told of a withdrawal.
    elif not end_waits(ctx, generation):
        cause = generation.presumed[first][0]
        text = f"{phrases.where(generation)}, has failed unless that rank is back: {cause.summary}"
        ctx.log("presumed", generation.job, text, warning=True)
        announcements.announce_absences(ctx, generation)
        ctx.timers.throttle(
            (generation, "vouch"),
            announcements.broadcast_interval(generation),
            lambda: _ask(ctx, generation, generation.links()),
        )
        if launches.with_terms(generation.job, generation.terms) and not generation.terms.elastic:
            text = f"Others wait for the members of {phrases.where(generation)}, to join the next."
            announcements.ask_to_regather(ctx, generation, 1, text)


def _cause(ctx: Context, member: Member, absence: Absence) -> Cause:
    away, kind = ctx.now - absence.since, Cause.SILENT
    if absence.vouched:
        what = f"was cut off from the server, and has been in no collective for {duration(away)}."
    elif absence.silent_for is None:
        what = f"did not come back in the {duration(away)} after the server started."
    elif absence.timed_out(member.generation.timing):
        silent = duration(absence.silent_for + away)
        what = f"was silent for {silent}: it is frozen, or cut off from the server."
    else:
        kind = Cause.CLOSED
        what = f"closed its connection and did not come back within {duration(away)}."
    cause = phrases.cause_by(ctx, member, kind, what)
    cause.consequence = first_cause.waited_in_vain(member, cause)
    return cause


def withdraw(ctx: Context, generation: Generation, members: list[Member], how: str) -> None:
    """Of these members, those that were presumed dead are alive."""
    causes = [generation.presumed.pop(m)[0] for m in members if m in generation.presumed]
    if not causes:
        return
    summary = wire.copy(generation.summary)
    summary.withdrawn.extend(causes)
    del summary.withdrawn[:-_NOTED]
    ctx.record(generation.job, ended=summary)
    ctx.log("withdrawn", generation.job, f"{causes[0].summary} But it is alive, and {how}.")
    announcements.announce_absences(ctx, generation)
    if not generation.presumed and not generation.left:
        announcements.ask_to_regather(ctx, generation, 0)
        generation.drains_seen = -1


# Calls in a generation with a presumed death. One that fails makes it final.


def before_request(ctx: Context, member: Member, request: pb.Request) -> None:
    """Silence may be a pause or a fault of the network, so only a closed connection ends writes."""
    if member.generation.presumed_closed() and requests.needs_running(member, request):
        endings.confirm(ctx, member.generation)


def end_waits(ctx: Context, generation: Generation, member: Member | None = None) -> bool:
    """Looks at that member's waits, or at all. Returns whether the generation has failed.

    After a silence a wait first gets the grace, in which a living rank may end it.
    """
    grace = 0.0 if generation.presumed_closed() else generation.timing.reconnect_grace
    for each in [member] if member else generation.members if generation.blocked else ():
        if each.link and any(ctx.now >= waiter.since + grace for waiter in each.waiters.values()):
            endings.confirm(ctx, generation)
            break
    return not generation.running


# Vouching.


def _endangered(ctx: Context, generation: Generation) -> dict[Member, Absence]:
    presumed = {member: absence for member, (_, absence) in generation.presumed.items()}
    return generation.leases.expiring(ctx) | presumed if generation.running else {}


def ask_peers(ctx: Context, generation: Generation, links: list[Link]) -> None:
    """Asks these members, or for launchers some of their workers, to vouch for the absent."""
    if generation.running and (workers := torchrun.workers_of(ctx, generation)):
        _ask(ctx, generation, workers.some_links(), workers)
    else:
        voucher = generation.voucher and generation.voucher.link
        _ask(ctx, generation, [*links, voucher] if voucher and voucher not in links else links)


def _ask(
    ctx: Context, generation: Generation, links: Iterable[Link], workers: Generation | None = None
) -> None:
    if not (absent := _endangered(ctx, generation)):
        return
    since = max(absence.missing_since(generation.timing) for absence in absent.values())
    if not all(absence.vouched for absence in absent.values()):
        # A rank that trained through the start of an outage may have been killed before its end.
        since = max(since, ctx.now - generation.timing.keepalive)
    ranks = {member.rank for member in absent}
    if workers is not None:
        ranks = {m.rank for m in workers.members if _node_of(m) in ranks}
    question = pb.Vouch(ranks=sorted(ranks), within=max(0.0, ctx.now - since), token=since)
    message = wire.message(vouch=[question])
    for link in links:
        if link.unread <= ctx.limits.unread_bytes:
            ctx.outbox.send_now(link, message)


def vouched(ctx: Context, voucher: Member, answer: pb.Vouch) -> None:
    generation = voucher.generation
    if not (generation.running and generation.members) or not -math.inf < answer.token <= ctx.now:
        return
    generation.voucher = voucher
    members = [generation.members[rank] for rank in set(answer.ranks) if rank < generation.size]
    _renew(ctx, generation, members, answer.token)
    if (nodes := torchrun.launchers_of(ctx, generation)) is not None:
        ranks = {rank for rank in map(_node_of, members) if rank is not None and rank < nodes.size}
        _renew(ctx, nodes, [nodes.members[rank] for rank in ranks], answer.token)


def _renew(ctx: Context, generation: Generation, members: list[Member], since: float) -> None:
    """They have taken part in a collective that began after that time."""
    absent = generation.leases.absent | {m: each[1] for m, each in generation.presumed.items()}
    alive = [
        m for m in members if m in absent and absent[m].missing_since(generation.timing) <= since
    ]
    if news := [member for member in alive if not absent[member].vouched]:
        text = f"{phrases.several(news)} of {phrases.where(generation)}, cannot reach the server"
        ctx.log("cut_off", generation.job, f"{text}, and trains on.", warning=True)
    for member in alive:
        generation.leases.vouch(member, ctx)
    withdraw(ctx, generation, alive, "takes part in collectives")


def _node_of(worker: Member) -> int | None:
    return worker.process.node_rank if worker.process.HasField("node_rank") else None
