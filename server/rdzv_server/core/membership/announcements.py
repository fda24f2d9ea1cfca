"""What members are told of an end, of absences, and of the wish that they join again."""

import math

from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause
from rdzv_server.core.membership import torchrun
from rdzv_server.core.state import wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Member
from rdzv_server.core.state.transitions import DEAD

_NAMED = 64  # Absent ranks that members are told by number.
_INTERVAL_A_RANK = 5e-5


def note_gone(ctx: Context, member: Member) -> None:
    """Survivors abort their collectives only while somebody dead is still out of contact."""
    generation, before = member.generation, len(member.generation.gone)
    if member.state is DEAD and not member.in_contact:
        generation.gone.add(member)
    else:
        generation.gone.discard(member)
    if generation.running or len(generation.gone) == before:
        return
    if not (before and generation.gone):
        announce(ctx, generation)
    elif min(before, len(generation.gone)) <= _NAMED and _rests_on_absence(generation):
        # Many may go at once, and every member is told.
        soon = ctx.now + generation.timing.probe_interval
        ctx.timers.set((generation, "gone"), soon, lambda: announce(ctx, generation))


def _rests_on_absence(generation: Generation) -> bool:
    return generation.summary.cause.kind in (Cause.CLOSED, Cause.SILENT)


def announce(ctx: Context, generation: Generation) -> None:
    ctx.outbox.send_all(generation.links(), ended_message(generation))


def ended_message(generation: Generation) -> wire.Parts:
    ended = pb.Ended(cause=generation.summary.cause, peers_gone=bool(generation.gone))
    return wire.status("ended", ended) + absences_message(generation)


def broadcast_interval(generation: Generation) -> float:
    """Between two messages to all. Whole racks go and come, one member after another."""
    return generation.size * _INTERVAL_A_RANK if generation.size > limits.SMALL_JOB else 0.0


def announce_absences(ctx: Context, generation: Generation) -> None:
    def tell() -> None:
        ctx.outbox.send_all(generation.links(), absences_message(generation))

    ctx.timers.throttle((generation, "absences"), broadcast_interval(generation), tell)


def absences_message(generation: Generation) -> wire.Parts:
    absent = generation.presumed or (generation.gone if _rests_on_absence(generation) else ())
    ranks = sorted(member.rank for member in absent) if len(absent) <= _NAMED else []
    cause = generation.presumed_cause() if generation.presumed else None
    return wire.message(absences=[pb.Absences(cause=cause, ranks=ranks)])


def ask_to_regather(
    ctx: Context, generation: Generation, waiting: int, text: str = "", why: str = ""
) -> None:
    """Tells the members to join again, or that they need not after all. `why` is as in Stop."""
    if bool(waiting) != (generation.regather is not None):
        news = wire.status("regather", pb.Regather(waiting=waiting, message=text))
        generation.regather = news if waiting else None
        if generation.terms.elastic:
            generation.regather_why = why or generation.regather_why
            _plan_restart(ctx, generation, bool(waiting))
        if waiting and generation.connected:
            ctx.log("regather", generation.job, text)
        ctx.outbox.send_all(generation.links(), news)


def _plan_restart(ctx: Context, nodes: Generation, planned: bool) -> None:
    """How the workers go from now on is their launchers' doing, unless a node is missing."""
    nodes.regather_at = ctx.now if planned else math.inf
    if planned and not nodes.presumed and (workers := torchrun.workers_of(ctx, nodes)):
        workers.regather_at, workers.regather_why = ctx.now, nodes.regather_why
    elif nodes.running and (workers := torchrun.workers_of(ctx, nodes)):
        workers.regather_at = math.inf
