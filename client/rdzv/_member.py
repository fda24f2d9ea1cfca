"""One membership of a job: submit calls, leave, subscribe to news, and read the status.

Everything that joins a job does so through a Member. `BlockingMember` is for threads, and
`AsyncMember` for an asyncio loop. What a status calls for is decided in `_policy`.
"""

import asyncio
import contextlib
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, cast

from rdzv._errors import RendezvousError, from_wire
from rdzv._process import exits, stacks
from rdzv._process.exits import announce, exit_now, failure_of, uncaught_exception
from rdzv._protocol.deadlines import Deadlines
from rdzv._protocol.session import LEFT, Call, Session, ignore
from rdzv._protocol.status import Status
from rdzv._transport.aio import AioDriver
from rdzv._transport.channel import Server
from rdzv._transport.driver import Driver
from rdzv._transport.relayed import RelayedDriver
from rdzv._transport.roles import MemberRole
from rdzv._transport.threads import ThreadDriver
from rdzv_proto import limits
from rdzv_proto.text import duration
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, Inspection, Progress

__all__ = ["Call", "Status", "announce", "exit_now", "failure_of", "uncaught_exception"]

log = logging.getLogger("rdzv")

_SLICE = 0.25  # A signal that lands on another thread reaches a waiting one this late.
_LEAVE_WITHIN = 2.0
_FORKED = (
    "This store was made by process {}, and a forked child cannot speak for its parent. "
    "Use it in the parent, or join from the child under a rank of its own."
)


class Member:
    """No method here waits for the server."""

    def __init__(
        self,
        server: Server,
        request: pb.Join,
        driver: Callable[[MemberRole, Callable[[], None]], Driver],
    ) -> None:
        self.server, self.request = server, request
        self.forked = False  # Set in the child, where no thread of ours runs and no lock is safe.
        self._session = session = Session(request)
        session.refusal_hint = server.refusal_hint
        self.id, self.cache, self.joining = session.member_id, session.cache, session.joining
        self.stop_poll = session.stop_poll
        self._deadlines = Deadlines(session, str(server))
        self._role = MemberRole(server, session, stalls=driver is not AioDriver)
        self._driver = driver(self._role, self._on_news)
        self._subscribers: list[Callable[[], None]] = []

    @property
    def status(self) -> Status:
        return self._session.status

    def settled_status(self) -> Status:
        """After a call has returned: with all that came in the same message as its reply."""
        with self._driver.lock:
            return self.status

    @property
    def writes(self) -> int:
        """The number of writes that have no reply yet."""
        return self._session.writes

    def subscribe(self, callback: Callable[[], None]) -> None:
        """It is called after changes of the status. It must be quick, and make no blocking call."""
        self._subscribers.append(callback)

    def submit(
        self, request: pb.Request, done: Callable[[], None] = ignore, timeout: float = math.inf
    ) -> Call:
        """`done` is called once the call has its reply, maybe at once. It must be quick."""
        with self._driver.lock:
            call = self._session.submit(request, done, time.monotonic(), timeout)
        self._driver.wake()
        return call

    def peek(self, key: bytes, done: Callable[[pb.Reply], None]) -> Call:
        """A `get` that does not wait for the key. `done` must be quick."""
        with self._driver.lock:  # So that no reply comes before `done` is set.
            call = self._session.submit(
                pb.Request(get=pb.Keys(keys=[key])), ignore, time.monotonic()
            )
            call.done = lambda: done(cast(pb.Reply, call.reply))
            self._session.cancel(call)
            if call.reply is not None:
                call.done()
        self._driver.wake()
        return call

    def cancel(self, call: Call) -> None:
        """The call still gets a reply: its result, or TIMEOUT."""
        self._do(self._session.cancel, call)

    def abandon(self, call: Call) -> None:
        """Nobody waits for the call any more. It may still take effect."""
        self._do(self._session.abandon, call)

    def explain(self, call: Call) -> None:
        """Has the server's account of what the call waits for logged."""
        self._do(self._session.explain, call)

    def unavailable(self, waited: float, outcome: str) -> str:
        return self._deadlines.unavailable(waited, outcome)

    def set_busy(self, busy: bool) -> None:
        """For a member that stands for several processes: whether any is not blocked in a call."""
        if busy != self._session.busy:
            self._do(setattr, self._session, "busy", busy)

    def confirm(self) -> None:
        """Call it on acting on a presumed death, which can then be withdrawn no more."""
        self._do(self._session.confirm)

    def vouch(self, alive: Callable[[Iterable[int], float], list[int]]) -> None:
        """Answers the server, if it has asked. `alive` gets absent ranks, and a monotonic time.

        It returns those that were needed by a collective that began later and has completed.
        """
        if (asked := self._session.vouch) is not None:
            question, arrived = asked
            ranks = alive(question.ranks, arrived - question.within)
            self._do(self._session.answer_vouch, question, ranks)

    @property
    def asked_to_vouch(self) -> bool:
        return self._session.vouch is not None

    def note_early_poll(self) -> None:
        self._do(lambda: self.stop_poll.update(self.status.stop))

    def report_exit(self, worker: pb.WorkerExit) -> None:
        """For a launcher."""
        self._do(self._session.report_exit, worker)

    def leave(self, failure: pb.Failure | None = None, succeeded: bool = False) -> None:
        """After all that has been submitted. The status is `over` once the server has stored it."""
        self._do(self._session.leave, failure, succeeded)

    def drop(self, error: Error = LEFT) -> None:
        """Ends the stream without a leave, as a killed process would. Calls get this error."""
        if not self.forked:
            self._do(self._session.end, error)
            self._driver.stop()

    def inspect(self) -> Inspection:
        """The answer to `rdzv why`."""
        return Inspection()

    def _do(self, action: Callable[..., Any], *arguments: object) -> Any:
        if self.forked:
            return None
        with self._driver.lock:
            before, result = self.status, action(*arguments)
            if self._session.has_more:
                self._driver.wake()
        if self.status is not before or self._session.notices:
            self._on_news()
        return result

    def _on_news(self) -> None:
        with self._driver.lock:
            asked, self._session.inspect = self._session.inspect, False
            notices, self._session.notices = self._session.notices, []
        if asked:
            with _shielded("inspecting this process"):
                self._do(self._session.answer_inspection, self.inspect())
        for notice in notices:
            log.warning("rdzv: %s", notice)
        for callback in list(self._subscribers):
            with _shielded("a subscriber"):
                callback()


def _result(call: Call) -> pb.Reply:
    assert call.reply is not None
    if call.reply.HasField("error"):
        raise from_wire(call.reply.error, duration(call.timeout))
    return call.reply


class BlockingMember(Member):
    """A process's own membership. Any number of threads may use it at once."""

    def __init__(self, server: Server, request: pb.Join) -> None:
        super().__init__(server, request, RelayedDriver if server.relay else ThreadDriver)
        self.pid = os.getpid()
        # A process that joins again in the same place leaves its earlier membership.
        self.place = str(server), request.job, -1 if self.status.elastic else request.rank
        # What heartbeats and inspections say of this process.
        self.step: int | None = None
        self.phase = ""
        self.collectives = Progress()  # Without the step and the phase.
        self.inspect_collectives: Callable[[], Inspection] = Inspection
        self._session.progress = self.progress
        self._changed = threading.Condition()
        self.subscribe(self._notify)

    def join(self, timeout: float) -> pb.Sealed:
        """Returns once sealed. On any error, Ctrl-C included, the gathering is left."""
        exits.joining(self)
        done = threading.Lock()
        done.acquire()
        call = self.joining
        call.done, call.since, call.timeout = done.release, time.monotonic(), timeout
        try:
            self._driver.step()
            self._wait(call, done)
            self._driver.step()  # Its presence is on its way before the caller can take the GIL.
        except BaseException:
            self.close(wait=self.status.connected)
            raise
        exits.sealed(self)
        assert self.status.sealed is not None
        return self.status.sealed

    def amend(self, launch: pb.Launch) -> None:
        """Before the seal: joins again, with what it now knows of its launch."""
        with self._driver.lock:
            if self.joining.reply is None:
                self.request.launch.CopyFrom(launch)
                self._driver.hang_up()

    def call(self, request: pb.Request, timeout: float) -> pb.Reply:
        """Raises the reply's error, if it has one."""
        if self.forked:
            raise RendezvousError(_FORKED.format(self.pid))
        done = threading.Lock()
        done.acquire()
        return self._wait(self.submit(request, done.release, timeout), done)

    def _wait(self, call: Call, done: "threading.Lock") -> pb.Reply:
        try:
            pause = call.timeout
            while not done.acquire(timeout=min(pause, _SLICE)):
                now = time.monotonic()
                pause = max(0.0, self._do(self._deadlines.check, call, now) - now)
        except BaseException:
            self.abandon(call)
            raise
        return _result(call)

    def until(self, condition: Callable[[Status], object], timeout: float | None = None) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(lambda: condition(self.status), timeout))

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def close(self, failure: pb.Failure | None = None, wait: bool = True) -> None:
        """Leaves, and waits a bounded time for the server to store that."""
        try:
            self.leave(failure)
            if wait and not self.forked:
                self.until(lambda status: status.over, _LEAVE_WITHIN)
        finally:
            self.drop()

    def done(self) -> None:
        """This process needs its peers no more. It may exit at once, so the server must know."""
        if not self.forked:
            stored = threading.Event()
            # In a `finally` block. Its peers fail first, and a launcher may then end this process.
            going = self._session.going(failure_of(sys.exc_info()[1]))
            self.submit(pb.Request(done=going), stored.set)
            stored.wait(_LEAVE_WITHIN if self.status.connected else 0)

    def close_after(self, error: BaseException | None) -> None:
        """Reports the exception, if it is a failure, and logs the first cause if that differs."""
        exits.close([self], error)

    def progress(self) -> Progress:
        phase = self.phase.encode(errors="replace")[: limits.NAME_BYTES].decode(errors="ignore")
        progress = Progress(step=self.step, phase=phase)
        progress.MergeFrom(self.collectives)
        return progress

    def note_move(self) -> None:
        """The progress may have changed just now."""
        self._session.moved_at = time.monotonic()

    def note_waiting(self, share: float | None) -> None:
        self._session.waiting = share

    def inspect(self) -> Inspection:
        inspection = stacks.inspect()
        inspection.MergeFrom(self.inspect_collectives())
        inspection.progress.CopyFrom(self.progress())
        return inspection

    def addresses(self) -> list[tuple[str, int]]:
        return [target.address for target in self._driver.reconnect.targets]


class AsyncMember(Member):
    """Make it, and use it, on one running loop. It connects as soon as `after` have ended."""

    def __init__(
        self, server: Server, request: pb.Join, after: Collection["asyncio.Task[None]"] = ()
    ) -> None:
        super().__init__(server, request, AioDriver)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        self._changed = asyncio.Event()
        self.subscribe(self._on_change)
        earlier = asyncio.gather(*after, return_exceptions=True)
        earlier.add_done_callback(lambda _: self._driver.step())

    async def join(self, timeout: float = math.inf) -> pb.Sealed:
        """Returns once sealed. After an error, `close` is still to be called."""
        self.joining.since, self.joining.timeout = time.monotonic(), timeout
        self.joining.done = self._changed.set
        self._check_at(self._deadlines.check(self.joining, self.joining.since))
        await self.until(lambda _: self.joining.reply is not None)
        _result(self.joining)
        assert self.status.sealed is not None
        return self.status.sealed

    def submit(
        self, request: pb.Request, done: Callable[[], None] = ignore, timeout: float = math.inf
    ) -> Call:
        call = super().submit(request, done, timeout)
        self._check_at(self._deadlines.check(call, call.since))
        return call

    async def call(self, request: pb.Request, timeout: float = math.inf) -> pb.Reply:
        """Raises the reply's error, if it has one."""
        done = asyncio.Event()
        call = self.submit(request, done.set, timeout)
        try:
            await done.wait()
        finally:
            if call.reply is None:
                self.abandon(call)
        return _result(call)

    async def until(self, condition: Callable[[Status], object]) -> None:
        while not condition(self.status):
            self._changed.clear()
            await self._changed.wait()

    async def close(self, failure: pb.Failure | None = None, within: float = _LEAVE_WITHIN) -> None:
        """Leaves, and waits that long for the server to store it."""
        self.leave(failure)
        limit = self._loop.call_later(min(within, 2**31), self.drop)
        try:
            await self.until(lambda status: status.over)
        finally:
            limit.cancel()
            self.drop()
        if isinstance(self._driver, AioDriver) and self._driver.reader is not None:
            await asyncio.wait([self._driver.reader])

    def _on_change(self) -> None:
        self._changed.set()
        if self.status.spare or self.status.over:
            self._check_at(time.monotonic())

    def _on_timer(self) -> None:
        self._due = math.inf
        self._check_at(self._do(self._deadlines.check_all, time.monotonic()))

    def _check_at(self, due: float) -> None:
        if due < self._due:
            if self._timer is not None:
                self._timer.cancel()
            self._due = due
            self._timer = self._loop.call_later(due - time.monotonic(), self._on_timer)


@contextlib.contextmanager
def _shielded(doing: str) -> Iterator[None]:
    """A fault in a callback must not cost a healthy job its connection."""
    try:
        yield
    except Exception:
        log.debug("rdzv: an error in %s", doing, exc_info=True)
