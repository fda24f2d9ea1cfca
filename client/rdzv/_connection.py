"""Drives a Session over gRPC with threads, and lets any thread make blocking calls on it.

One thread connects and reads. gRPC's own thread draws what to send from `_messages`, which also
sends the heartbeats: they need the interpreter, as the answer to a roll call must.
"""

import contextlib
import itertools
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import tenacity

from rdzv import _channel
from rdzv._channel import Server, Target
from rdzv._errors import RendezvousError, UnavailableError, from_wire
from rdzv._inspect import inspect
from rdzv._session import JOIN, Call, Session
from rdzv_proto.text import duration, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, Inspection, Progress

log = logging.getLogger("rdzv")

WARN_EVERY = 30.0
WARN_UNREACHED = 5.0  # Sooner for a join that no server has answered: the endpoint may be wrong.
_SLICE = 0.25  # A signal that lands on another thread reaches a waiting one this late.
_VERDICT_WITHIN = 5.0  # After a deadline, for a server in contact to say how the call ended.
_LEAVE_WITHIN = 2.0
_FORKED = (
    "This store was made by process {}, and a forked child cannot speak for its parent. "
    "Use it in the parent, or join from the child under a rank of its own."
)


class Connection:
    def __init__(self, server: Server, join: pb.Join) -> None:
        self.server = server
        self.session = Session(join)
        self.target: Target | None = None  # Where the latest stream went.
        self.pid = os.getpid()
        self.forked = False  # Set in the child, where no thread of ours runs and no lock is safe.
        # Hooks. They run on the connection's threads, so they must be quick and make no store call.
        self.progress: Callable[[], Progress | None] = lambda: None
        self.inspection: Callable[[], Inspection] = inspect
        self.listeners: list[Callable[[], None]] = []  # Told of all news but replies.
        self._rotation = _channel.Rotation(server, join)
        self._lock = threading.RLock()
        self._changed = threading.Event()
        self._over = threading.Event()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stream: Any = None
        self._trouble = "it does not answer"
        self._thread = threading.Thread(target=self._run, name="rdzv-connection", daemon=True)

    # The callers' side.

    def join(self, timeout: float) -> pb.Sealed:
        """Returns once sealed. On any error, Ctrl-C included, the gathering is left."""
        session = self.session
        self._thread.start()

        def settled(seconds: float) -> bool:
            self._changed.wait(seconds)
            self._changed.clear()
            return session.sealed is not None or session.over

        try:
            if not self._await(settled, JOIN, timeout):
                self.do(session.cancel_join)
                self._await_verdict(settled)
            if session.sealed is not None:
                return session.sealed
            if session.error is not None:
                raise from_wire(session.error, duration(timeout))
            raise self._unavailable(timeout, f"Could not join {printable(session.join.job)}")
        except BaseException:
            self.close(wait=session.attached)
            raise

    def call(self, request: pb.Request, timeout: float) -> pb.Reply:
        """Raises the reply's error, if it has one."""
        if self.forked:
            raise RendezvousError(_FORKED.format(self.pid))
        done = threading.Lock()
        done.acquire()
        with self._lock:
            call = self.session.submit(request, done.release)
        try:
            self._wake.put(None)
            if not done.acquire(timeout=min(timeout, _SLICE)):
                self._await_reply(call, done, timeout)
        except BaseException:
            self.do(lambda: self.session.abandon(call))
            raise
        assert call.reply is not None
        if call.reply.HasField("error"):
            raise from_wire(call.reply.error, duration(timeout))
        return call.reply

    def _await_reply(self, call: Call, done: "threading.Lock", timeout: float) -> None:
        def answered(seconds: float) -> bool:
            return done.acquire(timeout=seconds)

        if not self._await(answered, call.request.id, timeout - _SLICE):
            self.do(lambda: self.session.cancel(call))
            if not self._await_verdict(answered):
                raise self._unavailable(timeout, "The outcome of this call is unknown")

    def _await(self, ready: Callable[[float], bool], request: int, timeout: float) -> bool:
        started = warned = time.monotonic()
        while (left := started + timeout - time.monotonic()) > 0:
            if ready(min(left, _SLICE)):
                return True
            if request == JOIN and self.session.spare:  # A spare outwaits the join's time-out.
                started = warned = time.monotonic()
            early = request == JOIN and warned == started and self.session.welcome is None
            if time.monotonic() - warned >= (WARN_UNREACHED if early else WARN_EVERY):
                warned = time.monotonic()
                self._warn(request, warned - started)
        return False

    def _await_verdict(self, ready: Callable[[float], bool]) -> bool:
        deadline = time.monotonic() + _VERDICT_WITHIN
        while not ready(_SLICE):
            if not self.session.attached or self.session.stuck or time.monotonic() > deadline:
                return False
        return True

    def _warn(self, request: int, waited: float) -> None:
        if self.session.attached:
            self.do(lambda: self.session.explain(request))
        else:
            after = duration(waited)
            log.warning(
                "rdzv: waiting for the server at %s, for %s: %s.", self.server, after, self._trouble
            )

    def _unavailable(self, waited: float, outcome: str) -> UnavailableError:
        if self.session.stuck:
            return UnavailableError(
                f"{self.session.stuck} Gave up after {duration(waited)}. {outcome}."
            )
        why = "it does not answer" if self.session.attached else self._trouble
        return UnavailableError(
            f"No answer from the rdzv server at {self.server} in {duration(waited)}: {why}. "
            f"{outcome}. Check that rdzv-server runs there, and listens on an address that this "
            "host can reach."
        )

    def post(self, request: pb.Request) -> None:
        """Makes a call whose reply nobody waits for."""
        self.do(lambda: self.session.submit(request, lambda: None))

    def do(self, action: Callable[[], object]) -> None:
        """Runs an action on the session, and sends what comes of it."""
        if not self.forked:
            with self._lock:
                action()
            self._wake.put(None)

    def close(self, failure: pb.Failure | None = None, wait: bool = True) -> None:
        """Leaves, and waits a bounded time for the server to acknowledge that."""
        if self.forked:
            return
        own_thread = threading.current_thread() is self._thread
        try:
            self.do(lambda: self.session.leave(failure))
            if wait and not own_thread:
                self._over.wait(_LEAVE_WITHIN)
        finally:
            self.do(self.session.end)
            self._over.set()
            if (stream := self._stream) is not None:
                stream.cancel()
        if not own_thread and self._thread.is_alive():
            self._thread.join(_LEAVE_WITHIN / 2)  # A thread inside gRPC at exit can hang or abort.

    # The connection's side.

    def _run(self) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda served: not served and not self.session.over),
            wait=_channel.BACKOFF,
            sleep=self._pause,
        )
        try:
            while not self.session.over:
                retrying(self._try_all)
        except Exception as error:
            log.exception("rdzv: a bug ended the connection. Please report it.")
            self._end(Error(message=f"A bug ended the connection to the rdzv server: {error!r}"))
        self._over.set()

    def _pause(self, seconds: float) -> None:
        self._over.wait(seconds)

    def _end(self, error: Error) -> None:
        self.do(lambda: self.session.end(error))
        self._spread_news()

    def _try_all(self) -> bool:
        """Returns whether some server took us, so that the back-off can start over."""
        try:
            tries = self._rotation.round()
        except OSError as error:
            self._trouble = str(error)
            return False
        return any(self.session.over or self._attach(*each) for each in tries)

    def _attach(self, target: Target, options: _channel.Options) -> bool:
        self.target = target
        session, started = self.session, time.monotonic()
        with self.server.channel(target, options) as channel:
            with self._lock:
                session.opened()
                self._wake = queue.SimpleQueue()
                wake = self._wake
            try:
                attach: Any = channel.stream_stream(self._rotation.method)
                self._stream = attach(self._messages(wake), metadata=self.server.metadata(session))
                if not session.over:
                    self._read(target, self._stream, wake)
            except grpc.RpcError as error:
                self._broke(target, error.code(), error.details() or "")
            with self._lock:
                welcomed = session.attached
                session.closed()
                self._wake, self._stream = queue.SimpleQueue(), None
            wake.put(None)
        # A server that welcomes us and hangs up at once must not be hammered.
        return welcomed and time.monotonic() - started > _SLICE

    def _broke(self, target: Target, code: grpc.StatusCode, details: str) -> None:
        self._trouble = _channel.trouble(code, details)
        welcomed = self.session.welcome is not None or self.session.over
        if error := _channel.fatal(code, details, self.server, target, welcomed=welcomed):
            self._end(error)

    def _read(
        self, target: Target, stream: Iterator[bytes], wake: "queue.SimpleQueue[None]"
    ) -> None:
        session, first = self.session, next(stream, b"")
        if _channel.foreign(session, first) and _channel.hope_elsewhere(
            self.server, session, target
        ):
            self._trouble = _channel.FOREIGN
            return
        for data in itertools.chain([first], stream):
            with self._lock:
                news = _channel.receive(self.server, session, data)
            if news:
                if session.inspect:
                    self._answer_inspection()
                wake.put(None)
                self._spread_news()
            if session.over:
                return

    def _answer_inspection(self) -> None:
        with _shielded("inspecting this process"):
            inspection = self.inspection()
            inspection.progress.MergeFrom(self.progress() or Progress())
            self.do(lambda: self.session.answer_inspection(inspection))

    def _spread_news(self) -> None:
        with self._lock:
            notices, self.session.notices = self.session.notices, []
        for notice in notices:
            log.warning("rdzv: %s", notice)
        self._changed.set()
        for listener in list(self.listeners):
            with _shielded("a listener"):
                listener()

    def _messages(self, wake: "queue.SimpleQueue[None]") -> Iterator[bytes]:
        session, sample_at = self.session, 0.0
        while True:
            now = time.monotonic()
            # Calls put heartbeats off, so progress is also read for them to carry.
            if session.welcome is not None and now >= min(session.heartbeat_due, sample_at):
                sample_at = now + session.welcome.heartbeat_interval
                with _shielded("reading this process's progress"):
                    session.progress = self.progress()
            with self._lock:
                if wake is not self._wake:
                    return
                data = session.outgoing(now)
                more = data is not None and session.has_more
            if data is not None:
                yield data
            if not more:
                idle = math.inf if session.over else session.heartbeat_due - time.monotonic()
                with contextlib.suppress(queue.Empty):
                    wake.get(timeout=min(max(idle, 0.0), 3600.0))


@contextlib.contextmanager
def _shielded(doing: str) -> Iterator[None]:
    """A fault in a hook must not cost a healthy job its heartbeats."""
    try:
        yield
    except Exception:
        log.debug("rdzv: an error in %s", doing, exc_info=True)
