"""Calls that change keys and queues, with TCPStore's results.

Each is recorded together with its reply, so that a retry gets that reply and has no second effect.
"""

from rdzv_proto.text import printable, quoted
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Wrote
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.keyspace import INT64_MIN, counter
from rdzv_server.core.state.model import Member, Waiter
from rdzv_server.core.state.usage import NEAR
from rdzv_server.core.store import read_leases, reads, waits
from rdzv_server.core.store.quotas import make_room, warn

_List = list[bytes]


def set_(ctx: Context, member: Member, request: int, call: pb.Pairs) -> None:
    generation = member.generation
    keys, values = call.keys[:], call.values[:]  # Slices are quicker to walk than the containers.
    if len(keys) != len(values):
        raise RefusedError(Error.INVALID, "A set needs as many values as keys.")
    pairs = dict(zip(keys, values, strict=True))
    new = [key for key in pairs if key not in generation.keys.values]
    make_room(ctx, member, sum(map(generation.keys.growth, pairs, pairs.values())), len(new))
    _record(ctx, member, request, Wrote.PUT, list(pairs), list(pairs.values()), wire.OK)
    for key in new:
        read_leases.created(ctx, member, key, pairs[key])
    if call.read_ahead:
        waiter = Waiter(member, request, "set", b"", ctx.now, list(pairs))
        waiter.at_least = call.family_size
        read_leases.reply(ctx, waiter, [wire.OK])
    else:
        ctx.reply(member, request, wire.OK)
    if generation.blocked:
        for key in pairs:
            reads.wake(ctx, generation, key)


def add(ctx: Context, member: Member, request: int, call: pb.Add) -> None:
    key = call.key
    old = member.generation.keys.values.get(key)
    count = 0 if old is None else counter(old)
    if count is None:
        raise RefusedError(
            Error.INVALID,
            f"Cannot add to {quoted(key)}: it holds '{printable(old or b'', 40)}', which is not "
            "a 64-bit integer. Use another key for the counter.",
        )
    total = (count + call.amount - INT64_MIN) % 2**64 + INT64_MIN
    if call.amount == 0:
        reads.polled(ctx, member, "add", key)
    if call.amount == 0 and old == b"%d" % total:
        ctx.reply(member, request, wire.body(number=total))  # A common way to poll: no commit.
    else:
        _put(ctx, member, request, key, b"%d" % total, wire.body(number=total))


def compare_set(ctx: Context, member: Member, request: int, call: pb.CompareSet) -> None:
    waits.check_kept_replies(ctx, member)
    old = member.generation.keys.values.get(call.key)
    if (old or b"") == call.expected:
        _put(ctx, member, request, call.key, call.desired, wire.body(values=[call.desired]))
    else:
        ctx.reply(member, request, wire.body(values=[call.expected if old is None else old]))


def append(ctx: Context, member: Member, request: int, call: pb.Pair) -> None:
    key, value = call.key, call.value
    values = member.generation.keys.values
    new, before, most = key not in values, len(values.get(key, b"")), ctx.limits.value_bytes
    if before + len(value) > NEAR * most:
        limit = f"the limit of {most:,} bytes for one value. Use several keys."
        if before + len(value) > most:
            raise RefusedError(Error.LIMIT, f"This append would take {quoted(key)} past {limit}")
        where = phrases.where(member.generation)
        warn(ctx, "value_bytes", member, f"{quoted(key)} of {where}, is over 80% of {limit}")
    make_room(ctx, member, len(value) + len(key) * new, new, copied=before)
    _change(ctx, member, request, Wrote.APPEND, key, [value], wire.OK)
    ctx.work += len(member.generation.keys.values[key]) >> 12


def delete(ctx: Context, member: Member, request: int, call: pb.Key) -> None:
    if call.key in member.generation.keys.values:
        _change(ctx, member, request, Wrote.DELETE, call.key, [], wire.body(number=1))
    else:
        ctx.reply(member, request, wire.body(number=0))


def queue_push(ctx: Context, member: Member, request: int, call: pb.Pair) -> None:
    generation, key = member.generation, call.key
    make_room(ctx, member, len(key) + len(call.value), 1)
    _change(ctx, member, request, Wrote.PUSH, key, [call.value], wire.OK)
    while waiter := next(iter(waits.lines(generation, "queue_pop", key).get(None, ())), None):
        waits.unblock(waiter)
        try:
            waits.check_kept_replies(ctx, waiter.member)
            return _pop(ctx, waiter.member, waiter.request, key)
        except RefusedError as refused:
            ctx.refuse(waiter.member, waiter.request, refused)


def queue_pop(ctx: Context, member: Member, request: int, call: pb.QueuePop) -> None:
    waits.check_kept_replies(ctx, member)
    if call.key in member.generation.keys.queues:
        _pop(ctx, member, request, call.key)
    elif call.block:
        waits.block(ctx, Waiter(member, request, "queue_pop", call.key, ctx.now))
    else:
        raise RefusedError(Error.QUEUE_EMPTY, f"The queue {quoted(call.key)} is empty.")


def done(ctx: Context, member: Member, request: int, call: pb.Leave) -> None:
    ctx.write(member, request, Wrote.DONE, reply=wire.OK)
    ctx.reply(member, request, wire.OK)


def _pop(ctx: Context, member: Member, request: int, key: bytes) -> None:
    item = member.generation.keys.queues[key][0]
    _change(ctx, member, request, Wrote.POP, key, [], wire.body(values=[item]))


def _put(ctx: Context, member: Member, request: int, key: bytes, value: bytes, body: bytes) -> None:
    keys = member.generation.keys
    make_room(ctx, member, keys.growth(key, value), key not in keys.values)
    _change(ctx, member, request, Wrote.PUT, key, [value], body)


def _change(
    ctx: Context, member: Member, request: int, effect: int, key: bytes, values: _List, reply: bytes
) -> None:
    _record(ctx, member, request, effect, [key], values, reply)
    ctx.reply(member, request, reply)
    if member.generation.blocked and effect not in (Wrote.DELETE, Wrote.POP):
        reads.wake(ctx, member.generation, key)


def _record(
    ctx: Context, member: Member, request: int, effect: int, keys: _List, values: _List, body: bytes
) -> None:
    """Applies the write, and tells those who hold a read lease on its keys or watch them."""
    generation, stored = member.generation, member.generation.keys
    for key in keys:
        if key in stored.values and effect not in (Wrote.PUSH, Wrote.POP):
            read_leases.changed(ctx, generation.job, key)
    watched = {key: key in stored for key in keys if key in generation.watchers}
    ctx.write(member, request, effect, keys=keys, values=values, reply=body)
    for key, was_present in watched.items():
        if (key in stored) != was_present:
            links = (watcher.link for watcher in generation.watchers[key] if watcher.link)
            ctx.outbox.send_all(links, [wire.watched(key, not was_present)])
