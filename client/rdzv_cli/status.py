"""`rdzv status JOB`."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from rdzv_cli import _output as out
from rdzv_cli._server import Client, CommandError, Exit, job_argument, of_launchers, with_client
from rdzv_proto import outcomes, stops, timeline
from rdzv_proto.text import duration, ends, parse_duration, quoted, rank_ranges, size
from rdzv_proto.torch_text import key_name
from rdzv_proto.v1.admin_pb2 import JobStatus, MemberStatus
from rdzv_proto.v1.types_pb2 import Unsealed

_Answer = tuple[JobStatus, JobStatus | None]  # With that of its launchers.

# What fits one screen. `--all` lifts these.
_ROWS = 16
_LOCKS = 4
_GENERATIONS = 5
_SILENT = (MemberStatus.STALLED, MemberStatus.AWAY)
_INTERVALS = (0.1, 3600.0)
_PHASES = {
    "gathering": "gathering",
    "startup": "start-up",
    "training": "training",
    "detection": "detection",
}


def _interval(_: click.Context, __: click.Parameter, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not _INTERVALS[0] <= seconds <= _INTERVALS[1]:
        raise click.BadParameter("it must be from 100ms to 1h.")
    return seconds


@click.command()
@job_argument
@click.option("--all", "everything", is_flag=True, help="A row a rank, and all locks and history.")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@click.option(
    "--interval",
    default="2s",
    show_default=True,
    callback=_interval,
    metavar="DURATION",
    help="Between the updates of --watch.",
)
@with_client
def status(
    client: Client, job: str, everything: bool, watch: bool, interval: float, as_json: bool
) -> None:
    """Show JOB's ranks, gatherings and locks, its timeline, and where its time went."""
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(_updates(client, job, interval), everything, as_json)
    elif as_json:
        out.show_json(_document(*_ask(client, job)))
    else:
        out.show(render(*_ask(client, job), everything))


def _ask(client: Client, job: str) -> _Answer:
    try:
        return client.status(job), of_launchers(client.status, job)
    except CommandError as error:
        # Until the launchers have met, no worker has been started.
        if error.code == Exit.NO_JOB and (launchers := of_launchers(client.status, job)):
            return launchers, None
        raise


def _document(job: JobStatus, launchers: JobStatus | None) -> dict[str, object]:
    return {**out.plain(job), "launchers": launchers and out.plain(launchers)}


def _updates(client: Client, job: str, interval: float) -> Iterator[_Answer | CommandError]:
    """It outlasts a failover, and waits for a job that has not started yet."""
    client.connect()
    while True:
        try:
            yield _ask(client, job)
        except CommandError as error:
            if error.code not in (Exit.NO_JOB, Exit.UNREACHABLE):
                raise
            yield error
        time.sleep(interval)


def _watch(updates: Iterator[_Answer | CommandError], everything: bool, as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        with Live(console=out.console(), auto_refresh=False) as live:
            for update in updates:
                if isinstance(update, CommandError):
                    live.update(out.text(f"{update.message} Still watching.", "red"), refresh=True)
                else:
                    live.update(Group(*render(*update, everything)), refresh=True)
        return
    for update in updates:
        if isinstance(update, CommandError):
            click.echo(f"{update.message} Still watching.", err=True)
        elif as_json:
            out.show_json(_document(*update), one_line=True)
        else:
            out.show([*render(*update, everything), ""])


def render(
    job: JobStatus, launchers: JobStatus | None, everything: bool
) -> Iterator[RenderableType]:
    yield _heading(job)
    gatherings = [*job.gatherings, *(launchers.gatherings if launchers else ())]
    for gathering in gatherings if everything else gatherings[:_LOCKS]:
        run = f" (run id {quoted(gathering.run_id)})" if gathering.run_id else ""
        yield out.text(f"Gathering for {duration(gathering.age)}{run}: {gathering.reason}")
    if job.members:
        yield ""
        yield from _members(job, everything)
    if job.locks:
        yield ""
        yield from _locks(job, everything)
    if stopping := stops.describe(job.generation.stop, job.now_unix):
        yield out.text(stopping)
    for cause in job.generation.withdrawn:
        yield out.text(
            f"Withdrawn, {out.ago(cause.time_unix, job.now_unix)}: {cause.summary}", "dim"
        )
    if job.HasField("generation") or job.unsealed:
        yield ""
        yield from _timeline(job, launchers, everything)


def _heading(job: JobStatus) -> Text:
    generation, name = job.generation, out.text(job.job, "bold")
    if not job.HasField("generation"):
        return name + (": not sealed yet" if job.gatherings else ": never sealed")
    relayed = sum(member.relayed for member in job.members)
    facts = [
        out.count(generation.world_size, "rank"),
        f"{relayed:,} through a relay" if relayed else "",
        f"sealed {out.ago(generation.sealed_unix, job.now_unix)}",
        f"run id {quoted(generation.run_id)}" if generation.run_id else "",
        f"{out.count(job.key_count, 'key')} ({size(job.key_bytes)})" if job.key_count else "",
    ]
    state = out.generation_state(generation)
    return Text.assemble(
        name, f", generation {generation.number}: ", state, ", ", ", ".join(filter(None, facts))
    )


def _state(member: MemberStatus) -> str:
    if member.done and member.state == MemberStatus.ALIVE:
        return "done"
    return "cut off" if member.cut_off else out.name_of(MemberStatus.State, member.state)


def _waiting(member: MemberStatus) -> str:
    if not member.waits:
        return ""
    wait = member.waits[0]
    return f"{'polling' if wait.polling else wait.call} {key_name(wait.key)}"


def _members(job: JobStatus, everything: bool) -> Iterator[RenderableType]:
    groups: dict[object, list[MemberStatus]] = {}
    each_alone = everything or len(job.members) <= _ROWS
    for member in job.members:
        alike = (_state(member), member.progress.phase, _waiting(member))
        groups.setdefault(member.rank if each_alone else alike, []).append(member)
    ordered = list(groups.values())
    if not each_alone:
        ordered.sort(key=lambda group: (group[0].state == MemberStatus.ALIVE, len(group)))
    shown = ordered if everything else ends(ordered, _ROWS)
    headers = ("ranks", "host", "pid", "state", "silent", "step", "phase", "moved", "waits in")
    yield out.table(headers, map(_member_row, shown))
    yield from out.left_out(len(ordered) - len(shown), "more row")
    watched = job.now_unix - job.watched_since_unix
    if any(m.state in _SILENT and m.silent_for >= watched - 1 for m in job.members):
        yield Text(f"The server has been listening for only {duration(watched)}.", "dim")


def _member_row(members: Sequence[MemberStatus]) -> tuple[Text | str, ...]:
    first = members[0]
    hosts = {member.process.host for member in members}
    steps = [member.progress.step for member in members if member.progress.HasField("step")]
    moved = [member.unmoved_for for member in members if member.progress.ByteSize()]
    silent = first.state in _SILENT
    waited = max((member.waits[0].age for member in members if member.waits), default=0.0)
    return (
        out.ranks(member.rank for member in members),
        first.process.host if len(hosts) == 1 else f"{len(hosts)} hosts",
        str(first.process.pid) if len(members) == 1 else "",
        out.state(_state(first)),
        duration(max(member.silent_for for member in members)) if silent else "",
        " to ".join(map(str, sorted({min(steps), max(steps)}))) if steps else "",
        first.progress.phase,
        f"{duration(max(moved))} ago" if moved else "",
        f"{_waiting(first)}, {duration(waited)}" if first.waits else "",
    )


def _locks(job: JobStatus, everything: bool) -> Iterator[RenderableType]:
    locks = sorted(job.locks, key=lambda lock: -len(lock.waiting))
    shown = locks if everything else locks[:_LOCKS]
    rows = [
        (
            out.text(lock.name),
            lock.host or "the job",
            f"rank {lock.holder}",
            rank_ranges(lock.waiting, 4) if lock.waiting else "",
        )
        for lock in shown
    ]
    yield out.table(("lock", "scope", "held by", "waiting"), rows)
    yield from out.left_out(len(locks) - len(shown), "more lock")


def _timeline(
    job: JobStatus, launchers: JobStatus | None, everything: bool
) -> Iterator[RenderableType]:
    rows = timeline.rows(job, launchers)
    shown = rows if everything else rows[:_GENERATIONS]
    headers = ("gen", "state", "ranks", "began", *_PHASES.values(), "cause")
    yield out.table(headers, (_timeline_row(row, job.now_unix) for row in shown))
    yield from out.left_out(len(rows) - len(shown), "earlier row")
    if (spent := job.spent).generations:
        lost = spent.detection + spent.gathering + spent.startup
        share = spent.training / (spent.training + lost or 1)
        yield ""
        yield out.text(
            f"In {out.count(spent.generations, 'generation')}, of which {spent.failures:,} failed: "
            f"{duration(spent.training)} of training ({share:.0%}). "
            f"Lost: {duration(spent.detection)} to detection, {duration(spent.gathering)} to "
            f"gathering, {duration(spent.startup)} to start-up."
        )


def _timeline_row(row: timeline.Row, now: float) -> tuple[Text | str, ...]:
    entry, began = row.entry, out.ago(row.unix, now)
    size = out.count(entry.world_size, "node") if row.of_launchers else str(entry.world_size)
    if isinstance(entry, Unsealed):
        waited = duration(entry.ended_unix - entry.began_unix)
        return "", out.state("never sealed"), size, began, waited, "", "", "", entry.summary
    spent = outcomes.spent(entry, now)
    seconds = (0.0 if row.of_launchers else getattr(spent, phase) for phase in _PHASES)
    notes = [timeline.notes(entry), timeline.told_cause(entry)]
    return (
        f"nodes {entry.number}" if row.of_launchers else str(entry.number),
        out.generation_state(entry),
        size,
        began,
        *(duration(each) if each else "" for each in seconds),
        " ".join(filter(None, notes)),
    )
