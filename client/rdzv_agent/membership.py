"""One join of the node: from the first local connection to the close of the last.

It is also what judges whether the local trainer must be restarted:

- Yes if its generation has failed or was fenced.
- Yes if another node has been waiting in the next gathering for the rejoin grace. Not sooner: a
  closed connection does not say whether its process crashed, or merely went on to a second phase.
- No for a death that is declared just after an outage, until some node waits: a node that finished
  during the outage could not say so.
- No for whatever only concerns the server: an outage, lost state, a revoked token.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from rdzv._aio import AioConnection
from rdzv._channel import Server
from rdzv._connection import WARN_EVERY, WARN_UNREACHED
from rdzv._errors import RendezvousError
from rdzv._session import JOIN
from rdzv_proto.text import duration, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Error

log = logging.getLogger("rdzv")

DUMP_KEY = b"/exception_dump"  # NCCL's monitor thread checks it once a second a rank.
_TICK = 0.25
_BLOCKED = 1.0  # A wait that is younger may only be on its way.
# Writes have no reply to slow their caller down. So many may be on their way, and then we stop
# reading. The count is well below the server's limit on pending requests.
_WRITES, _WRITE_BYTES = 256, 4 * 2**20


@dataclass(frozen=True)
class Settings:
    server: Server
    join: pb.Join
    timeout: float
    rejoin_grace: float


class Local(Protocol):
    """A connection from the node's trainer."""

    waiting: int | None  # The request in which it is blocked.
    waiting_since: float

    def caught_up(self) -> bool: ...
    def refuse(self, error: Error) -> None: ...


class Membership:
    def __init__(self, settings: Settings, after: Collection["asyncio.Task[None]"]) -> None:
        """The join starts once the tasks of earlier memberships, `after`, have ended."""
        self.settings = settings
        join = pb.Join(watch=[DUMP_KEY])
        join.MergeFrom(settings.join)
        self.connection = AioConnection(settings.server, join, after)
        self.session = self.connection.session
        self.session.busy = True
        self.served: set[Local] = set()
        self.refused: set[Local] = set()  # Hung up on, but their processes are still there.
        self.settled = asyncio.Event()  # Sealed, or the join has failed.
        self.room = asyncio.Event()  # For another write.
        self.room.set()
        self.writes = 0
        self._write_bytes = self._dump_writes = 0
        self._sealed: pb.Sealed | None = None
        self._back_at = -math.inf  # When the stream last came back.
        self._regather_at = math.inf
        self._ended_at = math.inf
        self._started = self._warned = time.monotonic()
        self._said: dict[str, float] = {}
        self._verdict = ""
        self._failure: pb.Failure | None = None
        self._deserted = asyncio.Event()
        self.connection.listeners.append(self._on_news)
        self._ticks = asyncio.create_task(self._tick())
        self._joining = asyncio.create_task(self._join())
        self.task = asyncio.create_task(self._leave())

    @property
    def open(self) -> bool:
        """Whether a further local connection belongs to this membership."""
        return bool(self.served) and not (self.session.over and self.session.sealed is None)

    @property
    def where(self) -> str:
        job, sealed = printable(self.settings.join.job), self.session.sealed
        return f"{job}, generation {sealed.generation}" if sealed else f"the gathering of {job}"

    def remove(self, local: Local) -> None:
        self.refused.discard(local)
        self.served.discard(local)
        if not self.served:
            self.leave()

    def leave(self, failure: pb.Failure | None = None) -> None:
        if not self._deserted.is_set():
            self._failure = failure
            self._deserted.set()

    async def _join(self) -> None:
        join = self.settings.join
        log.info("Joining %s as node %d of %d.", printable(join.job), join.rank, join.world_size)
        try:
            await self.connection.join(self.settings.timeout)
            log.info("Sealed into %s.", self.where)
        except RendezvousError as error:
            text = f"{type(error).__name__}: {error}"
            log.error("Could not join %s. %s", printable(join.job), text)
            self.session.end(Error(code=Error.JOIN, message="The node could not join."))
            self.connection.drop()
        self.settled.set()

    async def _leave(self) -> None:
        await self._deserted.wait()
        self._joining.cancel()
        over = self.session.over
        if self.session.sealed is not None:
            # However long the server is away: the trainer takes its writes for done.
            await self.connection.close(self._failure, within=math.inf)
        elif self.session.attached:
            await self.connection.close()
        else:
            self.connection.drop()
        self._ticks.cancel()
        if not over:
            log.info("Left %s.", self.where)

    # Writes.

    def write(self, local: Local, request: pb.Request, keys: list[bytes], size: int) -> None:
        dump = DUMP_KEY in keys
        call = self.connection.submit(request, lambda: None)

        def count(sign: int) -> None:
            self.writes += sign
            self._write_bytes += sign * size
            self._dump_writes += sign * dump
            if self.writes < _WRITES and self._write_bytes < _WRITE_BYTES:
                self.room.set()
            else:
                self.room.clear()

        def done() -> None:
            call.done = lambda: None  # Or a cycle keeps the value until the next collection.
            count(-1)
            assert call.reply is not None
            if call.reply.HasField("error"):
                local.refuse(call.reply.error)

        count(+1)
        call.done = done
        if call.reply is not None:
            done()

    @property
    def dump_requested(self) -> bool:
        return self._dump_writes > 0 or self.session.watched.get(DUMP_KEY, False)

    def borrowed(self, key: bytes) -> bytes | None:
        """Not while a write is on its way, which a later read must not overtake."""
        return None if self.writes else self.session.borrowed.get(key, time.monotonic())

    # What the server is told, and what it says.

    def set_busy(self, busy: bool) -> None:
        if busy != self.session.busy:
            self.connection.do(lambda: setattr(self.session, "busy", busy))

    def _on_news(self) -> None:
        session, now = self.session, time.monotonic()
        if session.sealed is not self._sealed:  # Each stream brings a new one.
            self._back_at = now if self._sealed is not None else -math.inf
            self._sealed = session.sealed
        if not session.regather.waiting:
            self._regather_at = math.inf
        elif self._regather_at == math.inf:
            self._regather_at = now
            log.warning("Another node is back: %s", session.regather.message)
        if session.ended is not None and self._ended_at == math.inf:
            self._ended_at = now
            log.error("%s, has failed: %s", self.where, session.ended.cause.summary)
        if session.error is not None and session.sealed is not None and not session.left:
            log.error("No longer a member of %s: %s", self.where, session.error.message)

    def verdict(self) -> str:
        """Why the local trainer must be restarted, if it must."""
        session = self.session
        if not self.served and not self.refused:
            return ""
        if session.error is not None and session.error.cause.kind == Cause.SUPERSEDED:
            return "its generation was fenced"
        awaited = self._regather_at < math.inf
        if session.ended is not None and (awaited or self._surely_failed(session.ended.cause)):
            return "its generation has failed"
        # Out of contact we would not hear that they have given up.
        current = session.attached or session.left
        if current and time.monotonic() >= self._regather_at + self.settings.rejoin_grace:
            return "other nodes wait for it in the next generation"
        return ""

    def _surely_failed(self, cause: Cause) -> bool:
        assert self.session.welcome is not None
        if cause.kind in (Cause.CLOSED, Cause.SILENT):
            amnesty = self.session.welcome.lease_ttl + self.session.welcome.reconnect_grace
            return not 0 <= self._ended_at - self._back_at < 3 * amnesty
        return cause.kind != Cause.STATE_LOST

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            waiting = [local for local in self.served if local.waiting is not None]
            self.set_busy(len(waiting) < len(self.served))
            verdict, before = self.verdict(), self._verdict
            self._verdict = verdict
            if verdict and verdict != before:
                log.error("The trainer must be restarted, and the probe fails: %s.", verdict)
            for local in waiting if verdict else ():
                if time.monotonic() > local.waiting_since + _BLOCKED:
                    text = f"It was waiting in the store, but {verdict}."
                    local.refuse(Error(code=Error.PEER_FAILED, message=text))
            self._warn(waiting)

    def _warn(self, waiting: list[Local]) -> None:
        session, now = self.session, time.monotonic()
        oldest = min(waiting, key=lambda local: local.waiting_since, default=None)
        early = self._warned == self._started and session.welcome is None
        if session.over or (session.attached and session.sealed is not None and oldest is None):
            self._warned = now
        elif now >= self._warned + (WARN_UNREACHED if early else WARN_EVERY):
            self._warned = now
            if not session.attached:
                server, trouble = self.settings.server, self.connection.trouble
                log.warning("Waiting for the rdzv server at %s: %s.", server, trouble)
            elif session.sealed is None:
                self.explain(JOIN)
            elif oldest is not None and oldest.waiting and now >= oldest.waiting_since + WARN_EVERY:
                self.explain(oldest.waiting)

    def explain(self, request: int) -> None:
        self.connection.do(lambda: self.session.explain(request))

    def at_times(self, topic: str, say: Callable[[], None]) -> None:
        """At most once a second: local ranks fail together, and some poll with time-outs."""
        if time.monotonic() >= self._said.get(topic, -math.inf) + 1:
            self._said[topic] = time.monotonic()
            say()

    def unanswered(self, waited: float) -> str:
        if self.session.attached:
            return f"{self.where} was not sealed within {duration(waited)}."
        return self.connection.unavailable(waited)
