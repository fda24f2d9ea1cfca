"""A generation that is over, and a launch that never became one."""

from collections.abc import Sequence

from rdzv_proto import torch_text
from rdzv_proto.outcomes import is_consequence
from rdzv_proto.text import duration, printable, rank_ranges
from rdzv_proto.v1.admin_pb2 import JobStatus, MemberStatus
from rdzv_proto.v1.diagnosis_pb2 import Diagnosis
from rdzv_proto.v1.types_pb2 import Cause, GenerationSummary
from rdzv_server.diagnosis import startup
from rdzv_server.diagnosis.finding import Finding
from rdzv_server.diagnosis.phrases import sentence
from rdzv_server.diagnosis.ranks import Rank

_LATER_DEATHS = 5
_RIVALS = 3
_IN_CONTACT = (MemberStatus.ALIVE, MemberStatus.STALLED)


def _ago(status: JobStatus, unix: float) -> str:
    return f"{duration(max(0.0, status.now_unix - unix))} ago"


def find(status: JobStatus, ranks: list[Rank], saved: Sequence[Diagnosis]) -> Finding:
    generation = status.generation
    if generation.state == GenerationSummary.FAILED:
        finding = _failed(status)
    else:
        finding = _not_failed(status, ranks)
        advice = "If the rest were ended because of it, the launcher's output has its exit status."
        finding.details += [f"{generation.first_to_go} {advice}"] * bool(generation.first_to_go)
    hang = next((one for one in saved if one.verdict and not one.outdated), None)
    hung = generation.state in (GenerationSummary.FAILED, GenerationSummary.LOST)
    if hang is not None and hung and (hang.suspects or not finding.suspects):
        finding.suspects = finding.suspects or hang.suspects
        finding.headline += f" Before that it had stopped moving: {hang.verdict}"
    finding.details += [
        f"While it ran, the others waited {duration(slow.delay)} in every step for "
        f"{rank_ranges(slow.ranks)} ({printable(slow.host)}), about {duration(slow.lost)} in all."
        for slow in generation.slow
    ]
    return finding


def _not_failed(status: JobStatus, ranks: list[Rank]) -> Finding:
    generation = status.generation
    name, ended = f"generation {generation.number}", _ago(status, generation.ended_unix)
    if generation.succeeded and generation.state == GenerationSummary.FINISHED:
        text = f"{name} finished {ended}: every process exited with status 0."
        return Finding(Diagnosis.FINISHED, text)
    if generation.state == GenerationSummary.FINISHED:
        text = f"{name} ended {ended}: every rank left, which need not mean success."
        caveat = (
            "A process cannot see its own exit status, and an agent cannot tell its trainer's "
            "crash from its exit. The launcher has the exit codes."
        )
        return Finding(Diagnosis.FINISHED, text, details=[caveat])
    if generation.state == GenerationSummary.LOST:
        silent = min((rank.silent_for for rank in ranks if rank.present), default=0.0)
        heard = _ago(status, generation.ended_unix or status.now_unix - silent)
        text = (
            f"{name} is lost: its last rank was heard {heard}. They were all killed or frozen, or "
            "cannot reach the server, and rdzv cannot tell which."
        )
        advice = "If they are alive, they go on when they are back. It is in no rerun's way."
        return Finding(Diagnosis.LOST, text, for_now=[advice] * bool(ranks))
    if generation.state == GenerationSummary.FENCED:
        text = f"{name} was fenced {ended}, while it was in contact. {generation.cause.summary}"
        return Finding(Diagnosis.FINISHED, text)
    text = f"{name} ended {ended}: {generation.cause.summary}"
    return Finding(Diagnosis.GATHERING, text)


def _failed(status: JobStatus) -> Finding:
    generation, cause = status.generation, status.generation.cause
    ended = _ago(status, generation.ended_unix)
    text = f"generation {generation.number} failed {ended}: {cause.summary}"
    finding = Finding(Diagnosis.FAILED, text)
    if address := torch_text.dialled(cause.summary):
        finding.details.append(startup.not_reached(*address))
    elif is_consequence(cause):
        finding.details.append(
            f"Rank {cause.rank} is not to blame for that: it was stopped, or waited for others, "
            "and no rank has reported a cause of its own."
        )
    elif cause.HasField("rank"):
        finding.suspects = [cause.rank]
        if cause.kind == Cause.CLOSED:
            finding.details.append(
                f"Rank {cause.rank} was most likely killed, or crashed. See its log, its exit "
                "status, and `dmesg` on its host."
            )
    if cause.widespread:
        finding.details.append(
            "Ranks on other hosts went at the same moment. Look first at what they share: the "
            "scheduler, the network or the power."
        )
    if generation.presumed and any(member.state in _IN_CONTACT for member in status.members):
        finding.for_now.append(
            "That death is only presumed, and no rank has acted on it. The job goes on if the "
            "rank comes back, so look at its host before you cancel anything."
        )
    return finding


def add_causes(diagnosis: Diagnosis, status: JobStatus) -> None:
    if status.generation.state != GenerationSummary.FAILED:
        return
    first = status.generation.cause
    deaths = [member.cause for member in status.members if member.HasField("cause")]
    for saved in diagnosis.saved:  # All that is known of them, once the members are forgotten.
        deaths += [] if status.members else saved.causes
    later = [death for death in deaths if not first.HasField("rank") or death.rank != first.rank]
    own = sorted((one for one in later if not is_consequence(one)), key=lambda d: d.time_unix)
    echoes = sorted(filter(is_consequence, later), key=lambda death: death.time_unix)
    # One consequence shows what the others saw. Of an abort they saw only the abort.
    example = echoes[:1] if first.kind != Cause.ABORTED else []
    diagnosis.causes.extend([first, *[*own, *example][:_LATER_DEATHS]])
    if rest := own[_LATER_DEATHS:]:
        ranks = rank_ranges(death.rank for death in rest)
        diagnosis.details.append(f"Besides those named here, {ranks} died later.")
    if echoes:
        ranks = rank_ranges(death.rank for death in echoes)
        how = "as a consequence" if example else "with that error"
        diagnosis.details.append(sentence(f"{ranks} then stopped {how}."))


def unsealed(status: JobStatus, before: Finding) -> Finding:
    """The latest launch, with those that gathered beside it."""
    latest = status.unsealed[0]
    rivals = [one for one in status.unsealed[1:] if one.ended_unix > latest.began_unix]
    waited = duration(latest.ended_unix - latest.began_unix)
    text = (
        f"the latest launch never sealed, and broke up {_ago(status, latest.ended_unix)}, "
        f"after {waited}. {latest.summary}"
    )
    details = [
        f"Another gathered beside it, and never met it. {r.summary}" for r in rivals[:_RIVALS]
    ]
    if status.HasField("generation"):
        details.append(f"Before that, {before.headline}")
    return Finding(Diagnosis.UNSEALED, text, () if rivals else latest.missing, details)
