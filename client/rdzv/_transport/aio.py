"""Moves a session's bytes on the running asyncio loop, with two tasks a stream.

What is submitted in one turn of the loop, or while a message is being written, goes in one message.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import grpc

from rdzv._protocol.reconnect import Answer, Target
from rdzv._transport import channel
from rdzv._transport.driver import Driver
from rdzv._transport.roles import Role


class AioDriver(Driver):
    def __init__(self, role: Role, on_news: Callable[[], None]):
        super().__init__(role, on_news)
        self.reader: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._stream: Any = None
        self._probes: set[asyncio.Task[None]] = set()

    def dial(self, target: Target) -> None:
        self.reader = self._loop.create_task(self._read(target))

    def hang_up(self) -> None:
        if self._stream is not None:
            self._stream.cancel()

    def probe(self, target: Target) -> None:
        task = self._loop.create_task(self._probe(target))
        self._probes.add(task)
        task.add_done_callback(self._probes.discard)

    def stop(self) -> None:
        super().stop()
        for task in self._probes:
            task.cancel()

    def wake(self) -> None:
        self._wake.set()

    def _call_later(self, delay: float, action: Callable[[], None]) -> Any:
        return self._loop.call_later(delay, action)

    def _from_thread(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(action)

    async def _explain(self, error: grpc.RpcError, target: Target) -> Answer:
        if self._welcomed:  # It makes no handshake then.
            return self._server.explain(error, target, True)
        return await asyncio.to_thread(self._server.explain, error, target)

    async def _probe(self, target: Target) -> None:
        with self._guard():
            try:
                async with self._probe_channel(target, grpc.aio) as own:
                    answer = channel.answer_of(await self._server.ask(own, self._session.size))
            except grpc.aio.AioRpcError as error:
                answer = await self._explain(error, target)
            self.step(self.reconnect.probed, target, answer)

    async def _read(self, target: Target) -> None:
        with self._guard():
            answer = Answer(channel.CLOSED)
            try:
                await self._serve(target)
            except grpc.aio.AioRpcError as error:
                answer = await self._explain(error, target)
            except asyncio.CancelledError:  # That is how gRPC reports our own hang-up.
                if self.reconnect.wanted:
                    raise
            self.step(self.reconnect.closed, self._role.judge(answer))

    async def _serve(self, target: Target) -> None:
        async with self._channel(target, grpc.aio) as own:
            stream = self._stream = self._attach(own)
            writer = self._loop.create_task(self._write(stream))
            try:
                while self.reconnect.wanted and (data := await stream.read()) is not grpc.aio.EOF:
                    if not self._session.status.connected:
                        self._role.greeted(target, await stream.initial_metadata())
                    self._received(data)
            finally:
                writer.cancel()
                stream.cancel()
                self._stream = None

    async def _write(self, stream: Any) -> None:
        session = self._session
        # The reader hears why a stream has ended.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while not session.status.over:
                self._wake.clear()
                now = time.monotonic()
                if (data := session.outgoing(now)) is not None:
                    await stream.write(data)
                    continue
                if session.heartbeat_due == math.inf:
                    await self._wake.wait()
                    continue
                timer = self._loop.call_later(min(session.heartbeat_due - now, 3600.0), self.wake)
                try:
                    await self._wake.wait()
                finally:
                    timer.cancel()
