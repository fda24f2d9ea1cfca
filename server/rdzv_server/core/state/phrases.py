"""The sentences that errors, warnings and the log share. Each says who, what and what to do."""

from collections.abc import Iterable, Sequence

from rdzv_proto.text import duration, listed, printable, rank_ranges
from rdzv_proto.torch_text import key_name
from rdzv_proto.v1.admin_pb2 import MemberStatus
from rdzv_proto.v1.types_pb2 import Cause, Process
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Member, Waiter
from rdzv_server.core.state.transitions import DEAD, LEFT

_NAMED = 4  # A sentence names this many processes, and counts the rest.


def process(of: Process) -> str:
    return f"{printable(of.host)}, pid {of.pid}"


def who(member: Member) -> str:
    return f"rank {member.rank} ({process(member.process)})"


def some(names: Iterable[str], total: int) -> str:
    shown = [name for name, _ in zip(names, range(_NAMED), strict=False)]
    return listed(shown + [f"{total - len(shown)} more"] * (total > len(shown)))


def several(members: Sequence[Member]) -> str:
    return some(map(who, members), len(members))


def where(generation: Generation) -> str:
    return f"{printable(generation.job.name)}, generation {generation.number}"


def cause_by(ctx: Context, member: Member, kind: "Cause.Kind", what: str) -> Cause:
    return cause_of(ctx, member.generation, member.rank, member.process, kind, what)


def cause_of(
    ctx: Context, generation: Generation, rank: int, its: Process, kind: "Cause.Kind", what: str
) -> Cause:
    text = f"rank {rank} ({process(its)}) of {where(generation)}, {what}"
    return ctx.cause(kind, text, rank=rank, host=its.host, pid=its.pid, slurm_node=its.slurm_node)


def awaited(waiter: Waiter) -> str:
    name = key_name(waiter.key)
    if waiter.call in ("get", "wait"):
        keys = waiter.member.generation.keys
        others = sum(key not in keys for key in waiter.keys) - 1
        return f"{name} and {others} more key{'s' * (others > 1)}" if others > 0 else name
    if waiter.call == "queue_pop":
        return f"an item in queue {name}"
    if waiter.call == "wait_count":
        count = printable(waiter.member.generation.keys.values.get(waiter.key, b"0"), 20)
        return f"barrier {name} ({count} of {waiter.at_least} have arrived)"
    return f"{waiter.call} {name}"


def status_of(ctx: Context, member: Member) -> "MemberStatus.State":
    if member.state is LEFT:
        return MemberStatus.LEFT
    if member.state is DEAD or member in member.generation.presumed:
        return MemberStatus.DEAD
    if member.link is None and member.vanished:
        return MemberStatus.DEAD
    if member.link is None:
        return MemberStatus.STALLED if member.presence else MemberStatus.AWAY
    overdue = ctx.silence(member) > 2 * member.generation.timing.heartbeat_interval
    return MemberStatus.STALLED if overdue else MemberStatus.ALIVE


def states(ctx: Context, members: Iterable[Member]) -> str:
    """'rank 1 (gpu-07, pid 4412): alive, not waiting in the store; ranks 2-7: left'."""
    groups: dict[str, list[Member]] = {}
    for member in members:
        groups.setdefault(_doing(ctx, member), []).append(member)
    ordered = sorted(groups.items(), key=lambda group: len(group[1]))
    parts = [
        f"{who(group[0]) if len(group) == 1 else rank_ranges(m.rank for m in group)}: {doing}"
        for doing, group in ordered[: 2 * _NAMED]
    ]
    return "; ".join(parts + ["and others"] * (len(ordered) > len(parts)))


def _doing(ctx: Context, member: Member) -> str:
    now = status_of(ctx, member)
    if now == MemberStatus.ALIVE:
        waiter = next(iter(member.waiters.values()), None)
        if waiter is None:
            return "alive, not waiting in the store"
        kind = "" if waiter.call in ("get", "wait") else f"{waiter.call} "
        return f"waiting for {kind}{key_name(waiter.key)}"
    if now == MemberStatus.STALLED:
        return f"stalled or frozen, no heartbeat for {duration(round(ctx.now - member.heard))}"
    if member.generation.leases.cut_off(member):
        return "cut off from the server, and still in collectives"
    return {MemberStatus.LEFT: "left", MemberStatus.DEAD: "dead"}.get(now, "not connected")


def version_differences(processes: Sequence[Process]) -> str:
    """Empty if all ranks that report a component report the same version of it."""
    found: dict[str, dict[str, list[int]]] = {}
    for rank, one in enumerate(processes):
        for name, version in one.versions.items():
            found.setdefault(name, {}).setdefault(version, []).append(rank)
    sentences = []
    for name, versions in sorted(found.items())[: 2 * _NAMED]:
        if len(versions) > 1:
            rarest_first = sorted(versions.items(), key=lambda item: len(item[1]))
            each = (f"{printable(v)} on {rank_ranges(ranks)}" for v, ranks in rarest_first)
            sentences.append(f"{printable(name)} is {some(each, len(versions))}")
    return "; ".join(sentences)
