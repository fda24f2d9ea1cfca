"""Carries bytes between one gRPC stream and the core."""

import abc
import asyncio
import logging
import time
from collections.abc import Callable

import grpc

from rdzv_server.core import Link, RefusedError
from rdzv_server.engine import Engine
from rdzv_server.rpc.gate import Call
from rdzv_server.rpc.large_writes import LARGE, LargeWrites
from rdzv_server.rpc.pacing import JobPacer

log = logging.getLogger("rdzv")

PAUSE = 0.005  # Between two parts of a costly message, so that other streams are served.
_HELLO_WITHIN = 60.0  # A stream that says nothing is not kept for ever,
_FINAL_WITHIN = 10.0  # nor one that does not read why it is being closed.
_SMALL_REPLY = 2**14

Check = Callable[[bytes], RefusedError | None]
Headers = tuple[tuple[str, str], ...]


class Stream(abc.ABC):
    """What a member's stream and a relay's share: a reader, a writer on demand, and pacing."""

    def __init__(self, engine: Engine, call: Call) -> None:
        self.pacer: JobPacer | None = None
        self.large_writes: LargeWrites | None = None
        self.has_a_file = False  # Its connection has been found to fit the limit on open files.
        self._engine, self._call = engine, call
        self._core, self._link = engine.core, Link()
        loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = loop.create_future()
        self._timeout = loop.call_later(_HELLO_WITHIN, self.drop)
        self._writer: asyncio.Task[None] | None = None
        self._writing = False
        self._held: bytes | None = None  # A message that the pacer has not let through yet.

    @abc.abstractmethod
    async def _read_all(self) -> None: ...

    @abc.abstractmethod
    async def _write_all(self) -> None: ...

    @abc.abstractmethod
    def _end(self) -> None: ...

    async def run(self) -> None:
        self._engine.streams[self._link] = self
        reader = asyncio.create_task(self._read())
        try:
            await self._done
        finally:
            self._timeout.cancel()
            reader.cancel()
            if self._writer is not None:
                self._writer.cancel()
            self._end()

    def drop(self) -> None:
        if not self._done.done():
            self._done.set_result(None)

    def wake(self) -> None:
        if self._link.done:
            self._timeout.cancel()
            self._timeout = asyncio.get_running_loop().call_later(_FINAL_WITHIN, self.drop)
        if not self._writing:
            self._writing = True
            if slot := self.pacer and self.pacer.take():
                slot.add_done_callback(self._start_writer)
            else:
                self._start_writer()

    def _start_writer(self, _: object = None) -> None:
        if not self._done.done():
            self._writer = asyncio.create_task(self._write())

    async def _next(self) -> object:
        data = await self._call.read()
        if self.pacer and isinstance(data, bytes) and (slot := self.pacer.take()):
            self._held = data
            await slot
            self._held = None
        return data

    async def _read(self) -> None:
        try:
            await self._read_all()
            if not self._link.open:
                return  # The client has finished sending. The final message has not been sent yet.
        except grpc.aio.BaseError:
            pass  # The stream broke, which needs no log line.
        except Exception:
            log.exception("A bug in rdzv-server ended one stream. Please report it.")
        self.drop()

    async def _may_write(self) -> bool:
        if not self._engine.serving() and not await self._engine.confirmed():
            self.drop()
        return not self._done.done()

    async def _write(self) -> None:
        try:
            await self._write_all()
        except (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            return self.drop()
        self._writing, self._writer = False, None
        if self._link.done:
            self.drop()


class MemberStream(Stream):
    def __init__(self, engine: Engine, call: Call, check: Check, headers: Headers) -> None:
        """`check` sees the first message before the core does."""
        super().__init__(engine, call)
        self._check, self._headers = check, headers

    async def _read_all(self) -> None:
        engine, link = self._engine, self._link
        if self._headers:
            await self._call.send_initial_metadata(self._headers)
        data = await self._next()
        self._timeout.cancel()
        if isinstance(data, bytes) and link in engine.streams and (refusal := self._check(data)):
            with engine.step() as core:
                core.turn_away(link, refusal)
            return
        while isinstance(data, bytes) and link in engine.streams:
            # A small reply is written from here, since starting a task would delay it.
            idle, self._writing = not self._writing, True
            with engine.step() as core:
                core.receive(link, data)
            took = time.monotonic() - engine.now
            del data
            if link.unread and not link.ready:
                await asyncio.sleep(0)  # A quick commit is made within this pass of the loop.
            if idle and link.unread <= _SMALL_REPLY:
                await self._write()
            elif idle:
                self._start_writer()
            engine.observer.handled(took)
            while link.paused and link in engine.streams:
                await asyncio.sleep(PAUSE)
                with engine.step() as core:
                    core.resume(link)
            data = await self._next()

    async def _write_all(self) -> None:
        while self._link.ready:
            if self._link.unread < LARGE or self.large_writes is None:
                written = await self._write_one()
            else:
                async with self.large_writes.turn():
                    written = await self._write_one()
            if not written:
                return

    async def _write_one(self) -> bool:
        if not await self._may_write():
            return False
        data, size = self._core.next_message(self._link)
        await self._call.write(data)
        self._core.written(self._link, size)
        return True

    def _end(self) -> None:
        if self._engine.streams.pop(self._link, None):
            with self._engine.step() as core:
                if self._held is not None:  # If that is a leave, the member is not dead.
                    core.receive(self._link, self._held)
                core.closed(self._link)
