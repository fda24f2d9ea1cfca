"""Reading ahead: values that a client may serve by itself for a short time.

- Only values that were set once and never changed are leased. The absence of a key never is.
- A reply to `get` or `wait` brings along more of its key's family, the further a scan goes. So
  does that to a `set` that asks for it.
- While many ranks each set one key of a family, such replies wait for the burst to end. Their
  results are decided before, so nothing that happens meanwhile can refuse them.
- Changing a leased value, or fencing the generation, recalls every lease. The job's messages are
  held until each holder has answered or its lease has run out, so nobody can learn of the change
  while somebody could still read the old value.
- A server that has just started recalls from every member, and waits out the leases of the
  generation before: it may have stopped between the commit of a change and the end of its recall.
"""

import functools
import itertools
from dataclasses import dataclass, field

from rdzv_server.core.state import wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Job, Link, Member, Waiter
from rdzv_server.core.state.transitions import ATTACHED, LEFT

READ_LEASE = 1.0  # The longest that a frozen reader can hold up an overwrite.
_LARGEST_VALUE = 2**20  # Beyond this the bytes cost more than the round trip.
_WINDOW = 2 * 2**20  # The most that one reply brings along.
_WINDOW_GROWTH = 32  # With each further key that a scan reads.
_SCAN_IDLE = 5.0  # Clients keep expired values for longer than this, so a scan can renew them.
_CHANGING = 4096  # Families remembered as not worth leasing.
_BURST_PAUSE = 0.005  # A burst ends when the writes pause for this long,
_BURST_LONGEST = 0.1  # or the family has a key a rank, or this much time has passed.
# Both are longer if the family's size is known, since a subgroup's burst then ends in time too.
_KNOWN_PAUSE, _KNOWN_LONGEST = 0.05, 0.5
_NO_DIGITS = bytes(set(range(256)) - set(b"0123456789"))


@dataclass(eq=False, slots=True)
class _Family:
    """Keys that differ only in their last number, and were set once and never changed."""

    keys: dict[bytes, None] = field(default_factory=dict)
    encoded: list[bytes] = field(default_factory=list)  # A cache, for the first so many keys.
    window: tuple[int, int, bytes] = (0, 0, b"")  # The last range of it that was sent, joined.
    leased: bool = False
    expected: int = 0  # Its size to be, if a member has said.
    grew: float = 0.0
    deferred: list[tuple[Link, Waiter, wire.Parts]] = field(default_factory=list)  # With results.
    deferred_until: float = 0.0


@dataclass(eq=False, slots=True)
class _Scan:
    """How much of one family a member has been sent on its current stream."""

    name: bytes
    serial: int
    used: float
    wrote: bool = False  # It began by setting a key of the family.
    whole: bool = False  # It has said that it will read every key.
    last_key: bytes | None = None
    cursor: int = 0
    reads: int = 0  # Of another key than the one before.


@dataclass(eq=False, slots=True)
class _Table:
    """One job's read leases. Its recalls can outlast a generation, and the rest does not."""

    serial: int = 1
    # To a serial and an expiry. None stands for the generation before, after a restart.
    recalls: dict[Member | None, tuple[int, float]] = field(default_factory=dict)
    families: dict[bytes, _Family] = field(default_factory=dict)
    changing: set[bytes] = field(default_factory=set)
    scans: dict[Member, _Scan] = field(default_factory=dict)
    holders: dict[Member, float] = field(default_factory=dict)  # To the end of the lease.


def _table(job: Job) -> _Table:
    if not isinstance(table := job.read_leases, _Table):
        table = job.read_leases = _Table()
    return table


@functools.lru_cache(maxsize=1024)
def _family_name(key: bytes) -> bytes:
    key = key[-256:]
    head = key.rstrip(_NO_DIGITS)
    return head.rstrip(b"0123456789") + b"#" + key[len(head) :] if head else key


def created(ctx: Context, member: Member, key: bytes, value: bytes) -> None:
    """The member's `set` made a new key."""
    name, table = _family_name(key), _table(member.generation.job)
    if len(value) > _LARGEST_VALUE or name in table.changing:
        return
    family = table.families.get(name) or table.families.setdefault(name, _Family())
    family.keys[key], family.grew = None, ctx.now
    if (scan := table.scans.get(member)) is None or scan.name != name:
        table.scans[member] = _Scan(name, table.serial, ctx.now, wrote=True)
    if family.deferred:
        _end_burst(ctx, member.generation, family)


def changed(ctx: Context, job: Job, key: bytes) -> None:
    """An existing key was overwritten or deleted."""
    name, table = _family_name(key), _table(job)
    family = table.families.get(name)
    if family is not None and key in family.keys:
        if family.leased:
            if len(table.changing) >= _CHANGING:
                table.changing.clear()
            table.changing.add(name)
            family.keys.clear()
            recall(ctx, job)
        family.keys.pop(key, None)
        if not family.keys:
            del table.families[name]


def _scan(ctx: Context, table: _Table, member: Member, name: bytes) -> _Scan:
    scan, serial = table.scans.get(member), table.serial
    if not scan or scan.name != name or scan.serial != serial or ctx.now - scan.used > _SCAN_IDLE:
        scan = table.scans[member] = _Scan(name, serial, ctx.now)
    scan.used = ctx.now
    return scan


def scanning(ctx: Context, member: Member, key: bytes) -> bool:
    """Whether this `get` follows one of another key of the family. A lone one needs no lease."""
    scan = _scan(ctx, _table(member.generation.job), member, _family_name(key))
    if scan.last_key is None:
        scan.last_key = key
    return scan.last_key != key


def reply(ctx: Context, call: Waiter, result: wire.Parts, may_defer: bool = True) -> None:
    """Answers a `get`, a `wait` or a `set` that reads ahead, with a lease if it can have one."""
    member, generation, link = call.member, call.member.generation, call.member.link
    table, key = _table(generation.job), call.keys[0] if len(call.keys) == 1 else None
    family = None if key is None else table.families.get(_family_name(key))
    if link is None or family is None or key not in family.keys:
        ctx.reply(member, call.request, *result)
    elif may_defer and (call.call == "set" or _reads_in_burst(ctx, call, table, family)):
        link.unread += sum(map(len, result))
        family.deferred.append((link, call, result))
        family.expected = call.at_least or family.expected
        if len(family.deferred) == 1:
            family.deferred_until = ctx.now + (
                _KNOWN_LONGEST if family.expected else _BURST_LONGEST
            )
            _end_burst(ctx, generation, family)
    else:
        ctx.reply(member, call.request, *result, *_grant(ctx, call, table, family))


def _reads_in_burst(ctx: Context, call: Waiter, table: _Table, family: _Family) -> bool:
    """Answered at once, such a reader would need a round trip for every key."""
    scan = table.scans.get(call.member)
    if ctx.now >= family.grew + _BURST_PAUSE or not scan or scan.name != _family_name(call.keys[0]):
        return False
    # gloo's pattern: set a key of one's own, then wait for each of the family in turn.
    in_step = scan.reads > 0 or (scan.wrote and call.call == "wait")
    return in_step and call.member.generation.size > max(2, len(family.keys))


def _end_burst(ctx: Context, generation: Generation, family: _Family) -> None:
    """Sends the family's deferred replies, or sets a timer to."""
    pause = _KNOWN_PAUSE if family.expected else _BURST_PAUSE
    due = min(family.grew + pause, family.deferred_until)
    if ctx.now < due and len(family.keys) < (family.expected or generation.size):
        ctx.timers.set(family, due, lambda: _end_burst(ctx, generation, family))
        return
    deferred, family.deferred = family.deferred, []
    for link, call, result in deferred:
        link.unread -= sum(map(len, result))
        if link.state is ATTACHED:  # On a later stream the call is sent again.
            reply(ctx, call, result, may_defer=False)


def _grant(ctx: Context, call: Waiter, table: _Table, family: _Family) -> wire.Parts:
    if table.recalls:
        return []
    member, key = call.member, call.keys[0]
    scan = _scan(ctx, table, member, _family_name(key))
    moved_on = scan.last_key not in (None, key)
    scan.reads += moved_on
    scan.last_key = key
    scan.whole |= call.call == "set" and call.at_least > 0
    if call.call == "get" and not moved_on:
        return []
    entries = _next_entries(member.generation, family, scan)
    if call.call != "get":
        entries.append(wire.leased_value(key, member.generation.keys.values[key]))
    family.leased = True
    table.holders[member] = ctx.now + READ_LEASE
    # The client counts from its send, which was no later than the request's arrival.
    return wire.read_lease(table.serial, ctx.now - call.since + READ_LEASE, entries)


def _next_entries(generation: Generation, family: _Family, scan: _Scan) -> wire.Parts:
    values, encoded = generation.keys.values, family.encoded
    unencoded = itertools.islice(family.keys, len(encoded), None)
    # A first read may be the only one, and every member may make it: all share one window.
    sharers = 1 if scan.whole else generation.size // _WINDOW_GROWTH ** min(scan.reads, 8)
    room = _WINDOW // max(1, sharers)
    start = end = scan.cursor
    if start == family.window[0] and len(family.window[2]) <= room:  # Most members read alike.
        end, room = family.window[1], room - len(family.window[2])
    while end < len(family.keys):
        if end == len(encoded):
            key = next(unencoded)
            encoded.append(wire.leased_value(key, values[key]))
        room -= len(encoded[end])
        if room < 0:
            break
        end += 1
    scan.cursor = end
    if (start, end) != family.window[:2]:
        family.window = start, end, b"".join(encoded[start:end])
    return [family.window[2]]


def restore(ctx: Context, generation: Generation) -> None:
    table, job, until = _table(generation.job), generation.job, ctx.now + READ_LEASE
    table.holders = {member: until for member in generation.members if member.state is not LEFT}
    if job.archive.history and generation.members:
        table.recalls[None] = (0, until)
    recall(ctx, job)


def recall(ctx: Context, job: Job) -> None:
    table = _table(job)
    table.serial += 1
    message = wire.message(recall=table.serial)
    for member, until in table.holders.items():
        if until > ctx.now:
            table.recalls[member] = (table.serial, until)
            if member.link is not None:
                ctx.outbox.send_now(member.link, message)
    table.holders.clear()
    _expire(ctx, job)


def returned(ctx: Context, job: Job, member: Member | None, serial: int = 2**64) -> None:
    """The member, or the generation before, has answered a recall, which may be an old one."""
    recalls = _table(job).recalls
    if member in recalls and serial >= recalls[member][0]:
        del recalls[member]
        ctx.outbox.hold(job, bool(recalls))


def forget_member(ctx: Context, member: Member) -> None:
    """It holds no lease: it has opened a new stream, or has left."""
    table = _table(member.generation.job)
    table.holders.pop(member, None)
    table.scans.pop(member, None)
    returned(ctx, member.generation.job, member)


def forget_generation(job: Job) -> None:
    table = _table(job)
    table.families, table.changing, table.scans, table.holders = {}, set(), {}, {}


def _expire(ctx: Context, job: Job) -> None:
    table = _table(job)
    table.recalls = {member: owed for member, owed in table.recalls.items() if owed[1] > ctx.now}
    if table.recalls:
        # Not at the first expiry: with thousands of holders that would be quadratic.
        when = min(max(until for _, until in table.recalls.values()), ctx.now + READ_LEASE / 10)
        ctx.timers.set(table, when, lambda: _expire(ctx, job))
    ctx.outbox.hold(job, bool(table.recalls))
