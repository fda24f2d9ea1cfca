"""This process's memberships, across exceptions, exits, forks and further joins."""

import atexit
import logging
import multiprocessing.util
import os
import sys
import threading
import traceback
from types import TracebackType

from rdzv._connection import Connection
from rdzv._errors import RendezvousError
from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb

log = logging.getLogger("rdzv")

_REMEMBERED = 4096  # Memberships that have ended, in case their leave never arrived.
_Seat = tuple[str, str, int]  # The server, the job, and the rank (-1 if elastic).


class _Memberships:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open: dict[Connection, None] = {}  # This also keeps a dropped Group a member.
        self.latest: dict[_Seat, bytes] = {}
        self.hooked = False


_ours = _Memberships()


def _seat(connection: Connection) -> _Seat:
    join = connection.session.join
    return str(connection.server), join.job, -1 if join.HasField("elastic") else join.rank


def enter(connection: Connection) -> None:
    """Before the join. An earlier membership in the same seat is left with it."""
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
        if not error.code:
            return None
        error = error.__context__ or error  # mp.spawn turns a worker's exception into exit(1).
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
    # `last_value` covers an excepthook that was set after ours and does not chain.
    uncaught = None if _interactive() else getattr(sys, "last_value", None)
    _close_all(sys.exc_info()[1] or uncaught)


def _hook() -> None:
    atexit.register(_at_exit)
    # A multiprocessing child runs these, with its exception still in flight, and may skip atexit.
    multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)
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
    _inherited.append(_ours)
    _ours = _Memberships()


# Freeing the parent's gRPC objects in a child would touch locks that its lost threads hold.
_inherited: list[_Memberships] = []
os.register_at_fork(after_in_child=_in_forked_child)
