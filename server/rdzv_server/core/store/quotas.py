"""The limits on what jobs store, alone and together, and the warning before any limit is reached.

All jobs share one total: that of the memory, or what the disk has room for if that is less. A job
may take nine tenths of what the others leave. So the largest is refused first, while small ones
go on.
"""

from collections.abc import Callable

from rdzv_proto.text import printable, size
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context, Event, RefusedError
from rdzv_server.core.state.model import Generation, Member
from rdzv_server.core.state.usage import NEAR
from rdzv_server.core.store import read_leases

KEY_COST = 256  # The memory that a key takes beyond its own bytes.
_STORED_KEY_COST, _MEMBER_BYTES = 16, 128  # Roughly, in a snapshot.
_SHARE = 0.9
_DISK_SLACK = 4 * 2**20  # What jobs may still add when something else has filled the disk.
_WARN_EVERY = 600.0


def _held(generation: Generation) -> tuple[int, int]:
    """Its bytes and its keys."""
    keys, rounds = generation.keys, generation.rounds
    count = len(keys.values) + keys.queued + len(generation.holders) + rounds.count
    return keys.bytes + rounds.bytes, count


def make_room(ctx: Context, member: Member, new_bytes: int, new_keys: int, copied: int = 0) -> None:
    """Before a write. `copied` is what it needs in memory only while it is applied."""
    if new_bytes <= 0 and not new_keys:
        return
    generation, limits, usage = member.generation, ctx.limits, ctx.usage
    stored, count = _held(generation)
    stored, count = stored + new_bytes, count + new_keys
    if new_bytes > 0 and stored > NEAR * limits.generation_bytes:
        _check_own(ctx, member, "generation_bytes", stored, size(limits.generation_bytes))
    if new_keys and count > NEAR * limits.generation_keys:
        _check_own(ctx, member, "generation_keys", count, f"{limits.generation_keys} keys")
    name, own = generation.job.name, stored + KEY_COST * count
    if own + copied > NEAR * _allowance(ctx, name):
        _check_total(ctx, member, own + copied)
    usage.total += own - usage.by_job.get(name, 0)
    usage.by_job[name] = own


def _check_own(ctx: Context, member: Member, limit: str, wanted: int, shown: str) -> None:
    where, flag = phrases.where(member.generation), f"--max-{limit.replace('_', '-')}"
    remedy = f"Delete keys that are no longer needed, or raise the server's {flag}."
    if wanted > getattr(ctx.limits, limit):
        text = f"This write would take {where}, past its limit of {shown}. {remedy}"
        raise RefusedError(Error.LIMIT, text)
    warn(ctx, limit, member, f"{where}, has used over 80% of its limit of {shown}. {remedy}")


def _allowance(ctx: Context, name: str) -> float:
    usage = ctx.usage
    others = usage.total - usage.by_job.get(name, 0)
    return _SHARE * (min(ctx.limits.total_bytes, usage.disk) - others)


def _check_total(ctx: Context, member: Member, wanted: int) -> None:
    name, usage = member.generation.job.name, ctx.usage
    limit = "disk" if usage.disk < ctx.limits.total_bytes else "total_bytes"
    if wanted > _allowance(ctx, name) or _may_warn(ctx, limit, name):
        _count(ctx)  # Others may have deleted keys, or ended.
        ctx.work += len(ctx.ledger.jobs)
        _free_ended(ctx, lambda: wanted <= NEAR * _allowance(ctx, name))
    allowance = _allowance(ctx, name)
    if wanted <= NEAR * allowance or (wanted <= allowance and not _may_warn(ctx, limit, name)):
        return
    where, others = phrases.where(member.generation), usage.total - usage.by_job.get(name, 0)
    whole, remedy = _total(ctx, limit)
    left = size(max(int(allowance), 0))
    if others > wanted:
        remedy = (
            f"Ask the server's operator, whose log names the largest job, to end it or to {remedy}."
        )
    else:
        remedy = f"Delete keys that are no longer needed, or {remedy}."
    why = f"{whole}, and other jobs hold {size(others)}. {remedy}"
    if wanted > allowance:
        text = f"This write would take {where}, past the {left} that it can have. {why}"
        raise RefusedError(Error.LIMIT, text)
    warn(ctx, limit, member, f"{where}, has used over 80% of the {left} that it can have. {why}")


def _total(ctx: Context, limit: str) -> tuple[str, str]:
    """What it is, and what raises it."""
    if limit == "disk":
        whole = f"The server's disk has room for {size(int(ctx.usage.disk))} of keys and values"
        return whole, "free some space on the disk of the server's --state"
    whole = f"The server keeps up to {size(ctx.limits.total_bytes)} of keys and values"
    return whole, "raise the server's --max-total-bytes, which by default follows its memory"


def _count(ctx: Context) -> tuple[int, int]:
    """Returns roughly what the keys would take in a snapshot, and what the rest would."""
    usage, limits, by_job, of_keys = ctx.usage, ctx.limits, {}, 0
    rest, running, most_bytes, most_keys, most_members = ctx.ledger.diagnoses.size, 0, 0, 0, 0
    for name, job in ctx.ledger.jobs.items():
        rest += job.archive.size + _MEMBER_BYTES
        if (generation := job.generation) is None or not generation.members:
            continue
        stored, count = _held(generation)
        by_job[name] = stored + KEY_COST * count
        of_keys += stored + _STORED_KEY_COST * count
        rest += _MEMBER_BYTES * len(generation.members)
        if generation.running:
            running, most_members = running + 1, max(most_members, len(generation.members))
            most_bytes, most_keys = max(most_bytes, stored), max(most_keys, count)
    usage.by_job, usage.total = by_job, sum(by_job.values())
    usage.shares |= {
        "generation_bytes": most_bytes / limits.generation_bytes,
        "generation_keys": most_keys / limits.generation_keys,
        "jobs": running / limits.jobs,
        "world_size": most_members / limits.world_size,
    }
    return of_keys, rest


def _free_ended(ctx: Context, enough: Callable[[], bool]) -> None:
    """Drops the keys of generations that have failed, and that nobody is in contact with."""
    usage = ctx.usage
    for name in sorted(usage.by_job, key=usage.by_job.__getitem__, reverse=True):
        if enough() or not usage.by_job[name]:
            return
        job = ctx.ledger.jobs[name]
        generation = job.generation
        assert generation is not None
        # Until its end is counted, its members may still change the first cause.
        in_use = generation.running or generation.connected or job.gatherings
        if generation.counted and not (in_use or ctx.suspended(name)):
            ctx.record(job, emptied=True)
            read_leases.forget_generation(job)
            usage.total -= usage.by_job.pop(name)
            text = f"The keys of {phrases.where(generation)}, were dropped to make room."
            ctx.log("emptied", job, text)


def stored_bytes(ctx: Context) -> int:
    """Roughly what a snapshot would take."""
    return sum(_count(ctx))


def review(ctx: Context, disk_room: float) -> int:
    """Now and then, with the size of state for which the disk has room. Returns `stored_bytes`."""
    usage, limits = ctx.usage, ctx.limits
    of_keys, rest = _count(ctx)
    usage.disk = max(disk_room - rest, min(usage.disk, (usage.total + _DISK_SLACK) / _SHARE))
    most = min(limits.total_bytes, disk_room - rest)
    if usage.total > NEAR * most:
        _free_ended(ctx, lambda: usage.total <= NEAR * most)
    usage.shares["total_bytes"] = usage.total / limits.total_bytes
    usage.shares["disk"] = min((usage.total + rest) / disk_room, 1.0) if disk_room > 0 else 1.0
    usage.quiet_until = {key: until for key, until in usage.quiet_until.items() if until > ctx.now}
    for limit in ("total_bytes", "disk", "jobs", "world_size"):
        if usage.shares[limit] > NEAR and _may_warn(ctx, limit, ""):
            warn(ctx, limit, None, _server_warning(ctx, limit))
    return of_keys + rest


def _server_warning(ctx: Context, limit: str) -> str:
    """For the log alone, since it names a job to which others may have no access."""
    if limit == "jobs":
        return (
            f"Over 80% of the server's limit of {ctx.limits.jobs} jobs are running or lost. "
            "End some with `rdzv abort`, or raise --max-jobs."
        )
    if limit == "world_size":
        return (
            f"A job has over 80% of the limit of {ctx.limits.world_size} members. "
            "Raise --max-world-size before it grows."
        )
    by_job, (whole, remedy) = ctx.usage.by_job, _total(ctx, limit)
    if limit == "disk" and ctx.usage.total < _DISK_SLACK:
        full = "The disk of the server's --state is nearly full, and not with keys."
        return f"{full} {whole}. Free some space there."
    if not ctx.usage.total:
        return f"{whole}. To store more, {remedy}."
    largest = max(by_job, key=by_job.__getitem__)
    return (
        f"{whole}. Jobs hold {size(ctx.usage.total)}, and {printable(largest)} the most: "
        f"{size(by_job[largest])}. End a job with `rdzv abort`, or {remedy}."
    )


def _may_warn(ctx: Context, limit: str, job: str) -> bool:
    return ctx.usage.quiet_until.get((limit, job), ctx.now) <= ctx.now


def warn(ctx: Context, limit: str, member: Member | None, text: str) -> None:
    """Tells the log, and the member if there is one, that a limit is near."""
    job = member.generation.job.name if member else ""
    if _may_warn(ctx, limit, job):
        ctx.usage.quiet_until[limit, job] = ctx.now + _WARN_EVERY
        ctx.usage.warnings[limit] += 1
        ctx.events.append(Event("near_limit", job, text, warning=True))
        if member is not None and member.link is not None:
            ctx.outbox.send(member.link, wire.notice(text))
