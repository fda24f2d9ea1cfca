"""A member's presence: a second connection, which its transport keeps without the interpreter.

A member is in contact while it has a stream or a presence, and its grace starts when it has
neither. Nothing is said on a presence, so a member with that alone is stalled.
"""

from rdzv_server.core.membership import announcements, liveness
from rdzv_server.core.state import phrases
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Member
from rdzv_server.core.state.transitions import LEFT


def opened(ctx: Context, member: Member) -> None:
    if member.state is LEFT:
        return
    before, member.presence = member.in_contact, True
    if not before:
        liveness.connect(ctx, member)
        announcements.note_gone(ctx, member)


def closed(ctx: Context, member: Member, extra_grace: float) -> None:
    if member.presence:
        revoke(ctx, member, extra_grace)
        note_loss(ctx, member)


def revoke(ctx: Context, member: Member, extra_grace: float = 0.0) -> None:
    """The member is leaving, so its presence no longer counts."""
    before, member.presence = member.in_contact, False
    if before and not member.in_contact:
        liveness.disconnect(ctx, member, extra_grace)


def note_loss(ctx: Context, member: Member) -> None:
    """After a stream or a presence has closed."""
    generation = member.generation
    announcements.note_gone(ctx, member)
    if generation.running and not generation.connected:
        text = f"{phrases.where(generation)}, is lost: none of its ranks is in contact."
        ctx.log("lost", generation.job, text, warning=True)
