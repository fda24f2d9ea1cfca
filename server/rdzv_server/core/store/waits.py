"""Blocked calls: where they are kept, and every way in which one ends without its result.

The server has no time-outs. A client cancels at its own deadline, and gets either the result that
was already on its way or a TIMEOUT that says who is missing.
"""

import functools

from rdzv_proto.text import duration, quoted, rank_ranges, see_why, size
from rdzv_proto.v1.journal_pb2 import Wrote
from rdzv_proto.v1.types_pb2 import Cause, Error
from rdzv_server.core.state import phrases
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.model import Generation, Member, Waiter
from rdzv_server.core.state.transitions import PRESENT

BARRIERS = ("barrier", "all_gather", "broadcast")
_KINDS = {"get": "key", "wait": "key", **dict.fromkeys(BARRIERS, "barrier")}
_DESCRIBED = 256  # Members whose state one message sums up.


def _place(waiter: Waiter) -> tuple[tuple[str, bytes], object]:
    """What it waits on, and which of the waiting lines there it is in."""
    line = waiter.at_least or waiter.round or waiter.host or None
    return (_KINDS.get(waiter.call, waiter.call), waiter.key), line


def lines(generation: Generation, kind: str, key: bytes) -> dict[object, dict[Waiter, None]]:
    """The waiting lines on a key, each oldest first. `kind` is one of `_KINDS`, or a call."""
    return generation.blocked.get((kind, key), {})


def block(ctx: Context, waiter: Waiter) -> None:
    generation = waiter.member.generation
    if not generation.running:
        refuse(ctx, waiter, generation.summary.cause)
        return
    on, line = _place(waiter)
    generation.blocked.setdefault(on, {}).setdefault(line, {})[waiter] = None
    waiter.member.waiters[waiter.request] = waiter
    if generation.left and (leaver := _leaver_awaited(waiter)):
        give_up(ctx, waiter, leaver)


def unblock(waiter: Waiter) -> None:
    waiter.member.waiters.pop(waiter.request)
    blocked = waiter.member.generation.blocked
    on, line = _place(waiter)
    del blocked[on][line][waiter]
    if not blocked[on][line]:
        del blocked[on][line]
        if not blocked[on]:
            del blocked[on]


def withdraw(ctx: Context, waiter: Waiter) -> None:
    """Takes the call back as if it had not been made."""
    unblock(waiter)
    if waiter.call in BARRIERS:
        where = {"keys": [waiter.key], "round": waiter.round}
        ctx.write(waiter.member, waiter.request, Wrote.WITHDRAW, **where)


def disconnect(member: Member) -> None:
    """It will send its calls again. Its place at a barrier or a lock is kept meanwhile."""
    for waiter in list(member.waiters.values()):
        if waiter.call not in BARRIERS and waiter.call != "lock":
            unblock(waiter)


def too_much_unread(ctx: Context, member: Member) -> RefusedError:
    return RefusedError(
        Error.LIMIT,
        f"Rank {member.rank} has over {size(ctx.limits.unread_bytes)} of replies that it has "
        "not read. Make fewer calls at once, or raise the server's --max-unread-bytes.",
    )


def check_kept_replies(ctx: Context, member: Member) -> None:
    """For the calls whose replies hold values, and are kept until they are acknowledged."""
    if sum(map(len, member.replies.values())) > ctx.limits.unread_bytes:
        raise too_much_unread(ctx, member)


def cancel(ctx: Context, waiter: Waiter) -> None:
    text = explain(ctx, waiter)
    withdraw(ctx, waiter)
    ctx.refuse(waiter.member, waiter.request, RefusedError(Error.TIMEOUT, text))


def explain(ctx: Context, waiter: Waiter) -> str:
    """What it waits for, and the state of those that could provide it."""
    member, generation = waiter.member, waiter.member.generation
    about = generation, waiter.call in (*BARRIERS, "lock") and _place(waiter)
    others = functools.partial(_others, ctx, waiter)
    text = others() if generation.size <= _DESCRIBED else ctx.explanation(about, others)
    return (
        f"rank {member.rank} of {phrases.where(generation)}, is waiting for "
        f"{phrases.awaited(waiter)}.{text} {see_why(generation.job.name)}"
    )


def _others(ctx: Context, waiter: Waiter) -> str:
    generation, text = waiter.member.generation, ""
    if waiter.call in BARRIERS:
        arrivals = generation.rounds.by_name[waiter.key][waiter.round].arrivals
        others = [m for m in generation.members if m.rank not in arrivals]
        text = f" Missing: {rank_ranges(m.rank for m in others)}."
    elif waiter.call == "lock":
        others = [generation.members[generation.holders[waiter.key, waiter.host][0]]]
        text = f" It is held by rank {others[0].rank}."
    else:
        others = [m for m in generation.members if not m.waiters]
        others = others or [m for m in generation.members if m is not waiter.member]
    if others:
        shown = "" if len(others) <= _DESCRIBED else f" (the first {_DESCRIBED} of {len(others)})"
        text += f" State{shown}: {phrases.states(ctx, others[:_DESCRIBED])}."
    return text


def refuse(ctx: Context, waiter: Waiter, cause: Cause) -> None:
    peer_failed(ctx, waiter.member, waiter.request, cause, f"waiting for {phrases.awaited(waiter)}")


def peer_failed(ctx: Context, member: Member, request: int, cause: Cause, doing: str) -> None:
    this = "That is this rank, which" if member.death == cause else "This rank"
    text = f"{cause.summary} {this} was {doing}. {see_why(member.generation.job.name)}"
    ctx.refuse(member, request, RefusedError(Error.PEER_FAILED, text, cause))


def refuse_all(ctx: Context, generation: Generation) -> None:
    for waiter in [waiter for member in generation.members for waiter in member.waiters.values()]:
        unblock(waiter)
        refuse(ctx, waiter, generation.summary.cause)


def member_left(ctx: Context, generation: Generation) -> None:
    """Ends the waits that needed every member."""
    for (kind, _), by_line in list(generation.blocked.items()):
        if kind in ("barrier", "wait_count"):
            for line in list(by_line.values()):
                if leaver := _leaver_awaited(next(iter(line))):
                    for waiter in list(line):
                        give_up(ctx, waiter, leaver)


def _leaver_awaited(waiter: Waiter) -> Member | None:
    generation = waiter.member.generation
    if waiter.everyone:
        return generation.left[0]
    if waiter.call in ("barrier", "all_gather"):
        arrivals = generation.rounds.by_name[waiter.key][waiter.round].arrivals
        return next((m for m in generation.left if m.rank not in arrivals), None)
    return None


def end_deadlock(ctx: Context, generation: Generation) -> None:
    """With a member gone for good and all the rest blocked for a lease, nobody can write."""
    long_ago = ctx.now - generation.timing.lease_ttl
    for member in generation.members:
        if member.state is PRESENT:
            oldest = min((w.since for w in member.waiters.values()), default=ctx.now)
            if member.busy or member.link is None or oldest > long_ago:
                return
    reason = f", and all the others have been blocked for {duration(generation.timing.lease_ttl)}"
    for waiter in [waiter for member in generation.members for waiter in member.waiters.values()]:
        give_up(ctx, waiter, generation.left[0], reason)


def give_up(ctx: Context, waiter: Waiter, leaver: Member, reason: str = "") -> None:
    reason = reason or f" without reaching {quoted(waiter.key)}"
    withdraw(ctx, waiter)
    refuse(ctx, waiter, phrases.cause_by(ctx, leaver, Cause.LEFT, f"left{reason}."))
