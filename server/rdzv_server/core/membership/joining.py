"""A Hello: a joiner for a gathering, or a member that is back."""

import hashlib
import math

from rdzv_proto import limits
from rdzv_proto.text import duration, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Error
from rdzv_server.core.membership import (
    endings,
    first_cause,
    launches,
    liveness,
    naming,
    placement,
    presence,
    sealing,
    sweeper,
)
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import SUSPENSION, Context, RefusedError
from rdzv_server.core.state.evidence import evidence_of
from rdzv_server.core.state.model import Gathering, Job, Joiner, Link, Member, Terms
from rdzv_server.core.state.transitions import JOINING, LEFT, transition
from rdzv_server.core.store import read_leases, requests

_ANNOUNCED = 4  # Everybody hears of this many rival gatherings. Of more, only their own joiners.
_DISPLACED = 1024
_VERSIONS = 16


def key_of(member_id: bytes) -> bytes:
    return hashlib.sha256(member_id).digest()[:16]


def hello(ctx: Context, link: Link, message: pb.Hello) -> None:
    join = wire.copy(message.join)
    join.DiscardUnknownFields()
    terms = _validate(ctx, message.member_id, join)
    key = key_of(message.member_id)
    link.job = job = ctx.ledger.jobs.get(join.job)
    member = job.generation.by_key.get(key) if job and job.generation else None
    link.attempt = message.attempt
    if job is not None and link.attempt < _latest_attempt(job, member, key):
        _hang_up(ctx, link)
        return
    if message.HasField("position") and not ctx.ledger.has_seen(message.position, ctx.taken):
        raise _state_lost(ctx, message, member)
    if member is not None:
        _resume(ctx, link, member, message)
    elif message.generation:
        raise _too_late(ctx, job, message)
    else:
        link.job = job = job or sweeper.new_job(ctx, join.job)
        _gather(ctx, link, job, key, join, terms)


def _latest_attempt(job: Job, member: Member | None, key: bytes) -> int:
    links = [each.joiners[key].link for each in job.gatherings.values() if key in each.joiners]
    return member.attempt if member else links[0].attempt if links else 0


def _hang_up(ctx: Context, link: Link) -> None:
    """With no error: if the client still wants this stream after all, it opens another."""
    ctx.outbox.send(link, [b""], last=True)


def _validate(ctx: Context, member_id: bytes, join: pb.Join) -> Terms:
    if not 16 <= len(member_id) <= 64:
        raise RefusedError(Error.PROTOCOL, "A member id must be 16 to 64 random bytes.")
    if not join.job:
        raise RefusedError(Error.JOIN, "The job has no name. Pass job=, or set RDZV_JOB.")
    if len(join.process.versions) > _VERSIONS or len(join.watch) > limits.WATCHED_KEYS:
        text = f"A join may have up to {_VERSIONS} versions and {limits.WATCHED_KEYS} watched keys."
        raise RefusedError(Error.LIMIT, text)
    if join.ByteSize() > limits.NAME_BYTES:  # Or none of its parts can be too long.
        _check_lengths(join)
    terms = placement.terms_of(join)
    if terms.most > ctx.limits.world_size:
        raise RefusedError(
            Error.LIMIT,
            f"A world of {terms.most} is over the limit of {ctx.limits.world_size}. "
            "Check the world size, or raise the server's --max-world-size.",
        )
    if not (0 <= join.elastic.last_call < math.inf and 0 <= join.progress_deadline < math.inf):
        raise RefusedError(Error.JOIN, "The last call and progress deadline must be 0 s or more.")
    if not 0 <= join.lease_ttl <= limits.DURATION:
        text = f"A job's lease_ttl may be up to {duration(limits.DURATION)}. Ask for less."
        raise RefusedError(Error.LIMIT, text)
    if ctx.suspended(join.job):
        raise RefusedError(
            Error.STATE_LOST,
            f"A bug in rdzv-server kept it from storing a change of {printable(join.job)}, so it "
            f"refuses that job for {duration(SUSPENSION)}. Start it under another name, and "
            "report the error in the server's log.",
        )
    return terms


def _check_lengths(join: pb.Join) -> None:
    process, versions = join.process, join.process.versions
    names = [join.job, join.run_id, process.host, process.slurm_node, join.place]
    names += [*versions, *(versions[v] for v in versions)]
    if max(map(len, map(str.encode, names))) > limits.NAME_BYTES:
        text = f"A job name, run id, host or version may have up to {limits.NAME_BYTES} bytes."
        raise RefusedError(Error.LIMIT, text)
    if oversize := limits.oversize(join.watch[:]):
        raise RefusedError(Error.LIMIT, oversize)
    launches.check(join)


def _state_lost(ctx: Context, message: pb.Hello, member: Member | None) -> RefusedError:
    same = message.position.state_id == ctx.ledger.state_id
    how = "an older copy of its state" if same else "another state, or an empty one"
    text = (
        f"The server has lost state that generation {message.generation} of "
        f"{printable(message.join.job)} has seen: it now runs on {how}. "
        "Collectives can go on, but the store cannot: start the job again."
    )
    if member is not None and (generation := member.generation).running:
        # Members that saw less must not be served the older keys either.
        read_leases.recall(ctx, generation.job)
        for link in generation.links():
            ctx.turn_away(link, RefusedError(Error.STATE_LOST, text))
        endings.fail(ctx, generation, ctx.cause(Cause.STATE_LOST, text))
    return RefusedError(Error.STATE_LOST, text)


def _too_late(ctx: Context, job: Job | None, message: pb.Hello) -> RefusedError:
    number, name = message.generation, message.join.job
    if job is not None and job.generation is not None and job.generation.number > number:
        return endings.fenced_error(ctx, number, by=job.generation)
    return RefusedError(
        Error.FENCED,
        f"This process is no member of {printable(name)}, generation {number}: that generation "
        "has finished, or was collected after the retention time. Join again.",
    )


def _resume(ctx: Context, link: Link, member: Member, message: pb.Hello) -> None:
    if member.state is LEFT:
        ctx.outbox.send(link, wire.LEFT, last=True)
        return
    if (cause := member.generation.summary.cause).kind == Cause.STATE_LOST:
        raise RefusedError(Error.STATE_LOST, cause.summary)
    if message.generation:  # It knows of its seal, so the recall before that seal had ended.
        read_leases.returned(ctx, member.generation.job, None)
    if old := member.link:
        liveness.detach(ctx, member, old)
        _hang_up(ctx, old)
    if member.generation.running:
        requests.keep_only(ctx, member, set(message.unanswered), message.last_request)
    sealing.admit(ctx, member, link, message.join)


def _gather(ctx: Context, link: Link, job: Job, key: bytes, join: pb.Join, terms: Terms) -> None:
    evidence, known = evidence_of(join), None
    job.interrupted.pop(key, None)
    for other in list(job.gatherings.values()):
        if key in other.displaced:
            raise RefusedError(Error.JOIN, other.displaced[key])
        if other.merged and other.terms == terms:  # It was merged because nobody came.
            sealing.disband(ctx, other)
        elif (old := other.joiners.get(key)) is not None:  # Its old stream, which it has given up.
            _hang_up(ctx, old.link)
            sealing.remove(ctx, old)
            known = other if (other.terms, old.evidence) == (terms, evidence) else None
    known = known or launches.home(job, terms, join.rank, evidence)
    earlier_rank = _leave_earlier(ctx, job, join)
    if (gathering := known) is None:
        ctx.log("gathering", job, f"{printable(job.name)} is gathering, with {terms}.")
        ctx.gatherings += 1
        gathering = Gathering(job, ctx.gatherings, terms, ctx.now)
    if join.rank in gathering.ranks:
        _displace(ctx, gathering.ranks[join.rank], join)
    job.gatherings[gathering.number] = gathering  # A removal may have emptied and so closed it.

    earlier = job.generation
    undisturbed = earlier is not None and earlier.running and not earlier.left
    link.state = transition(link.state, JOINING)
    spare_of = earlier if undisturbed else None
    link.joiner = joiner = Joiner(
        key, join, link, gathering, earlier_rank, spare_of, evidence, ctx.now
    )
    gathering.joiners[key] = joiner
    gathering.roll = None
    ctx.explanations.pop(gathering, None)
    launches.arrived(ctx, joiner)
    placement.of(gathering).add(ctx, joiner)
    if gathering.spare:
        ctx.outbox.send(link, wire.message(spare=True))
    if evidence is not None and gathering.evidence[evidence] == 1:  # It may connect two parts.
        for loser, winner in launches.rival_claims(gathering):
            _displace(ctx, loser, winner.join)
    launches.regroup(ctx, gathering)
    naming.follow_rank_zero(ctx, joiner)
    if gathering.open and len(job.gatherings) > 1:
        everybody = known is None and len(job.gatherings) <= _ANNOUNCED
        _warn_of_rivals(ctx, gathering, link, everybody)
    sealing.review(ctx, gathering)


def _leave_earlier(ctx: Context, job: Job, join: pb.Join) -> int | None:
    if job.generation is None or not join.previous_member_id:
        return None
    member = job.generation.by_key.get(key_of(join.previous_member_id))
    if member is None:
        return None
    if join.loans_returned:
        read_leases.forget_member(ctx, member)
    presence.revoke(ctx, member)
    if old := member.link:
        liveness.detach(ctx, member, old)
        text = "This process has joined the job again, and so left this generation."
        ctx.outbox.send(old, wire.error(Error.FENCED, text), last=True)
    if join.HasField("broken_by") and join.HasField("elastic"):
        endings.broke(ctx, member, join.broken_by)
    first_cause.note_going(ctx, member, pb.Leave())
    endings.leave(ctx, member, rejoining=True)
    return member.rank


def _displace(ctx: Context, first: Joiner, join: pb.Join) -> None:
    gathering = first.gathering
    text = (
        f"Rank {join.rank} of {printable(join.job)} was claimed twice: first by a process "
        f"on {phrases.process(first.join.process)}, then by one on "
        f"{phrases.process(join.process)}, which takes its place. If both should run, give them "
        "different ranks, job names or run ids."
    )
    if len(gathering.displaced) >= _DISPLACED:
        del gathering.displaced[next(iter(gathering.displaced))]
    gathering.displaced[first.key] = text
    ctx.log("displaced", gathering.job, text, warning=True)
    sealing.dismiss(ctx, [first], RefusedError(Error.JOIN, text))


def _warn_of_rivals(ctx: Context, gathering: Gathering, newcomer: Link, everybody: bool) -> None:
    if not everybody:
        ctx.outbox.send(newcomer, wire.notice(_rivals(ctx, gathering)))
        return
    ctx.log("rivals", gathering.job, _rivals(ctx, gathering), warning=True)
    for each in gathering.job.gatherings.values():
        ctx.outbox.send_all(each.links(), wire.notice(_rivals(ctx, each)))


def _rivals(ctx: Context, gathering: Gathering) -> str:
    others = [other for other in gathering.job.gatherings.values() if other is not gathering]
    if not others:
        return launches.outlook(ctx, gathering)
    alike = len(launches.with_terms(gathering.job, gathering.terms)) > 1

    def shows(one: Gathering) -> str:
        launch = launches.describe(one) if alike and one.terms == gathering.terms else ""
        return f"{one.terms}, {launch}" if launch else str(one.terms)

    firsts = (phrases.process(next(iter(other.joiners.values())).join.process) for other in others)
    names = (
        f"{len(other.joiners)} with {shows(other)} (first: {next(firsts)})" for other in others
    )
    fate = "are kept apart from" if alike else "will never meet"
    remedy = "If they belong to one launch, give them the same world size and run id."
    if alike:
        remedy = (
            f"{launches.SAME_MASTER} If not, give each launch a job of its own: put {{launch}} in "
            f"the job's name. {launches.outlook(ctx, gathering)}"
        )
    return (
        f"Other processes are gathering for {printable(gathering.job.name)} too, and {fate} those "
        f"with {shows(gathering)}: {phrases.some(names, len(others))}. {remedy}"
    ).rstrip()


def explain(ctx: Context, gathering: Gathering) -> str:
    """Why the gathering is not sealed yet, and which others it will never meet."""
    why = ctx.explanation(gathering, lambda: sealing.why_not_sealed(ctx, gathering))
    hint = ctx.explanation((gathering, "hint"), lambda: naming.hint(ctx, gathering))
    return " ".join(filter(None, [why, _rivals(ctx, gathering), hint]))
