"""From a complete gathering to a generation.

- The roll is called when everybody is present. Any arrival or departure voids it.
- Then the earlier generation decides, by admission.py, whether to seal, wait or refuse.
- Answers that grew old meanwhile are asked for again.
"""

from collections.abc import Iterable

from rdzv_proto import run_ids
from rdzv_proto.text import printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Born
from rdzv_proto.v1.types_pb2 import Error, GenerationSummary
from rdzv_server.core.membership import (
    admission,
    announcements,
    endings,
    launches,
    liveness,
    placement,
    stops,
    timeline,
    unsealed,
)
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.model import Gathering, Generation, Joiner, Link, Member, Roll

_ROLL_COST = 0.001  # A generous time to collect one answer: a large roll takes long.


def answer_life(ctx: Context, joiners: int) -> float:
    return max(ctx.timing.reconnect_grace, 1.0) + joiners * _ROLL_COST


def review(ctx: Context, gathering: Gathering) -> None:
    """Calls the roll or seals, if that is due."""
    if not gathering.open:
        return
    if gathering.merged and len(gathering.ranks) < gathering.terms.most:
        disband(ctx, gathering)
        return
    if (merge_due := launches.regroup(ctx, gathering)) is not None:
        review_at(ctx, gathering, merge_due)
    if not _complete(ctx, gathering):
        gathering.roll = None
    elif gathering.roll is None:
        _call_roll(ctx, gathering)
    elif not gathering.roll.unanswered and _admitted(ctx, gathering, gathering.roll):
        roll = gathering.roll
        too_old = ctx.now - answer_life(ctx, len(roll.called))
        if next(iter(roll.answered.values())) < too_old:
            _call_roll(ctx, gathering, roll.probed_at)
        else:
            _seal(ctx, gathering, roll.called)


def review_at(ctx: Context, gathering: Gathering, when: float) -> None:
    ctx.timers.set(gathering, when, lambda: review(ctx, gathering))


def _complete(ctx: Context, gathering: Gathering) -> bool:
    """Asks the placement, and tells those whom its answer concerns."""
    policy = placement.of(gathering)
    earlier = policy.predecessor(gathering)
    if earlier is not None and earlier.summary.state == GenerationSummary.FINISHED:
        text = f"{phrases.where(earlier)}, has finished without needing this node."
        spares = [joiner for joiner in gathering.joiners.values() if joiner.spare_of is earlier]
        dismiss(ctx, spares, RefusedError(Error.JOB_FINISHED, text))
    obstacle = policy.obstacle(ctx, gathering)
    if gathering.spare != (obstacle is not None and obstacle.spare):
        gathering.spare = not gathering.spare
        ctx.outbox.send_all(gathering.links(), wire.message(spare=gathering.spare))
    if obstacle is None:
        return True
    if obstacle.regather and earlier is not None:
        count = len(gathering.joiners)
        text = f"{count} more wait to join {phrases.where(earlier)}."
        announcements.ask_to_regather(ctx, earlier, count, text, "new nodes are to be let in")
    if obstacle.until is not None:
        review_at(ctx, gathering, obstacle.until)
    return False


def why_not_sealed(ctx: Context, gathering: Gathering) -> str:
    name, roll = printable(gathering.job.name), gathering.roll
    if obstacle := placement.of(gathering).obstacle(ctx, gathering):
        return obstacle.explain()
    if roll is None or not roll.unanswered:
        return roll.obstacle if roll else f"Everybody has joined {name}, and the roll call is due."
    silent = [(rank, j) for rank, j in enumerate(roll.called) if j in roll.unanswered]
    names = (f"rank {rank} ({phrases.process(j.join.process)})" for rank, j in silent)
    return (
        f"Everybody has joined {name}, but the roll call has no answer from "
        f"{phrases.some(names, len(silent))}: frozen, or stuck in native code, if that lasts."
    )


def _call_roll(ctx: Context, gathering: Gathering, probed_at: float | None = None) -> None:
    called = placement.of(gathering).order(ctx, gathering)
    ctx.rolls += 1
    gathering.roll = Roll(ctx.rolls, called, dict.fromkeys(called), probed_at=probed_at)
    ctx.outbox.send_all((joiner.link for joiner in called), wire.message(roll_call=ctx.rolls))


def answered(ctx: Context, joiner: Joiner, serial: int) -> None:
    roll = joiner.gathering.roll
    if roll is not None and roll.serial == serial and joiner in roll.unanswered:
        del roll.unanswered[joiner]
        roll.answered[joiner] = ctx.now
        if not roll.unanswered:
            review(ctx, joiner.gathering)


def _admitted(ctx: Context, gathering: Gathering, roll: Roll) -> bool:
    earlier = gathering.job.generation
    if earlier is None or not earlier.running or placement.of(gathering).predecessor(gathering):
        return True
    if run_ids.replaces(gathering.terms.run_id, earlier.summary.run_id):
        return True
    if any(joiner.join.takeover for joiner in roll.called):
        return True
    if roll.probed_at is None:
        roll.probed_at = ctx.now
        for link in earlier.links():
            ctx.outbox.send_now(link, wire.PROBE)
    if (obstacle := admission.decide(ctx, earlier, roll.probed_at, roll.called)) is None:
        return True
    roll.obstacle = reason = obstacle.explain()
    if obstacle.until is not None:
        review_at(ctx, gathering, obstacle.until)
    else:
        ctx.log("refused", gathering.job, f"A gathering was refused: {reason}", warning=True)
        refuse(ctx, gathering, reason)
    return False


def refuse(ctx: Context, gathering: Gathering, reason: str) -> None:
    unsealed.record(ctx, gathering, f"It was refused: {reason}")
    dismiss(ctx, gathering.joiners.values(), RefusedError(Error.JOIN, reason))


def dismiss(ctx: Context, joiners: Iterable[Joiner], why: RefusedError) -> None:
    for joiner in list(joiners):
        ctx.turn_away(joiner.link, why)
        remove(ctx, joiner)


def disband(ctx: Context, gathering: Gathering, moved_to: str = "") -> None:
    """Ends the streams with no error, so that the joiners come again."""
    for joiner in list(gathering.joiners.values()):
        ctx.outbox.send(joiner.link, wire.message(moved_to=moved_to), last=True)
        remove(ctx, joiner)


def remove(ctx: Context, joiner: Joiner) -> None:
    gathering, job = joiner.gathering, joiner.gathering.job
    joiner.link.joiner = None
    del gathering.joiners[joiner.key]
    gathering.ranks.pop(joiner.join.rank, None)
    if joiner.evidence is not None:
        gathering.evidence[joiner.evidence] -= 1
        if not gathering.evidence[joiner.evidence]:
            del gathering.evidence[joiner.evidence]
    gathering.roll = None
    if not gathering.joiners:
        del job.gatherings[gathering.number]
        job.idle_since = ctx.now
        awaited = job.generation is not None and job.generation.terms == gathering.terms
        if job.generation and awaited and not launches.with_terms(job, gathering.terms):
            announcements.ask_to_regather(ctx, job.generation, 0)
            job.generation.drains_seen = -1


def _seal(ctx: Context, gathering: Gathering, joiners: list[Joiner]) -> None:
    job, first = gathering.job, joiners[0].join
    earlier = job.generation
    previous, fenced = (endings.fence(ctx, earlier), earlier.links()) if earlier else (None, [])
    summary = GenerationSummary(
        number=(earlier.number if earlier else ctx.ledger.high_water) + 1,
        run_id=first.run_id,
        world_size=len(joiners),
        state=GenerationSummary.RUNNING,
        sealed_unix=ctx.unix,
        lease_ttl=max(joiner.join.lease_ttl for joiner in joiners),
        elastic=first.elastic if first.HasField("elastic") else None,
        timeline=timeline.at_seal(ctx, gathering, previous),
    )
    launched = timeline.launched(ctx, gathering)
    deadline = max(joiner.join.progress_deadline for joiner in joiners)
    born = Born(summary=summary, progress_deadline=deadline, previous=previous)
    for joiner in joiners:
        born.members.add(key=joiner.key).process.CopyFrom(joiner.join.process)
    ctx.record(job, born=born)
    generation = job.generation
    assert generation is not None
    generation.moved, generation.launched_unix = ctx.now, launched
    error = endings.fenced_error(ctx, generation.number - 1, by=generation)
    for link in fenced:
        ctx.turn_away(link, error)
    for joiner, member in zip(joiners, generation.members, strict=True):
        remove(ctx, joiner)
        member.moved = ctx.now
        admit(ctx, member, joiner.link, joiner.join)
    for other in job.gatherings.values():
        for joiner in other.joiners.values():
            joiner.earlier_rank, joiner.spare_of = None, generation
        other.roll = None
        review_at(ctx, other, ctx.now)
    took = ctx.now - gathering.started
    text = f"{phrases.where(generation)}, sealed with {generation.terms}"
    text += f", on {generation.size}." if gathering.terms.elastic else "."
    ctx.log("sealed", job, text, seconds=took)
    _warn_of_versions(ctx, generation)


def admit(ctx: Context, member: Member, link: Link, join: pb.Join) -> None:
    """Gives a stream to a member, and tells it all that it may have missed."""
    generation = member.generation
    member.withdraws = join.withdraws
    liveness.attach(ctx, member, link)
    own_lease = generation.timing.lease_ttl if generation.timing.server_ttl else 0.0
    news = wire.sealed(generation.number, member.rank, generation.size, own_lease)
    for key in join.watch[:]:
        generation.watchers.setdefault(key, {})[member] = None
        news.append(wire.watched(key, key in generation.keys))
    news += stops.message(ctx, generation)
    if join.HasField("elastic") and (history := generation.job.archive.history):
        news += wire.message(previous_cause=history[-1].cause.summary)
    ctx.outbox.send(link, news + (generation.regather or wire.NO_REGATHER))
    if not generation.running:
        announcements.note_gone(ctx, member)
        ctx.outbox.send(link, announcements.ended_message(generation))
    elif generation.presumed:
        ctx.outbox.send(link, announcements.absences_message(generation))


def _warn_of_versions(ctx: Context, generation: Generation) -> None:
    if differences := phrases.version_differences([m.process for m in generation.members]):
        text = (
            f"The ranks of {printable(generation.job.name)} run different versions: {differences}. "
            "If the job fails or hangs in its set-up, install the same on every node."
        )
        ctx.log("versions", generation.job, text, warning=True)
        # Rank 0 alone: the same line from every rank would bury the job's own output.
        ctx.outbox.send(generation.links()[0], wire.notice(text))
