"""Whether the job's earlier generation lets a complete gathering be sealed.

A pure decision. Its reason is what the joiners, the log and `rdzv why` all show.
"""

from rdzv_proto.text import command, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_server.core.membership.placement import Obstacle, next_look
from rdzv_server.core.state import phrases
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Joiner


def decide(
    ctx: Context, earlier: Generation, probed_at: float, joiners: list[Joiner]
) -> Obstacle | None:
    """For a rerun, given that the running generation's members were probed at that time.

    None lets it be sealed. An obstacle that time will not remove refuses it.
    """
    leases, name = earlier.leases, printable(earlier.job.name)
    present = [member for member in earlier.present() if not member.done]
    if not present or earlier.presumed or any(leases.overdue(m, ctx) for m in present):
        return None
    if any(j.earlier_rank is not None and earlier.members[j.earlier_rank].done for j in joiners):
        text = (
            f"{name} cannot be sealed yet. Waiting for {phrases.several(present)} of generation "
            f"{earlier.number} to destroy the process group too, or to exit."
        )
        return Obstacle(lambda: text, until=next_look(ctx, earlier))
    # A stream that outlasts a lease of silence has a transport that answers: stalled, not dead.
    stalled_before = ctx.now - earlier.timing.lease_ttl - earlier.timing.reconnect_grace
    asked = (member for member in present if not leases.cut_off(member))
    unanswered = (m for m in asked if m.link is None or m.heard <= probed_at)
    unsure = [m for m in unanswered if not m.in_contact or stalled_before < m.heard]
    if unsure:
        text = (
            f"{name} cannot be sealed yet. Waiting to learn whether generation {earlier.number} is "
            f"still alive: no answer yet from {phrases.several(unsure)}."
        )
        return Obstacle(lambda: text, until=next_look(ctx, earlier))
    by_url = joiners[0].join.job_from.endswith("URL")
    takeover = "add ?takeover=true to the URL" if by_url else "pass takeover=True"
    text = (
        f"{name} is still running as generation {earlier.number}, on {phrases.several(present)}. "
        f"{_run_beside(joiners[0].join)} To replace that run instead, end its processes. "
        f"If you cannot, use `{command('abort', earlier.job.name)}` or {takeover}, which fence "
        "its store but do not keep it from writing checkpoints."
    )
    return Obstacle(lambda: text)


def _run_beside(join: pb.Join) -> str:
    """The first remedy, since the running job is most often healthy and somebody's work."""
    source = printable(join.job_from)
    if not source:
        return "To run beside it, use another job name."
    if join.name_scope:
        return (
            f"By {source} a job is named after its launch, and this launch looks like that one. "
            "To run beside it, give this one another MASTER_PORT or RDZV_RUN_ID."
        )
    how = f"leave the job out of {source}, or put" if source.endswith("URL") else "put"
    return (
        f"This process got the job's name from {source}. To run beside it, {how} {{launch}} in "
        "the name: each launch is then a job of its own."
    )
