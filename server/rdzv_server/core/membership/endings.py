"""How members and generations end."""

import math

from rdzv_proto.text import duration, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Departed
from rdzv_proto.v1.types_pb2 import Cause, Error
from rdzv_proto.v1.types_pb2 import GenerationSummary as Summary
from rdzv_server.core.membership import announcements, first_cause, revision, summaries, torchrun
from rdzv_server.core.state import phrases
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.model import Generation, Member, Parting
from rdzv_server.core.state.transitions import PRESENT
from rdzv_server.core.store import locks, read_leases, waits


def leave(ctx: Context, member: Member, rejoining: bool = False) -> None:
    generation = member.generation
    if member.state is not PRESENT:
        return
    for waiter in list(member.waiters.values()):
        waits.withdraw(ctx, waiter)
    withdrawn = generation.presumed.pop(member, None)  # It has joined again, so it is alive.
    if rejoining and generation.terms.elastic:
        confirm(ctx, generation)
        if generation.running:
            _reform(ctx, member)
    elif withdrawn:
        announcements.announce_absences(ctx, generation)
    generation.leases.revoke(member)
    ctx.record(generation.job, departed=Departed(rank=member.rank))
    if generation.running and member.stop_request and member.stop_request.departing:
        fail(ctx, generation, summaries.planned(ctx, generation), Summary.REFORMED)
    elif generation.running and len(generation.left) == generation.size:
        ctx.record(generation.job, ended=summaries.all_left(ctx, generation))
        read_leases.forget_generation(generation.job)
    elif generation.running:
        locks.release_all(ctx, member)
        waits.member_left(ctx, generation)
        nobody_else = len(generation.left) + len(generation.presumed) == generation.size
        if nobody_else and generation.presumed_closed():
            confirm(ctx, generation)
    else:
        revision.revise_soon(ctx, generation)


def confirm(ctx: Context, generation: Generation) -> None:
    """Somebody acts on the presumed deaths, if there are any, so they become final."""
    presumed, generation.presumed = generation.presumed, {}
    generation.gone.update(presumed)
    for member, (cause, absence) in presumed.items():
        member.parting = Parting(absence.missing_since(generation.timing), cause)
    for member, (cause, _) in presumed.items():
        die(ctx, member, cause)
    # Launchers leave their workers alone only while those could go on.
    if presumed and (nodes := torchrun.launchers_of(ctx, generation)):
        confirm(ctx, nodes)


def _reform(ctx: Context, member: Member) -> None:
    generation, went = member.generation, "went on to the next generation"
    # If this member has not been heard since either, one outage has cut both off. And once all
    # are asked to join again, others may have gone first.
    for other, absence in generation.leases.closed().items():
        unasked = absence.since < generation.regather_at
        if other is not member and absence.since <= member.heard and unasked:
            later = f"{duration(ctx.now - absence.since)} later, rank {member.rank} {went}"
            cause = phrases.cause_by(ctx, other, Cause.CLOSED, f"closed its connection. {later}.")
            return fail(ctx, generation, cause, since=absence.since)
    cause = summaries.planned(ctx, generation)
    if member.failed_worker or not (generation.regather or generation.summary.stop.reached):
        why = member.failed_worker or "its workers stopped"
        cause = phrases.cause_by(ctx, member, Cause.REFORMED, f"{went} after {why}.")
    fail(ctx, generation, cause, Summary.REFORMED)


def broke(ctx: Context, member: Member, failure: pb.Failure) -> None:
    """An elastic member goes on to the next generation, since a collective of its has broken."""
    generation = member.generation
    if member.state is PRESENT:
        generation.broken = True
        confirm(ctx, generation)
        cause = first_cause.reported(ctx, member, failure)
        first_cause.note_report(ctx, member, cause, unaware=True)
        blame(ctx, generation, cause)


def report(ctx: Context, member: Member, leave: pb.Leave) -> None:
    if member.state is not PRESENT:
        return
    confirm(ctx, member.generation)
    cause = first_cause.reported(ctx, member, leave.failure)
    if member.failed_worker:
        cause.summary += f" First, {member.failed_worker}."
    first_cause.note_report(ctx, member, cause, leave.unaware)
    die(ctx, member, cause)


def die(ctx: Context, member: Member, cause: Cause) -> None:
    """Its `parting` must be up to date."""
    generation = member.generation
    generation.leases.revoke(member)
    ctx.record(generation.job, departed=Departed(rank=member.rank, death=cause))
    announcements.note_gone(ctx, member)
    if not generation.running:
        ctx.log("died", generation.job, cause.summary)
    blame(ctx, generation, cause)


def blame(ctx: Context, generation: Generation, cause: Cause) -> None:
    """A member has failed with this cause, which another's going may explain."""
    if not generation.running:
        return revision.revise_soon(ctx, generation)
    first, since = first_cause.choose(ctx, generation, ctx.now) or (cause, ctx.now)
    # Workers that stop together are not ended by their launchers, so a failure then is a real one.
    ended_by_plan = first.consequence or not generation.summary.stop.HasField("step")
    if since >= generation.regather_at and ended_by_plan and not generation.terms.elastic:
        return fail(ctx, generation, summaries.planned(ctx, generation), Summary.REFORMED)
    generation.failed_at = ctx.now
    fail(ctx, generation, first, since=since)


def fail(
    ctx: Context,
    generation: Generation,
    cause: Cause,
    state: "Summary.State" = Summary.FAILED,
    since: float = math.inf,
) -> None:
    """`since` is when the member went, if one is the cause."""
    summary = summaries.end(ctx, generation, state, cause)
    times = summary.timeline
    times.stopped_unix = min(times.stopped_unix or ctx.unix, ctx.unix_at(since))
    ctx.record(generation.job, ended=summary)
    if state == Summary.FAILED and not generation.of_launchers:
        ctx.ask_why(generation.job)
    waits.refuse_all(ctx, generation)
    confirm(ctx, generation)
    announcements.announce(ctx, generation)


def fence(ctx: Context, generation: Generation) -> Summary:
    """Before the seal of the next generation is recorded. Returns this one's last summary."""
    confirm(ctx, generation)
    read_leases.recall(ctx, generation.job)
    read_leases.forget_generation(generation.job)
    if not generation.running:
        revision.revise(ctx, generation)
        summaries.settle(ctx, generation)
        return generation.summary
    text = f"Generation {generation.number + 1} was sealed in its place."
    summary = summaries.give_up(ctx, generation, ctx.cause(Cause.SUPERSEDED, text))
    summaries.settle(ctx, generation, summary)
    return summary


def fenced_error(ctx: Context, number: int, by: Generation) -> RefusedError:
    text = (
        f"Generation {number} of {printable(by.job.name)} was fenced: a later run of the job "
        f"has been sealed, now generation {by.number}."
    )
    advice = "This process belongs to the earlier run. Stop it, or join again."
    return RefusedError(Error.FENCED, f"{text} {advice}", ctx.cause(Cause.SUPERSEDED, text))
