"""Attach: carries bytes between one gRPC stream and the core."""

import asyncio
import logging
import time
from typing import Any

import grpc

from rdzv_server.core import Link
from rdzv_server.engine import Engine

log = logging.getLogger("rdzv")
Call = grpc.aio.ServicerContext[Any, Any]

_HELLO_WITHIN = 60.0  # A stream that says nothing is not kept for ever,
_LAST_WORDS_WITHIN = 10.0  # nor one that does not read why it is being closed.


async def require_active(engine: Engine, call: Call) -> None:
    if not engine.serving():
        await call.abort(grpc.StatusCode.UNAVAILABLE, engine.idle_reason)


class MemberService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def handler(self) -> grpc.GenericRpcHandler:
        # No serializers: the core parses, and builds its messages from pieces encoded once.
        attach: Any = grpc.stream_stream_rpc_method_handler(self._attach)
        return grpc.method_handlers_generic_handler("rdzv.v1.Rendezvous", {"Attach": attach})

    async def _attach(self, _: object, call: Call) -> None:
        await require_active(self._engine, call)
        await _Stream(self._engine, call).run()


class _Stream:
    __slots__ = ("_call", "_core", "_done", "_engine", "_link", "_timeout", "_writer")

    def __init__(self, engine: Engine, call: Call) -> None:
        self._engine, self._call = engine, call
        self._core, self._link = engine.core, Link()
        loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = loop.create_future()
        self._timeout = loop.call_later(_HELLO_WITHIN, self.drop)
        self._writer: asyncio.Task[None] | None = None

    async def run(self) -> None:
        engine = self._engine
        engine.streams[self._link] = self
        reader = asyncio.create_task(self._read())
        try:
            await self._done
        finally:
            self._timeout.cancel()
            reader.cancel()
            if self._writer is not None:
                self._writer.cancel()
            if engine.streams.pop(self._link, None):
                with engine.step() as core:
                    core.closed(self._link)

    def drop(self) -> None:
        if not self._done.done():
            self._done.set_result(None)

    def wake(self) -> None:
        if self._link.closed:
            self._timeout.cancel()
            self._timeout = asyncio.get_running_loop().call_later(_LAST_WORDS_WITHIN, self.drop)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())

    async def _read(self) -> None:
        engine, link = self._engine, self._link
        try:
            data = await self._call.read()
            self._timeout.cancel()
            while isinstance(data, bytes) and link in engine.streams:
                with engine.step() as core:
                    core.receive(link, data)
                engine.observer.handled(time.monotonic() - core.ctx.now)
                del data
                data = await self._call.read()
            if link.closing:
                return  # The client has finished sending. Its last words are still to go out.
        except grpc.aio.BaseError:
            pass  # The stream broke, which is no news to anybody.
        except Exception:
            log.exception("A bug in rdzv-server ended one stream. Please report it.")
        self.drop()

    async def _write(self) -> None:
        core, link = self._core, self._link
        try:
            while link.ready:
                if not self._engine.serving():
                    return self.drop()
                data, size = core.take_message(link)
                await self._call.write(data)
                core.written(link, size)
        except (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            return self.drop()
        self._writer = None
        if link.closed:
            self.drop()
