"""Locks, held for as long as the membership lasts and granted in the order of asking.

The holder is durable. The line behind it is not: after a restart it forms again.
"""

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Wrote
from rdzv_server.core.state import wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import LockKey, Member, Waiter
from rdzv_server.core.store import waits
from rdzv_server.core.store.quotas import make_room


def _key(member: Member, call: pb.Lock) -> LockKey:
    return call.name, (member.process.host.encode() or b"?") if call.host_scope else b""


def lock(ctx: Context, member: Member, request: int, call: pb.Lock) -> None:
    name, host = key = _key(member, call)
    if key in member.generation.holders:
        waits.block(ctx, Waiter(member, request, "lock", name, ctx.now, host=host))
    else:
        make_room(ctx, member, 0, 1)
        _grant(ctx, member, request, key)


def unlock(ctx: Context, member: Member, request: int, call: pb.Unlock) -> None:
    key = _key(member, call.lock)
    if member.generation.holders.get(key) == (member.rank, call.ticket):
        _release(ctx, member, call.ticket, key)
    ctx.reply(member, request, wire.OK)


def release_all(ctx: Context, member: Member) -> None:
    for key, (rank, ticket) in list(member.generation.holders.items()):
        if rank == member.rank:
            _release(ctx, member, ticket, key)


def _grant(ctx: Context, member: Member, request: int, key: LockKey) -> None:
    ctx.write(member, request, Wrote.LOCK, keys=key, reply=wire.OK)
    ctx.reply(member, request, wire.OK)


def _release(ctx: Context, member: Member, ticket: int, key: LockKey) -> None:
    ctx.write(member, ticket, Wrote.UNLOCK, keys=key)
    line = waits.lines(member.generation, "lock", key[0]).get(key[1] or None, ())
    if waiter := next(iter(line), None):
        waits.unblock(waiter)
        _grant(ctx, waiter.member, waiter.request, key)
