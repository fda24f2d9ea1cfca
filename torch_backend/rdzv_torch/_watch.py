"""The thread that watches one membership's collectives, and carries out `on_failure`.

Heartbeats carry its latest sample, so that nothing that torch does can hold one up.
"""

import atexit
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator

import rdzv
from rdzv import _failure
from rdzv._failure import OnFailure, Verdict
from rdzv_proto.text import duration, printable
from rdzv_proto.v1.types_pb2 import GroupProgress, Inspection, PendingOperation, Progress
from rdzv_torch._collectives import Collectives
from rdzv_torch._errors import for_torch

log = logging.getLogger("rdzv")

_SAMPLE_EVERY = 1.0
_SAMPLE_EVERY_ONCE_FAILED = 0.2
_GATE_WAIT = 1.0
_EXIT_WAIT = 5.0

Seat = tuple[str, str, int]  # The server, the job and the rank.


class _Gate:
    """Admits one of our threads to torch at a time, and none once the interpreter exits.

    A daemon thread that returns from a pybind call during the exit aborts the process.
    """

    def __init__(self) -> None:
        self._closed = False
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def passage(self) -> Iterator[bool]:
        held = self._lock.acquire(timeout=_GATE_WAIT)
        try:
            yield held and not self._closed
        finally:
            if held:
                self._lock.release()

    def close(self) -> None:
        self._closed = True
        if self._lock.acquire(timeout=_EXIT_WAIT):
            self._lock.release()


_gate = _Gate()
_watches: dict[Seat, "Watch"] = {}
atexit.register(_gate.close)
os.register_at_fork(after_in_child=_gate.reset)
os.register_at_fork(after_in_child=_watches.clear)


def vacate(seat: Seat) -> None:
    """Before joining again: the next seal fences the old membership, and that is no failure."""
    if watch := _watches.get(seat):
        watch.stop()


class Watch:
    def __init__(
        self, seat: Seat, group: rdzv.Group, owns: Callable[[object], bool], on_failure: OnFailure
    ) -> None:
        self.collectives = Collectives(owns, group.world_size)
        self._seat, self._on_failure = seat, on_failure
        self._connection = connection = group._connection
        self._own_progress, self._own_inspection = connection.progress, connection.inspection
        self._groups: list[GroupProgress] = []
        self._moved = time.monotonic()
        self._announced = self._stopped = False
        self._standing: tuple[float, float] | None = None  # Since when, by both clocks.
        self._stood_before = False
        self._next_look = 0.0
        self._news = threading.Event()
        connection.progress, connection.inspection = self._progress, self._inspection
        connection.listeners.append(self._on_news)
        _watches[seat] = self
        threading.Thread(target=self._run, name="rdzv-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        if _watches.get(self._seat) is self:
            del _watches[self._seat]
        if not self._connection.forked:
            self._news.set()

    # On the connection's threads.

    def _on_news(self) -> None:
        session = self._connection.session
        if session.ended is not None or session.over:
            self._news.set()

    def _progress(self) -> Progress:
        progress = self._own_progress() or Progress()
        progress.groups.extend(self._groups)
        return progress

    def _inspection(self) -> Inspection:
        inspection = self._own_inspection()
        with _quietly(), _gate.passage() as admitted:
            if admitted:
                self._sample()
                inspection.pending.extend(self.collectives.pending())
        return inspection

    # On our own.

    def _sample(self) -> None:
        self._groups, moved = self.collectives.sample()
        if moved:
            self._moved = time.monotonic()

    def _run(self) -> None:
        session = self._connection.session
        assert session.welcome is not None
        self._on_news()
        while True:
            interval = _SAMPLE_EVERY if self._standing is None else _SAMPLE_EVERY_ONCE_FAILED
            self._news.wait(min(interval, session.welcome.heartbeat_interval / 4))
            self._news.clear()
            over, verdict = session.over, _failure.verdict(session)
            if self._stopped or session.leaving:
                break
            if verdict is not None and not self._announced:
                self._announced = True
                _failure.announce(self._connection, for_torch(verdict.error), self._on_failure)
            if over and (verdict is None or self._on_failure != "abort"):
                break
            with _quietly(), _gate.passage() as admitted:
                if admitted and not self._stopped:
                    self._sample()
                    if verdict is not None and self._on_failure == "abort":
                        self._judge(verdict)
        self.stop()

    def _judge(self, verdict: Verdict) -> None:
        now = time.monotonic()
        if verdict.patience is None:
            self._stood_before |= self._standing is not None and self._connection.session.attached
            self._standing = None
            return
        self._standing = since, since_unix = self._standing or (now, time.time())
        if now < max(max(since, self._moved) + verdict.patience, self._next_look):
            return
        self._next_look = now + verdict.patience  # Looking is not cheap.
        stuck = [one for one in self.collectives.pending() if one.age >= verdict.patience]
        if not stuck:
            return
        # Once the first absentee has been back, the server does not say who is away now.
        absentee = None if self._stood_before else verdict.cause.rank
        if verdict.presumed and self.collectives.completed_with(absentee, since_unix):
            self._next_look = now + 20 * verdict.patience
            log.warning(
                "rdzv: %s. It is left alone, because collectives with the rank that the server "
                "declared dead have completed since: that rank was only cut off from the server.",
                _blocked(stuck[0]),
            )
            return
        self._sample()
        if self._moved > now:
            return
        log.error("rdzv: %s. Breaking it, because %s", _blocked(stuck[0]), verdict.cause.summary)
        self._on_failure = "ignore"
        if not self.collectives.abort():
            log.error("rdzv: found nothing to break. It will wait for torch's own timeout.")


def _blocked(operation: PendingOperation) -> str:
    number = f" {operation.sequence}" if operation.sequence else ""
    return (
        f"this rank has been in {printable(operation.name)}{number} for {duration(operation.age)}"
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """All that we read is private to torch, and changes with its version and under our hands."""
    try:
        yield
    except Exception:
        log.debug("rdzv: an error in watching collectives", exc_info=True)
