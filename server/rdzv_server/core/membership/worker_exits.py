"""Exits that a launcher or a relay has seen. Such a death is certain, and has a status."""

import signal

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Wrote
from rdzv_proto.v1.types_pb2 import Cause, GenerationSummary, Process
from rdzv_server.core.membership import endings, summaries, torchrun
from rdzv_server.core.state import phrases, wire
from rdzv_server.core.state.context import Context
from rdzv_server.core.state.model import Generation, Member, Parting
from rdzv_server.core.state.transitions import PRESENT

_SIGNALS = {int(number): number.name for number in signal.Signals}
_SHELL = 128  # A shell around the worker exits with this plus the signal.
_CRASH = "It crashed in native code: see its log, and run it with PYTHONFAULTHANDLER=1."
_ADVICE = {
    "SIGKILL": "That is most often the kernel's out-of-memory killer: see `dmesg` on its host.",
    "SIGTERM": "That is how a scheduler cancels or preempts.",
    "SIGBUS": "Check the room in /dev/shm, and its log.",
    **dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE"), _CRASH),
}


def _signal(status: int) -> str:
    return _SIGNALS.get(-status if status < 0 else status - _SHELL, "")


def _how(status: int) -> str:
    if status < 0:
        return f"was killed by {_signal(status) or f'signal {-status}'}"
    meaning = f", which a shell gives for {_signal(status)}" if _signal(status) else ""
    return f"exited with status {status}{meaning}"


def seen(ctx: Context, launcher: Member, report: pb.WorkerExit) -> None:
    """The same report may come again, on the launcher's next stream."""
    if report.status and not report.stopped and not launcher.failed_worker:
        launcher.failed_worker = f"its worker of rank {report.rank} {_how(report.status)}"
    workers = torchrun.workers_of(ctx, launcher.generation)
    if workers is None or report.rank >= workers.size:
        return
    if not workers.members:
        _after_all_left(ctx, workers, launcher, report)
        return
    worker = workers.members[report.rank]
    if worker.process.host != launcher.process.host and worker.process.pid != report.pid:
        return  # The script has given itself another rank than the launcher did.
    _exited(ctx, worker, report)


def seen_by_relay(ctx: Context, member: Member, status: int) -> None:
    """A relay does not start its members, so it has no word on one that needs its peers no more."""
    if member.state is PRESENT and not member.done:
        report = pb.WorkerExit(rank=member.rank, pid=member.process.pid, status=status)
        _exited(ctx, member, report)


def _exited(ctx: Context, worker: Member, report: pb.WorkerExit) -> None:
    if report.status:
        _failed(ctx, worker, report)
        return
    summaries.succeed(ctx, worker.generation, report.rank)
    if not worker.in_contact:
        endings.leave(ctx, worker)
    elif worker.state is PRESENT and not worker.done and worker.process.pid == report.pid:
        # Its closed connection is yet to be seen.
        ctx.write(worker, 0, Wrote.DONE)


def _cause(ctx: Context, workers: Generation, its: Process, report: pb.WorkerExit) -> Cause:
    name = _signal(report.status)
    what = f"{_how(report.status)}. {_ADVICE.get(name, 'See its log.')}"
    if report.stopped:
        what = "was stopped by its launcher."
    cause = phrases.cause_of(ctx, workers, report.rank, its, Cause.EXITED, what)
    cause.exit_status, cause.exception, cause.consequence = report.status, name, report.stopped
    return cause


def _after_all_left(
    ctx: Context, workers: Generation, launcher: Member, report: pb.WorkerExit
) -> None:
    """`sys.exit(1)` looks like any other exit from inside."""
    if not report.status:
        summaries.succeed(ctx, workers, report.rank)
    elif workers.summary.state == GenerationSummary.FINISHED:
        process = wire.copy(launcher.process)
        process.pid = report.pid
        summaries.fail_after_all(ctx, workers, _cause(ctx, workers, process, report))


def _failed(ctx: Context, worker: Member, report: pb.WorkerExit) -> None:
    workers, before = worker.generation, worker.parting
    cause = _cause(ctx, workers, worker.process, report)
    told = before.cause if before else None
    if before and told and (told.kind != Cause.CLOSED or report.stopped):
        # Its exception or its silence says more than the status.
        account = wire.copy(told)
        account.exit_status = report.status
        if told.kind == Cause.LEFT and not report.stopped:
            account.kind, account.summary = (
                Cause.EXITED,
                f"{told.summary} It {_how(report.status)}.",
            )
        worker.parting = before._replace(cause=account)
    elif before is not None:
        cause.consequence |= not before.unaware
        worker.parting = before if report.stopped else before._replace(cause=cause)
    else:
        absence = workers.leases.absent.get(worker)
        since = absence.missing_since(workers.timing) if absence else ctx.now
        if report.stopped and absence and absence.timed_out(workers.timing):
            return  # It was frozen before that, and its lease is about to run out.
        worker.parting = Parting(since, cause)
    workers.presumed.pop(worker, None)
    endings.confirm(ctx, workers)
    if worker.state is PRESENT:
        endings.die(ctx, worker, cause)
    else:
        endings.blame(ctx, workers, cause)
