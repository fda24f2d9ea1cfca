"""This process's memberships, across exceptions, exits, forks and further joins."""

import atexit
import logging
import multiprocessing.process
import multiprocessing.util
import os
import sys
import threading
import traceback
from types import CodeType, TracebackType

from rdzv import _forks  # Before anything that imports gRPC.
from rdzv._connection import Connection
from rdzv._errors import FencedError, JoinError, RendezvousError
from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb

log = logging.getLogger("rdzv")

_REMEMBERED = 4096  # Memberships that have ended, in case their leave never arrived.
_SPARE_MONITORS = (4, 3)  # The sys.monitoring ids that no debugger or profiler is assigned.
_Seat = tuple[str, str, int]  # The server, the job, and the rank (-1 if elastic).


class _Memberships:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open: dict[Connection, None] = {}  # This also keeps a dropped Group a member.
        self.latest: dict[_Seat, bytes] = {}
        self.hooked = False
        self.forked_from = 0  # The pid of an ancestor that was a member when it forked.
        # What a parent was handling when it forked, and what went uncaught before we joined.
        self.not_ours: list[BaseException | None] = []


_ours = _Memberships()


def _seat(connection: Connection) -> _Seat:
    join = connection.session.join
    return str(connection.server), join.job, -1 if join.HasField("elastic") else join.rank


def enter(connection: Connection) -> None:
    """Before the join. An earlier membership in the same seat is left with it."""
    if _ours.forked_from and (remedy := _forks.remedy()):
        raise JoinError(
            f"This process was forked after process {_ours.forked_from} joined a job, and gRPC "
            "would hang here. Use multiprocessing's 'spawn' start method, fork before the parent "
            f"joins, or {remedy}."
        )
    with _ours.lock:
        if not _ours.hooked:
            _ours.hooked = True
            _hook()
        seat = _seat(connection)
        join = connection.session.join
        join.previous_member_id = join.previous_member_id or _ours.latest.get(seat, b"")
        for earlier in list(_ours.open):
            if earlier.session.over:
                del _ours.open[earlier]
        _ours.open[connection] = None


def sealed(connection: Connection) -> None:
    with _ours.lock:
        _ours.latest[_seat(connection)] = connection.session.member_id
        if len(_ours.latest) > _REMEMBERED:
            del _ours.latest[next(iter(_ours.latest))]


def close(connection: Connection, error: BaseException | None) -> None:
    if not connection.forked and not connection.session.over:
        connection.close(failure_of(error))
        _explain(connection, error)
    _ours.open.pop(connection, None)


def _explain(connection: Connection, error: BaseException | None) -> None:
    """A peer's death reaches most survivors as a broken collective, which names nobody."""
    session = connection.session
    if session.ended is None or session.sealed is None or failure_of(error) is None:
        return
    cause = session.ended.cause
    own = cause.HasField("rank") and cause.rank == session.sealed.rank
    if not own and not isinstance(error, RendezvousError):
        log.error("rdzv: the first failure was not in this process: %s", cause.summary)


def failure_of(error: BaseException | None) -> pb.Failure | None:
    if isinstance(error, SystemExit):
        if error.code is None or error.code == 0:
            return None
        # mp.spawn turns a worker's exception into exit(1).
        error = _own(error.__context__) or error
    error = _own(error)
    if error is None or isinstance(error, GeneratorExit):
        return None
    try:
        summary = f"{type(error).__name__}: {error}".strip(": ").split("\n")[0]
    except Exception:
        summary = type(error).__name__
    text = "".join(traceback.format_exception(error))
    return pb.Failure(
        summary=_utf8(summary[:500]), traceback=_utf8(text[-limits.TRACEBACK_CHARS :])
    )


def _own(error: BaseException | None) -> BaseException | None:
    return None if any(error is other for other in _ours.not_ours) else error


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _close_all(error: BaseException | None) -> None:
    connections = [each for each in list(_ours.open) if not each.session.over]
    for connection in connections:  # All at once, so that their waits overlap.
        connection.do(lambda c=connection: c.session.leave(failure_of(error)))  # type: ignore[misc]
    for connection in connections:
        connection.close()
        _explain(connection, error)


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

    if _ours.open:
        threading.excepthook = excepthook
    # `last_value` covers an excepthook that was set after ours and does not chain.
    _close_all(None if _interactive() else getattr(sys, "last_value", None))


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
    for connection in _ours.open:
        connection.forked = True
        connection.session.borrowed.give_back(0)
    parent, _ours = _ours, _Memberships()
    _inherited.append(parent)
    in_use = [each for each in parent.open if not each.session.over]
    _ours.forked_from = parent.forked_from
    if in_use or (parent.hooked and _forks.support_is_off()):
        _ours.forked_from = os.getppid()
    _ours.not_ours.append(sys.exc_info()[1])
    if in_use and _forks.remedy():
        _forks.let_go_of({each.target.address for each in in_use if each.target})


# Freeing the parent's gRPC objects in a child would touch locks that its lost threads hold.
_inherited: list[_Memberships] = []
os.register_at_fork(after_in_child=_in_forked_child)
# On import, so that it runs after the exit handlers of the program, which may use the store.
atexit.register(_at_exit)
