"""Drives a Session over gRPC on an asyncio loop, with two tasks and no thread of its own.

What is submitted in one turn of the loop, or while a message is being written, goes in one message.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Collection
from typing import Any

import grpc
import tenacity

from rdzv import _channel
from rdzv._channel import Server, Target
from rdzv._errors import JoinError, UnavailableError, from_wire
from rdzv._session import Call, Session
from rdzv_proto.text import duration
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, Inspection

log = logging.getLogger("rdzv")

_VERDICT_WITHIN = 5.0  # After a deadline, for a server in contact to say how the call ended.
_LEAVE_WITHIN = 2.0
_SERVED = 0.25  # A server that welcomes us and hangs up sooner than this must not be hammered.


class AioConnection:
    """Make it, and use it, on one running loop. It connects as soon as `after` have ended."""

    def __init__(
        self, server: Server, join: pb.Join, after: Collection["asyncio.Task[None]"] = ()
    ) -> None:
        self.server = server
        self.session = Session(join)
        self.trouble = "it does not answer"  # Why the last stream ended, or never began.
        self.listeners: list[Callable[[], None]] = []  # Told of all news but replies.
        self._rotation = _channel.Rotation(server, join)
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._settled: asyncio.Future[None] = self._loop.create_future()  # Sealed, or over.
        self._task = self._loop.create_task(self._run(set(after)))

    # The callers' side.

    async def join(self, timeout: float = math.inf) -> pb.Sealed:
        """Returns once sealed. After an error, `close` is still to be called."""
        await self._await(self._settled, timeout, self.session.cancel_join)
        if self.session.sealed is None:
            assert self.session.error is not None
            raise from_wire(self.session.error, duration(timeout))
        return self.session.sealed

    async def call(self, request: pb.Request, timeout: float = math.inf) -> pb.Reply:
        """Raises the reply's error, if it has one."""
        done: asyncio.Future[None] = self._loop.create_future()
        call = self.submit(request, lambda: done.set_result(None))
        try:
            await self._await(done, timeout, lambda: self.session.cancel(call))
        except BaseException:
            self.do(lambda: self.session.abandon(call))
            raise
        assert call.reply is not None
        if call.reply.HasField("error"):
            raise from_wire(call.reply.error, duration(timeout))
        return call.reply

    async def _await(
        self, done: "asyncio.Future[None]", timeout: float, cancel: Callable[[], None]
    ) -> None:
        await asyncio.wait([done], timeout=timeout if math.isfinite(timeout) else None)
        if not done.done():
            self.do(cancel)
            if self.session.attached and not self.session.stuck:
                await asyncio.wait([done], timeout=_VERDICT_WITHIN)
        if not done.done():
            raise UnavailableError(f"{self.unavailable(timeout)} The outcome is unknown.")

    def unavailable(self, waited: float) -> str:
        why = "it does not answer" if self.session.attached else self.trouble
        return self.session.stuck or (
            f"No answer from the rdzv server at {self.server} in {duration(waited)}: {why}. "
            "Check that rdzv-server runs there, and listens on an address that this host can reach."
        )

    def submit(self, request: pb.Request, done: Callable[[], None]) -> Call:
        """As `Session.submit`. `done` runs in the middle of a message, so it must be quick."""
        self._wake.set()
        return self.session.submit(request, done)

    def do(self, action: Callable[[], object]) -> None:
        """Runs an action on the session, and sends what comes of it."""
        action()
        self._wake.set()

    async def close(self, failure: pb.Failure | None = None, within: float = _LEAVE_WITHIN) -> None:
        """Leaves after all that was submitted, and waits a bounded time for the server's word."""
        try:
            self.do(lambda: self.session.leave(failure))
            await asyncio.wait([self._task], timeout=within if math.isfinite(within) else None)
        finally:
            self.drop()
        await asyncio.wait([self._task])

    def drop(self) -> None:
        """Ends the stream without a word, as a killed process would."""
        self.session.end()
        self._task.cancel()
        self._settle()

    # The connection's side.

    async def _run(self, after: "set[asyncio.Task[None]]") -> None:
        if after:
            await asyncio.wait(after)
            after.clear()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda served: not served and not self.session.over),
            wait=_channel.BACKOFF,
        )
        try:
            if len(self.server.endpoints) > 1:
                await asyncio.to_thread(_channel.check_one_state, self.server)
            while not self.session.over:
                await retrying(self._try_all)
        except JoinError as error:
            self._end(Error(code=Error.JOIN, message=str(error)))
        except Exception as error:
            log.exception("rdzv: a bug ended the connection. Please report it.")
            self._end(Error(message=f"A bug ended the connection to the rdzv server: {error!r}"))

    def _end(self, error: Error) -> None:
        self.session.end(error)
        self._spread_news()

    async def _try_all(self) -> bool:
        """Returns whether some server took us, so that the back-off can start over."""
        try:
            tries = await asyncio.to_thread(self._rotation.round)
        except OSError as error:
            self.trouble = str(error)
            return False
        for target, options in tries:
            if self.session.over or await self._attach(target, options):
                return True
        return False

    async def _attach(self, target: Target, options: _channel.Options) -> bool:
        session, started, failure = self.session, time.monotonic(), None
        async with self.server.aio_channel(target, options) as channel:
            session.opened()
            attach: Any = channel.stream_stream(self._rotation.method)
            stream = attach(metadata=self.server.metadata(session))
            writer = self._loop.create_task(self._write(stream))
            try:
                await self._read(target, stream)
            except grpc.aio.AioRpcError as error:
                failure = error.code(), error.details() or ""
            finally:
                writer.cancel()
                stream.cancel()
                welcomed = session.attached
                session.closed()
        if failure is not None:
            await self._broke(target, *failure)
        return welcomed and time.monotonic() - started > _SERVED

    async def _broke(self, target: Target, code: grpc.StatusCode, details: str) -> None:
        self.trouble = _channel.trouble(code, details)
        welcomed = self.session.welcome is not None or self.session.over
        if error := await asyncio.to_thread(
            _channel.fatal, code, details, self.server, target, welcomed=welcomed
        ):
            self._end(error)

    async def _read(self, target: Target, stream: Any) -> None:
        session, data = self.session, await stream.read()
        if (
            data is not grpc.aio.EOF
            and _channel.foreign(session, data)
            and await asyncio.to_thread(_channel.hope_elsewhere, self.server, session, target)
        ):
            self.trouble = _channel.FOREIGN
            return
        while data is not grpc.aio.EOF:
            if _channel.receive(self.server, session, data):
                if session.inspect:
                    session.answer_inspection(Inspection(progress=session.progress))
                self._wake.set()
                self._spread_news()
            if session.over:
                return
            data = await stream.read()

    async def _write(self, stream: Any) -> None:
        session = self.session
        # The reader hears why a stream has ended.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while not session.over:
                self._wake.clear()
                now = time.monotonic()
                if (data := session.outgoing(now)) is not None:
                    await stream.write(data)
                    continue
                idle = min(session.heartbeat_due - now, 3600.0)
                timer = self._loop.call_later(idle, self._wake.set)
                try:
                    await self._wake.wait()
                finally:
                    timer.cancel()

    def _settle(self) -> None:
        if not self._settled.done() and (self.session.sealed is not None or self.session.over):
            self._settled.set_result(None)

    def _spread_news(self) -> None:
        notices, self.session.notices = self.session.notices, []
        for notice in notices:
            log.warning("%s", notice)
        self._settle()
        for listener in list(self.listeners):
            listener()
