"""Which joiners belong to one launch.

- Joiners with the same terms gather together only if their evidence agrees. One that shows none
  agrees with everybody.
- A joiner can show that two gatherings are one launch: rank 0 knows all the names of its host.
- As a last resort, gatherings that make exactly one world are merged after a quiet minute, unless
  they surely differ or a rank was claimed twice. Whoever comes or goes before the seal undoes it.
"""

from collections.abc import Collection

from rdzv_proto import limits
from rdzv_proto.text import duration, printable, rank_ranges, see_why
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context, RefusedError
from rdzv_server.core.state.evidence import Evidence
from rdzv_server.core.state.model import Gathering, Job, Joiner, Terms

_GATHERINGS = 64  # Rivals under one job name.
SAME_MASTER = "If they are one launch, give all its ranks the same MASTER_ADDR and MASTER_PORT."


def check(join: pb.Join) -> None:
    launch = join.launch
    names = [*launch.master_addresses, *launch.master_aliases]
    texts = [value for _, value in launch.ListFields() if isinstance(value, str)]
    sizes = map(len, [join.name_scope, *map(str.encode, [join.job_from, *names, *texts])])
    if len(names) > 2 * limits.MASTER_NAMES or max(sizes) > limits.NAME_BYTES:
        raise RefusedError(
            Error.LIMIT,
            f"A launch may show {2 * limits.MASTER_NAMES} addresses and aliases, and each of its "
            f"texts may have up to {limits.NAME_BYTES} bytes.",
        )


def agree(ours: Collection[Evidence], theirs: Collection[Evidence]) -> bool:
    if any(one.contradicts(other) for one in ours for other in theirs):
        return False
    ours, theirs = ([one for one in side if one.addresses] for side in (ours, theirs))
    return not (ours and theirs) or any(a.same_master(b) for a in ours for b in theirs)


def with_terms(job: Job, terms: Terms) -> list[Gathering]:
    return [gathering for gathering in job.gatherings.values() if gathering.terms == terms]


def _names_master(evidence: Collection[Evidence]) -> bool:
    return any(one.port or one.addresses for one in evidence)


def home(job: Job, terms: Terms, rank: int, evidence: Evidence | None) -> Gathering | None:
    """The gathering for a joiner, or None if it needs a new one."""
    own, alike = [evidence] if evidence else [], with_terms(job, terms)
    if len(alike) == 1 and not own:
        return alike[0]
    if fitting := [gathering for gathering in alike if agree(own, gathering.evidence)]:
        named = _names_master(own)
        return min(
            fitting, key=lambda g: (named and not _names_master(g.evidence), rank in g.ranks)
        )
    if len(job.gatherings) < _GATHERINGS:
        return None
    # A large world whose ranks all differ must still get its last resort.
    if alike and not any(rank in gathering.ranks for gathering in alike):
        alike[-1].mixed = True
        return alike[-1]
    raise RefusedError(
        Error.LIMIT,
        f"{printable(job.name)} has {_GATHERINGS} gatherings that differ in run id, world size or "
        f"launch. Give each launch a job name of its own. {see_why(job.name)}",
    )


def arrived(ctx: Context, joiner: Joiner) -> None:
    """Before it has its rank."""
    gathering, rank = joiner.gathering, joiner.join.rank
    gathering.last_arrival = ctx.now
    if joiner.evidence is not None:
        gathering.evidence[joiner.evidence] += 1
        gathering.launch = gathering.launch or describe(gathering)
    gathering.seen.add(rank)
    gathering.most_joined = max(gathering.most_joined, len(gathering.joiners))
    for other in with_terms(gathering.job, gathering.terms):
        if rank in other.ranks:
            gathering.contested = other.contested = True


def rival_claims(gathering: Gathering) -> list[tuple[Joiner, Joiner]]:
    """Ranks that are also claimed in another part of this launch: each loser, and its winner.

    The second claim wins, as within one gathering, unless only the first shows its launch.
    """
    winners = {}
    for other in with_terms(gathering.job, gathering.terms) if gathering.contested else ():
        if other is gathering or not (gathering.evidence and other.evidence):
            continue
        if not (gathering.mixed or other.mixed) and agree(gathering.evidence, other.evidence):
            for rank in gathering.ranks.keys() & other.ranks.keys():
                claims = gathering.ranks[rank], other.ranks[rank]
                loser, winner = sorted(claims, key=lambda j: (j.evidence is not None, j.since))
                winners[loser] = winner
    return list(winners.items())


def regroup(ctx: Context, gathering: Gathering) -> float | None:
    """Takes in the gatherings that belong with it. Returns when to try again, if time may help."""
    if len(gathering.job.gatherings) == 1 and not gathering.mixed:
        return None
    for other in with_terms(gathering.job, gathering.terms):
        if other is gathering or gathering.mixed or other.mixed:
            continue
        if agree(gathering.evidence, other.evidence) and _disjoint(gathering, other):
            _absorb(ctx, gathering, other)
    due = merge_due(ctx, gathering)
    if due is not None and ctx.now >= due:
        _merge(ctx, gathering)
        return None
    return due


def _disjoint(one: Gathering, other: Gathering) -> bool:
    return one.ranks.keys().isdisjoint(other.ranks.keys())


def merge_due(ctx: Context, gathering: Gathering) -> float | None:
    """When the last resort will be taken if nobody comes or goes. None if it will not."""
    alike = with_terms(gathering.job, gathering.terms)
    if gathering.merged or (len(alike) == 1 and not gathering.mixed):
        return None
    # No rank is in two of them unless they are contested, so counting is enough.
    if sum(len(each.ranks) for each in alike) != gathering.terms.most:
        return None
    if any(each.contested or each.displaced for each in alike):
        return None
    shown = [evidence for each in alike for evidence in each.evidence if evidence.sole_launcher]
    if any(shown[0].surely_differs(evidence) for evidence in shown):
        return None
    return max(each.last_arrival for each in alike) + ctx.timing.merge_after


def _merge(ctx: Context, gathering: Gathering) -> None:
    for other in with_terms(gathering.job, gathering.terms):
        if other is not gathering:
            _absorb(ctx, gathering, other)
    gathering.mixed = gathering.merged = True
    ranks: dict[str, list[int]] = {}
    for rank, joiner in sorted(gathering.ranks.items()):
        if joiner.evidence is not None:
            ranks.setdefault(str(joiner.evidence), []).append(rank)
    sides = (f"{rank_ranges(its)} ({launch})" for launch, its in ranks.items())
    text = (
        f"The ranks of {printable(gathering.job.name)} seem to come from different launches: "
        f"{phrases.some(sides, len(ranks))}. They make exactly one world, and nobody else has come "
        f"for {duration(ctx.timing.merge_after)}, so they are taken for one. If they are not, stop "
        f"them: their results will be wrong. {SAME_MASTER} That spares them the wait."
    )
    ctx.log("merged", gathering.job, text, warning=True)
    ctx.outbox.send_all(gathering.links(), wire.notice(text))


def _absorb(ctx: Context, gathering: Gathering, other: Gathering) -> None:
    for joiner in other.joiners.values():
        joiner.gathering = gathering
    gathering.joiners |= other.joiners
    gathering.ranks |= other.ranks
    gathering.displaced |= other.displaced
    gathering.seen |= other.seen
    gathering.most_joined = max(gathering.most_joined, len(gathering.joiners))
    gathering.evidence += other.evidence
    gathering.contested |= other.contested
    gathering.started = min(gathering.started, other.started)
    gathering.last_arrival = max(gathering.last_arrival, other.last_arrival)
    gathering.roll, other.joiners = None, {}
    del gathering.job.gatherings[other.number]
    ctx.explanations.pop(gathering, None)


def describe(gathering: Gathering) -> str:
    """Its launch, for people. Empty if its joiners show nothing of it."""
    if gathering.mixed:
        return "several launches"
    shown = [
        one for one in gathering.evidence if one.master or one.launcher_id or one.sole_launcher
    ]
    return str(shown[0]) if shown else ""


def outlook(ctx: Context, gathering: Gathering) -> str:
    """Whether gatherings that differ only in their launch will be merged."""
    if (due := merge_due(ctx, gathering)) is None:
        return ""
    return (
        "Together they make one world, and will be taken for one launch if nobody else comes in "
        f"the next {duration(max(due - ctx.now, 0))}."
    )
