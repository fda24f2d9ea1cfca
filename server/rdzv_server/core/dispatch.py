"""One message from a stream, field by field, and the stream's end."""

from collections.abc import Callable, MutableSequence, Sequence, Sized
from typing import Any

from rdzv_proto import limits, pace
from rdzv_proto.text import printable, size
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, Inspection
from rdzv_server.core.membership import (
    absences,
    endings,
    first_cause,
    joining,
    liveness,
    movement,
    presence,
    revision,
    sealing,
    stops,
    summaries,
    unsealed,
    worker_exits,
)
from rdzv_server.core.state import wire
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.model import Joiner, Link, Member
from rdzv_server.core.state.transitions import NEW, OPEN
from rdzv_server.core.store import read_leases, requests, waits

_INSPECTION_BYTES = 256 * 2**10
_UNANSWERED = 2**20
_EXPLAINED = 16  # Notices a message: each costs a look at the whole generation.
_WORK = 32 * 2**10  # After this much of one message, other streams are served.
_ENTRY_BYTES = 32 * 2**20  # A stream that is this far ahead of the journal waits for it.
_LARGE_WRITE = 2**17  # One that adds this much to an entry waits until a snapshot has kept pace.
_UNREAD_SLACK = 32 * 2**20  # Past the limit a stream gets small errors; past this too, none.


def receive(ctx: Context, link: Link, message: pb.ClientMessage, welcome: bytes) -> None:
    if link.state not in OPEN:
        if link.member is not None and message.recalled:
            _recalled(ctx, link, link.member, message.recalled)
        return
    known = link.state is not NEW
    if message.HasField("hello") == known:
        text = "A stream must start with a Hello, and have no second one."
        raise RefusedError(Error.PROTOCOL, text)
    if not known:
        if len(message.hello.unanswered) > _UNANSWERED:
            raise RefusedError(Error.PROTOCOL, f"A Hello may name {_UNANSWERED} requests.")
        join = message.hello.join
        ranks = pace.ranks_of(join.job, join.elastic.max_size or join.world_size)
        ctx.outbox.send_now(link, [welcome, wire.beat_interval(ctx.timing.lease_ttl, ranks)])
        joining.hello(ctx, link, message.hello)
    if link.member is not None:
        _from_member(ctx, link, link.member, message)
    elif link.joiner is not None and (known or len(message.ListFields()) > 1):
        _from_joiner(ctx, link.joiner, message)


def _from_joiner(ctx: Context, joiner: Joiner, message: pb.ClientMessage) -> None:
    gathering = joiner.gathering
    if message.requests:
        raise RefusedError(Error.PROTOCOL, "A request came before the seal. Wait for Sealed.")
    if message.HasField("leave"):
        ctx.outbox.send(joiner.link, wire.LEFT, last=True)
        release(ctx, joiner.link)
    elif 0 in message.cancel[:]:
        text = joining.explain(ctx, gathering)
        raise RefusedError(Error.TIMEOUT, text, joined=len(gathering.joiners))
    else:
        if 0 in message.explain[:]:
            _notify(ctx, joiner.link, joining.explain(ctx, gathering))
        if message.roll_answer:
            sealing.answered(ctx, joiner, message.roll_answer)


def _from_member(ctx: Context, link: Link, member: Member, message: pb.ClientMessage) -> None:
    liveness.heard(ctx, member)
    for field, value in message.ListFields():  # In the order of their numbers.
        if (handle := _FIELDS.get(field.number)) and handle(ctx, link, member, value):
            message.ClearField("acked")
            link.paused = message
            return


def limit_backlog(ctx: Context, link: Link, size: int) -> None:
    """After each message. Without this, one that writes faster than the disk fills the memory."""
    if _entry_is_next(ctx, link):
        link.entry, link.entry_bytes = ctx.taken, 0
    link.entry_bytes += size
    if link.entry_bytes > _LARGE_WRITE and link.paused is None and _is_ahead(ctx, link):
        link.paused = pb.ClientMessage()


def _entry_is_next(ctx: Context, link: Link) -> bool:
    """Taken, and all before it saved. A stuck journal takes an entry at each attempt."""
    return link.entry < ctx.taken and link.entry <= ctx.outbox.durable


def _is_ahead(ctx: Context, link: Link) -> bool:
    """Of the journal, or of the snapshot that is being written."""
    has_entry = ctx.unsaved or link.entry < ctx.taken
    if link.entry_bytes > _ENTRY_BYTES and has_entry and not _entry_is_next(ctx, link):
        return True
    its_entry = min(link.entry + 1, ctx.taken + ctx.unsaved)
    return link.entry_bytes > _LARGE_WRITE and ctx.snapshot_pace < its_entry


def resume(ctx: Context, link: Link) -> None:
    if link.paused is None or link.state not in OPEN or link.member is None:
        link.paused = None
    elif not _is_ahead(ctx, link):
        message, link.paused = link.paused, None
        link.entry_bytes %= _ENTRY_BYTES
        _from_member(ctx, link, link.member, message)


def _at_most(items: Sized, most: int, what: str) -> None:
    if len(items) > most:
        raise RefusedError(Error.PROTOCOL, f"A message may carry {most} {what}. Split it.")


def _acked(ctx: Context, link: Link, member: Member, numbers: Sequence[int]) -> None:
    _at_most(numbers, 16 * limits.REQUESTS_PER_MESSAGE, "acks")
    for number in numbers[:]:
        member.replies.pop(number, None)


def _requests(ctx: Context, link: Link, member: Member, batch: MutableSequence[pb.Request]) -> bool:
    """Returns whether it paused for other streams. `batch` then holds what is left."""
    _at_most(batch, limits.REQUESTS_PER_MESSAGE, "requests")
    if link.unread > 2 * ctx.limits.unread_bytes + _UNREAD_SLACK:
        raise RefusedError(
            Error.LIMIT,
            f"This member has left over {size(ctx.limits.unread_bytes)} of replies unread, and "
            "has gone on sending. Read them, or raise the server's --max-unread-bytes.",
        )
    ctx.work = 0
    for done, request in enumerate(batch[:]):  # A slice is quicker to walk than the container.
        if ctx.work > _WORK:
            del batch[:done]
            return True
        number = request.id
        if number <= link.last_request:
            text = f"Request {number} came after {link.last_request}. Numbers must rise from 1."
            raise RefusedError(Error.PROTOCOL, text)
        link.last_request = number
        if request.HasField("stop"):
            stops.requested(ctx, member, number, request.stop)
            continue
        if member.generation.presumed:
            absences.before_request(ctx, member, request)
        requests.handle(ctx, link, member, request)
        if member.done and request.HasField("done"):
            first_cause.note_going(ctx, member, request.done)
            revision.revise_soon(ctx, member.generation)
    if member.generation.presumed:
        absences.end_waits(ctx, member.generation, member)
    return False


def _cancel(ctx: Context, link: Link, member: Member, numbers: Sequence[int]) -> None:
    _at_most(numbers, limits.REQUESTS_PER_MESSAGE, "cancels")
    for number in numbers:
        if waiter := member.waiters.get(number):
            waits.cancel(ctx, waiter)


def _explain(ctx: Context, link: Link, member: Member, numbers: Sequence[int]) -> None:
    for number in numbers[:_EXPLAINED]:
        if waiter := member.waiters.get(number):
            _notify(ctx, link, waits.explain(ctx, waiter))


def _notify(ctx: Context, link: Link, text: str) -> None:
    if link.unread <= ctx.limits.unread_bytes:
        ctx.outbox.send(link, wire.notice(text))


def _heartbeat(ctx: Context, link: Link, member: Member, heartbeat: pb.Heartbeat) -> None:
    member.busy = heartbeat.busy
    movement.heard(ctx, member, heartbeat)
    if heartbeat.HasField("ballot"):
        member.ballot = wire.copy(heartbeat.ballot)
    if exits := heartbeat.exits:  # Walking an empty container costs an exception.
        _at_most(exits, limits.WORKER_EXITS, "exits of workers")
        for report in exits:
            worker_exits.seen(ctx, member, report)


def _recalled(ctx: Context, link: Link, member: Member, serial: int) -> None:
    read_leases.returned(ctx, member.generation.job, member, serial)


def _inspection(ctx: Context, link: Link, member: Member, inspection: Inspection) -> None:
    if member.asked and inspection.ByteSize() <= _INSPECTION_BYTES:
        member.inspection = wire.copy(inspection)


def _leave(ctx: Context, link: Link, member: Member, leave: pb.Leave) -> None:
    read_leases.forget_member(ctx, member)
    presence.revoke(ctx, member)
    if leave.HasField("failure"):
        endings.report(ctx, member, leave)
    else:
        first_cause.note_going(ctx, member, leave)
        if leave.succeeded:
            summaries.succeed(ctx, member.generation, member.rank)
        endings.leave(ctx, member)
    ctx.outbox.send(link, wire.LEFT, last=True)
    release(ctx, link)


def _vouch(ctx: Context, link: Link, member: Member, answers: Sequence[pb.Vouch]) -> None:
    _at_most(answers[-1].ranks, member.generation.size, "ranks to vouch for")
    absences.vouched(ctx, member, answers[-1])


def _confirm(ctx: Context, link: Link, member: Member, _: bool) -> None:
    endings.confirm(ctx, member.generation)


_FIELDS: dict[int, Callable[[Context, Link, Member, Any], bool | None]] = {
    pb.ClientMessage.ACKED_FIELD_NUMBER: _acked,
    pb.ClientMessage.REQUESTS_FIELD_NUMBER: _requests,
    pb.ClientMessage.CANCEL_FIELD_NUMBER: _cancel,
    pb.ClientMessage.EXPLAIN_FIELD_NUMBER: _explain,
    pb.ClientMessage.HEARTBEAT_FIELD_NUMBER: _heartbeat,
    pb.ClientMessage.RECALLED_FIELD_NUMBER: _recalled,
    pb.ClientMessage.INSPECTION_FIELD_NUMBER: _inspection,
    pb.ClientMessage.LEAVE_FIELD_NUMBER: _leave,
    pb.ClientMessage.VOUCH_FIELD_NUMBER: _vouch,
    pb.ClientMessage.CONFIRM_FIELD_NUMBER: _confirm,
}


def release(ctx: Context, link: Link, broke: bool = False) -> None:
    """Separates the stream from its joiner or member. If it `broke`, that may open another."""
    if (joiner := link.joiner) is not None:
        sealing.remove(ctx, joiner)
        sealing.review(ctx, joiner.gathering)
        if not (gathering := joiner.gathering).joiners:
            name, terms = printable(gathering.job.name), gathering.terms
            text = f"{name} is no longer gathering with {terms}: its last joiner has gone."
            ctx.log("abandoned", gathering.job, text)
            if broke:
                unsealed.record_unless_back(ctx, gathering, joiner.key)
            else:
                unsealed.record(ctx, gathering)
    if (member := link.member) is not None:
        generation = member.generation
        if generation is not generation.job.generation:
            member.link = link.member = None  # It was fenced.
            return
        liveness.detach(ctx, member, link)
        presence.note_loss(ctx, member)
