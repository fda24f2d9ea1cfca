"""This process's memberships, across exceptions, exits, forks and further joins."""

from __future__ import annotations

import atexit
import contextlib
import logging
import multiprocessing.process
import multiprocessing.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from types import CodeType, TracebackType
from typing import TYPE_CHECKING, NoReturn

from rdzv._errors import (
    FencedError,
    JoinError,
    PeerFailedError,
    RendezvousError,
    WaitTimeoutError,
    victim_note,
)
from rdzv._process import forks
from rdzv_proto import limits, torch_text
from rdzv_proto.text import see_why
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause

if TYPE_CHECKING:
    from rdzv._config.settings import OnFailure
    from rdzv._member import BlockingMember

log = logging.getLogger("rdzv")

_REMEMBERED = 4096  # Memberships that have ended, in case their leave never arrived.
_SPARE_MONITORS = (4, 3)  # The sys.monitoring ids that no debugger or profiler is assigned.
_EXIT_WITHIN = 5.0
_CHAINED = 8


class _Memberships:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open: dict[BlockingMember, None] = {}  # This also keeps a dropped Group a member.
        self.latest: dict[tuple[str, str, int], bytes] = {}  # Member ids, by `place`.
        self.hooked = False
        self.forked_from = 0  # The pid of an ancestor that was a member when it forked.
        self.culprit = 0  # The pid of a process on this host whose error came before ours.
        # What a parent was handling when it forked, and what went uncaught before we joined.
        self.not_ours: list[BaseException | None] = []


_ours = _Memberships()
after_leaving: set[Callable[[], None]] = set()  # Called at exit.


def joining(member: BlockingMember) -> None:
    """Before the join. An earlier membership in the same place is left with it."""
    if _ours.forked_from and (remedy := forks.remedy()):
        raise JoinError(
            f"This process was forked after process {_ours.forked_from} joined a job, and gRPC "
            "would hang here. Use multiprocessing's 'spawn' start method, fork before the parent "
            f"joins, or {remedy}."
        )
    with _ours.lock:
        if not _ours.hooked:
            _ours.hooked = True
            _hook()
        join = member.request
        join.previous_member_id = join.previous_member_id or _ours.latest.get(member.place, b"")
        for earlier in list(_ours.open):
            if earlier.status.over:
                _ours.open.pop(earlier, None)
        _ours.open[member] = None


def sealed(member: BlockingMember) -> None:
    with _ours.lock:
        _ours.latest[member.place] = member.id
        if len(_ours.latest) > _REMEMBERED:
            del _ours.latest[next(iter(_ours.latest))]


def close(members: Iterable[BlockingMember], error: BaseException | None) -> None:
    members, failure = list(members), failure_of(error)
    leaving = [member for member in members if not member.forked and not member.status.over]
    for member in leaving:  # All at once, so that their waits overlap.
        member.leave(failure)
    for member in leaving:
        member.close()
        status, cause = member.status, member.status.cause
        own = status.sealed and cause.HasField("rank") and cause.rank == status.sealed.rank
        neighbour = cause.host == member.request.process.host and cause.pid != os.getpid()
        if failure and neighbour and cause.kind == Cause.REPORTED:
            _ours.culprit = cause.pid
        # A peer's death reaches most survivors as a broken collective, which names nobody.
        if failure and status.ended and not own and not isinstance(error, RendezvousError):
            text = f"{cause.summary}{victim_note(cause)} {see_why(member.request.job)}"
            log.error("rdzv: the first failure was not in this process: %s", text)
    for member in members:
        _ours.open.pop(member, None)


def announce(member: BlockingMember, error: RendezvousError, on_failure: OnFailure) -> None:
    """What each setting does at once. What "abort" does later depends on the framework."""
    if on_failure not in ("abort", "recover", "ignore"):
        member.confirm()
    if on_failure == "exit":
        exit_now(member, f"exiting. {error}")
    log.warning("rdzv: %s", error)
    if callable(on_failure):
        try:
            on_failure(error)
        except SystemExit as request:  # It would end only this thread.
            status = request.code if isinstance(request.code, int) else 1
            exit_now(member, f"on_failure called sys.exit({request.code!r}).", status)
        except Exception:
            log.exception("rdzv: on_failure raised an exception.")


def exit_now(member: BlockingMember, message: str, status: int = 1) -> NoReturn:
    """From any thread, whatever the main one is blocked in."""
    timer = threading.Timer(_EXIT_WITHIN, os._exit, [status])  # A thread may hold stdout's lock.
    timer.daemon = True
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start once the interpreter exits.
            timer.start()
        log.error("rdzv: %s", message)
        member.confirm()
        member.close()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
    finally:
        os._exit(status)


def failure_of(error: BaseException | None) -> pb.Failure | None:
    if isinstance(error, SystemExit):
        if error.code is None or error.code == 0:
            return None
        # mp.spawn turns a worker's exception into exit(1).
        error = _own(error.__context__) or error
    error = _own(error)
    if error is None or isinstance(error, GeneratorExit):
        return None
    summary = _message(error).split("\n")[0]
    text = "".join(traceback.format_exception(error))
    return pb.Failure(
        summary=_utf8(summary[:500]),
        traceback=_utf8(text[-limits.TRACEBACK_CHARS :]),
        exception=_utf8(type(error).__name__[:60]),
        consequence=_is_consequence(error),
    )


def _message(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".strip(": ")
    except Exception:
        return type(error).__name__


def _is_consequence(error: BaseException | None) -> bool:
    """Whether it, or an error that led to it, came of what another rank did."""
    for _ in range(_CHAINED):
        if error is None:
            break
        ours = isinstance(error, PeerFailedError | FencedError | WaitTimeoutError)
        if ours or torch_text.is_about_a_peer(_message(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def _own(error: BaseException | None) -> BaseException | None:
    return None if any(error is other for other in _ours.not_ours) else error


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _close_all(error: BaseException | None) -> None:
    close(_ours.open, error)


def uncaught_exception() -> BaseException | None:
    """At exit. It also covers an excepthook that was set after ours and does not chain."""
    return None if _interactive() else getattr(sys, "last_value", None)


def _interactive() -> bool:
    """At a prompt an uncaught exception ends nothing."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(sys, "ps1") or bool(sys.flags.inspect) or shell is not None


def _at_exit() -> None:
    previous = threading.excepthook

    def excepthook(args: threading.ExceptHookArgs) -> None:
        # Only daemon threads are left, and it is no news that their store closes under them.
        if not isinstance(args.exc_value, FencedError):
            previous(args)

    if _ours.hooked:
        threading.excepthook = excepthook
    _close_all(error := uncaught_exception())
    for action in list(after_leaving):
        action()
    if error is not None and "TORCHELASTIC_RUN_ID" in os.environ:
        _outlive(_ours.culprit)


def _outlive(pid: int) -> None:
    """torchrun takes the first worker that it reaps for the root cause, and then ends the rest."""
    deadline = time.monotonic() + _EXIT_WITHIN
    with contextlib.suppress(OSError):
        while pid and time.monotonic() < deadline:
            os.kill(pid, 0)
            time.sleep(0.02)


def _at_end_of_child() -> None:
    """A multiprocessing child may skip atexit. Older ones run this with their error in flight."""
    error, this = sys.exc_info()[1], threading.current_thread()
    # Its other threads are joined only after this, and may need the store until then.
    others = [t for t in threading.enumerate() if not t.daemon and t is not this]
    if failure_of(error) is not None or not others:
        _close_all(error)
        return

    def leave_last() -> None:
        for thread in others:
            thread.join()
        _close_all(None)

    threading.Thread(target=leave_last, name="rdzv-exit").start()


def _notice_failure_of_child() -> None:
    """Since Python 3.12.4 a child's error is printed and dropped before any exit hook runs.

    So watch the lines of the one function that catches it. That slows no other code.
    """
    monitoring = getattr(sys, "monitoring", None)
    if monitoring is None:
        return
    tool = next((n for n in _SPARE_MONITORS if monitoring.get_tool(n) in (None, "rdzv")), None)
    if tool is None:
        return

    def on_line(code: CodeType, line: int) -> None:
        if failure_of(error := sys.exc_info()[1]) is not None:
            _close_all(error)

    if monitoring.get_tool(tool) is None:
        monitoring.use_tool_id(tool, "rdzv")
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    catcher = multiprocessing.process.BaseProcess._bootstrap  # type: ignore[attr-defined]
    monitoring.set_local_events(tool, catcher.__code__, monitoring.events.LINE)


def _hook() -> None:
    _ours.not_ours.append(getattr(sys, "last_value", None))
    if multiprocessing.process.parent_process() is not None:
        multiprocessing.util.Finalize(None, _at_end_of_child, exitpriority=0)
        _notice_failure_of_child()
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            previous(kind, error, trace)
        finally:
            # Now, not at exit, which waits for threads that may be waiting for our peers.
            if not _interactive():
                _close_all(error)

    sys.excepthook = excepthook


def _in_forked_child() -> None:
    global _ours
    for member in _ours.open:
        member.forked = True
        member.cache.clear()
    parent, _ours = _ours, _Memberships()
    _inherited.append(parent)
    in_use = [each for each in parent.open if not each.status.over]
    _ours.forked_from = parent.forked_from
    if in_use or (parent.hooked and forks.support_is_off()):
        _ours.forked_from = os.getppid()
    _ours.not_ours.append(sys.exc_info()[1])
    if in_use and forks.remedy():
        forks.close_sockets_to({address for each in in_use for address in each.addresses()})


# Freeing the parent's gRPC objects in a child would touch locks that its lost threads hold.
_inherited: list[_Memberships] = []
os.register_at_fork(after_in_child=_in_forked_child)
# On import, so that it runs after the exit handlers of the program, which may use the store.
atexit.register(_at_exit)
