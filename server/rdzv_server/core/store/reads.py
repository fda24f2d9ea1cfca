"""Calls that change nothing, and waking them when a key appears."""

from rdzv_proto.text import quoted, size
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import wire
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.keyspace import counter
from rdzv_server.core.state.model import Generation, Member, Poll, Waiter
from rdzv_server.core.store import read_leases, waits

_REPLY_BYTES = 16 * 2**20  # A `get` of more is answered in part, and the client asks for the rest.
_KEY_COST = 48  # What Python spends on a key beyond its bytes.
_POLL_GAP = 5.0  # Reads of one key that are further apart than this are not polling.


def get(ctx: Context, member: Member, request: int, call: pb.Keys) -> None:
    keys = call.keys[:]
    if len(keys) == 1:
        polled(ctx, member, "get", keys[0])
        value = member.generation.keys.values.get(keys[0])
        if value is not None and not read_leases.scanning(ctx, member, keys[0]):
            ctx.work += len(value) >> 12
            ctx.reply(member, request, *wire.values_body([value]))
            return
    _answer_or_block(ctx, _waiter(ctx, member, request, "get", keys))


def wait(ctx: Context, member: Member, request: int, call: pb.Keys) -> None:
    _answer_or_block(ctx, _waiter(ctx, member, request, "wait", call.keys[:]))


def _waiter(ctx: Context, member: Member, request: int, call: str, keys: list[bytes]) -> Waiter:
    waiter = Waiter(member, request, call, b"", ctx.now, keys)
    if len(keys) > 1:
        waiter.weight = sum(map(len, keys)) + _KEY_COST * len(keys)
        ctx.work += len(member.waiters) // 8
        if sum(other.weight for other in member.waiters.values()) > ctx.limits.unread_bytes:
            raise RefusedError(
                Error.LIMIT,
                f"Rank {member.rank} is waiting for over {size(ctx.limits.unread_bytes)} of keys. "
                "Make fewer calls at once, or raise the server's --max-unread-bytes.",
            )
    return waiter


def check(ctx: Context, member: Member, request: int, call: pb.Keys) -> None:
    keys = member.generation.keys
    missing = next((key for key in call.keys if key not in keys), None)
    if missing is None:
        member.poll = None
    else:
        polled(ctx, member, "check", missing)
    ctx.reply(member, request, wire.body(number=int(missing is None)))


def count_keys(ctx: Context, member: Member, request: int, call: pb.Nothing) -> None:
    ctx.reply(member, request, wire.body(number=len(member.generation.keys.values)))


def list_keys(ctx: Context, member: Member, request: int, call: pb.Nothing) -> None:
    ctx.work += len(member.generation.keys.values)
    ctx.reply(member, request, wire.body(values=member.generation.keys.values))


def queue_len(ctx: Context, member: Member, request: int, call: pb.Key) -> None:
    length = len(member.generation.keys.queues.get(call.key, ()))
    ctx.reply(member, request, wire.body(number=length))


def wait_count(ctx: Context, member: Member, request: int, call: pb.WaitCount) -> None:
    count = counter(member.generation.keys.values.get(call.key, b"0"))
    if count is None:
        text = f"Cannot use {quoted(call.key)} as a barrier: it holds text. Use another key."
        raise RefusedError(Error.INVALID, text)
    if count >= call.at_least:
        ctx.reply(member, request, wire.OK)
    else:
        waiter = Waiter(member, request, "wait_count", call.key, ctx.now)
        waiter.at_least, waiter.everyone = call.at_least, call.everyone
        waits.block(ctx, waiter)


def polled(ctx: Context, member: Member, call: str, key: bytes) -> None:
    poll = member.poll
    if poll is not None and poll.key == key and ctx.now - poll.last < _POLL_GAP:
        poll.last = ctx.now
    else:
        member.poll = Poll(call, key, ctx.now, ctx.now)


def polling(ctx: Context, member: Member) -> Poll | None:
    poll = member.link and member.poll
    return poll if poll and poll.since < poll.last > ctx.now - _POLL_GAP else None


def wake(ctx: Context, generation: Generation, key: bytes) -> None:
    """The key was written."""
    for waiter in list(waits.lines(generation, "key", key).get(None, ())):
        waits.unblock(waiter)
        _answer_or_block(ctx, waiter)
    if barriers := waits.lines(generation, "wait_count", key):
        count = counter(generation.keys.values.get(key, b""))
        for line in list(barriers.values()):
            if count is not None and count >= next(iter(line)).at_least:
                for waiter in list(line):
                    waits.unblock(waiter)
                    ctx.reply(waiter.member, waiter.request, wire.OK)


def _answer_or_block(ctx: Context, waiter: Waiter) -> None:
    existing, keys = waiter.member.generation.keys, waiter.keys
    # Those found earlier are looked at again last: one may have been deleted since.
    for index in range(waiter.found - len(keys), waiter.found):
        if keys[index] not in existing:
            waiter.found, waiter.key = index % len(keys), keys[index]
            waits.block(ctx, waiter)
            return
    if waiter.call == "get":
        _answer_get(ctx, waiter)
    else:
        pushed = waiter.key in existing.queues
        read_leases.reply(ctx, waiter, [wire.body(number=1) if pushed else wire.OK])


def _answer_get(ctx: Context, waiter: Waiter) -> None:
    member, link = waiter.member, waiter.member.link
    if link is not None and link.unread > ctx.limits.unread_bytes:  # One set can wake many.
        ctx.refuse(member, waiter.request, waits.too_much_unread(ctx, member))
        return
    stored, values, room = member.generation.keys.values, [], _REPLY_BYTES
    for key in waiter.keys:
        values.append(stored.get(key, b""))  # TCPStore reads a queue's name as empty.
        room -= len(values[-1])
        if room <= 0:
            break
    ctx.work += (_REPLY_BYTES - room) >> 12
    read_leases.reply(ctx, waiter, wire.values_body(values))
