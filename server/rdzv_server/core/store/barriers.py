"""Barrier, all-gather and broadcast: one message from each member, and one reply encoded once.

Arrivals are durable. A member's nth call under a name meets the others' nth.
"""

from rdzv_proto.text import quoted, size
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Wrote
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import phrases
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.model import Generation, Member, Waiter
from rdzv_server.core.state.rounds import Round
from rdzv_server.core.store import waits
from rdzv_server.core.store.quotas import make_room

_CALLS: dict[int, str] = {
    pb.Meet.BARRIER: "barrier",
    pb.Meet.ALL_GATHER: "all_gather",
    pb.Meet.BROADCAST: "broadcast",
}
_OPEN = 64  # That one member waits at. Each may come to hold a large reply for it.
_GATHER_BYTES = 256 * 2**20  # Every member is sent all of it in one message.


def arrive(ctx: Context, member: Member, request: int, call: pb.Meet) -> None:
    generation, name = member.generation, call.name
    waits.check_kept_replies(ctx, member)
    if len(member.waiters) >= _OPEN and sum(w.round > 0 for w in member.waiters.values()) >= _OPEN:
        text = f"Rank {member.rank} waits at {_OPEN} barriers, gathers or broadcasts at once, "
        raise RefusedError(Error.LIMIT, text + "which is the limit. Make fewer at once.")
    rounds = generation.rounds.by_name.get(name, {})
    open_to_it = (n for n, one in rounds.items() if member.rank not in one.arrivals)
    # Never a number used before: an older server that reads the journal keeps some rounds open.
    number = next(open_to_it, generation.rounds.last_number + 1)
    is_source = call.kind == pb.Meet.BROADCAST and call.HasField("value")
    gives = is_source or call.kind == pb.Meet.ALL_GATHER
    values = [call.value] if gives else []
    _check(generation, rounds.get(number), call, gives)
    make_room(ctx, member, sum(map(len, values)), number not in rounds)
    arrival = {"keys": [name], "values": values, "round": number, "meeting_kind": call.kind}
    ctx.write(member, request, Wrote.ARRIVE, **arrival)
    if request not in member.replies:
        waits.block(ctx, Waiter(member, request, _CALLS[call.kind], name, ctx.now, round=number))
        return
    result = member.replies[request]
    ctx.reply(member, request, result)
    for waiter in list(waits.lines(generation, "barrier", name).get(number, ())):
        waits.unblock(waiter)
        ctx.reply(waiter.member, waiter.request, result)


def _check(generation: Generation, one: Round | None, call: pb.Meet, gives: bool) -> None:
    name = quoted(call.name)
    if call.kind not in _CALLS:
        raise RefusedError(Error.INVALID, "This server knows no such meeting. Upgrade rdzv-server.")
    if call.kind == pb.Meet.ALL_GATHER and len(call.value) * generation.size > _GATHER_BYTES:
        raise RefusedError(
            Error.LIMIT,
            f"all_gather {name} of {size(len(call.value))} from each of {generation.size} ranks "
            f"is over the limit of {size(_GATHER_BYTES)}. Send bulk data through a collective.",
        )
    if one is None:
        return
    if one.kind != call.kind:
        other = phrases.who(generation.members[next(iter(one.arrivals))])
        raise RefusedError(
            Error.INVALID,
            f"This rank called {_CALLS[call.kind]} {name}, where {other} called "
            f"{_CALLS[one.kind]}. All ranks must make the same call under one name.",
        )
    if call.kind == pb.Meet.BROADCAST and gives and one.values:
        other = phrases.who(generation.members[next(iter(one.values))])
        raise RefusedError(
            Error.INVALID,
            f"{other} has already given the value of broadcast {name}. "
            "All other ranks must pass None.",
        )


def restore(ctx: Context, generation: Generation) -> None:
    """After a restart, those that had arrived are waiting still."""
    for name, rounds in list(generation.rounds.by_name.items()):
        for number, one in list(rounds.items()):
            for rank, request in list(one.arrivals.items()):
                if one.result is None:
                    member, call = generation.members[rank], _CALLS[one.kind]
                    waits.block(ctx, Waiter(member, request, call, name, ctx.now, round=number))
