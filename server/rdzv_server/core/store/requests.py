"""What every request goes through before its call: order, retries, limits and failure."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rdzv_proto import limits
from rdzv_proto.text import size
from rdzv_proto.torch_text import key_name
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import phrases
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.model import Link, Member
from rdzv_server.core.state.usage import NEAR
from rdzv_server.core.store import barriers, locks, quotas, reads, waits, writes

_Fields = Callable[[Any], Sequence[bytes]]


def _one(name: str) -> _Fields:
    return lambda call: (getattr(call, name),)


class _Call(NamedTuple):
    run: Callable[[Context, Member, int, Any], None]
    keys: _Fields = _one("key")
    values: _Fields = lambda call: ()
    doing: str = ""  # For a call that a failed generation refuses: what the rank was doing.


CALLS = {
    "get": _Call(reads.get, lambda call: call.keys[:]),
    "wait": _Call(reads.wait, lambda call: call.keys[:]),
    "check": _Call(reads.check, lambda call: call.keys[:]),
    "count_keys": _Call(reads.count_keys, lambda call: ()),
    "list_keys": _Call(reads.list_keys, lambda call: ()),
    "queue_len": _Call(reads.queue_len),
    "wait_count": _Call(reads.wait_count),
    "set": _Call(writes.set_, lambda call: call.keys[:], lambda call: call.values[:], "setting"),
    "add": _Call(writes.add, doing="adding to"),
    "append": _Call(writes.append, values=_one("value"), doing="appending to"),
    "compare_set": _Call(writes.compare_set, values=_one("desired"), doing="setting"),
    "delete": _Call(writes.delete, doing="deleting"),
    "queue_push": _Call(writes.queue_push, values=_one("value"), doing="pushing to queue"),
    "queue_pop": _Call(writes.queue_pop, doing="waiting for an item in queue"),
    "meet": _Call(barriers.arrive, _one("name"), _one("value"), "waiting for the others at"),
    "lock": _Call(locks.lock, _one("name"), doing="waiting for lock"),
    "unlock": _Call(locks.unlock, lambda call: (call.lock.name,)),
    "done": _Call(writes.done, lambda call: ()),
}


def handle(ctx: Context, link: Link, member: Member, request: pb.Request) -> None:
    number = request.id
    if number in member.replies:
        ctx.reply(member, number, member.replies[number])
    elif number not in member.waiters:
        try:
            _run(ctx, link, member, request)
        except RefusedError as refused:
            ctx.refuse(member, number, refused)


def needs_running(member: Member, request: pb.Request) -> bool:
    """Whether a failed generation would refuse it."""
    rule = CALLS.get(request.WhichOneof("call") or "")
    return bool(rule and rule.doing) and request.id not in member.replies


def _run(ctx: Context, link: Link, member: Member, request: pb.Request) -> None:
    name = request.WhichOneof("call")
    if name is None:
        text = f"Request {request.id} holds no call that this server knows. Upgrade rdzv-server."
        raise RefusedError(Error.INVALID, text)
    ctx.requests[name] += 1
    rule, call = CALLS[name], getattr(request, name)
    keys = rule.keys(call)
    ctx.work += len(keys)
    if oversize := limits.oversize(keys, rule.values(call)):
        raise RefusedError(Error.LIMIT, oversize)
    if name != "unlock":
        _check_backlog(ctx, link, member)
    generation = member.generation
    if rule.doing and not generation.running:
        doing = f"{rule.doing} {key_name(keys[0] if keys else b'')}"
        waits.peer_failed(ctx, member, request.id, generation.summary.cause, doing)
    else:
        rule.run(ctx, member, request.id, call)


def _check_backlog(ctx: Context, link: Link, member: Member) -> None:
    calls, unread = ctx.limits.pending_requests, ctx.limits.unread_bytes
    if len(member.waiters) + len(member.replies) >= calls:
        raise RefusedError(
            Error.LIMIT,
            f"Rank {member.rank} has {calls} calls pending, which is the "
            "limit. Make fewer at once, or raise the server's --max-pending-requests.",
        )
    if link.unread > unread:
        raise waits.too_much_unread(ctx, member)
    # Not for writes: the client holds those back by itself, so they never reach the limit.
    if len(member.waiters) > NEAR * calls:
        _warn(ctx, member, "pending_requests", f"{calls} calls pending")
    if link.unread > NEAR * unread:
        _warn(ctx, member, "unread_bytes", f"{size(unread)} of replies that it has not read")


def _warn(ctx: Context, member: Member, limit: str, shown: str) -> None:
    text = (
        f"Rank {member.rank} of {phrases.where(member.generation)}, has over 80% of its limit of "
        f"{shown}. Make fewer calls at once, or raise the server's --max-{limit.replace('_', '-')}."
    )
    quotas.warn(ctx, limit, member, text)


def keep_only(ctx: Context, member: Member, unanswered: set[int], up_to: int) -> None:
    """On a new stream: the client has the other replies, or has given up on them."""
    for number in [*member.replies, *member.waiters]:
        if number <= up_to and number not in unanswered:
            member.replies.pop(number, None)
            if waiter := member.waiters.get(number):
                waits.withdraw(ctx, waiter)
