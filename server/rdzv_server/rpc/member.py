"""Attach: carries bytes between one gRPC stream and the core."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core import Link
from rdzv_server.engine import Engine
from rdzv_server.rpc.files import Files
from rdzv_server.rpc.gate import Call, Gate

log = logging.getLogger("rdzv")

_HELLO_WITHIN = 60.0  # A stream that says nothing is not kept for ever,
_LAST_WORDS_WITHIN = 10.0  # nor one that does not read why it is being closed.
_TURN = 0.005  # What the others get between two parts of a costly message.
_SMALL_REPLY = 2**14
_MUTE_STREAMS = 4096  # Beyond this many that have said nothing, the oldest makes way.

Refusal = tuple["Error.Code", str]


class MemberService:
    def __init__(self, engine: Engine, gate: Gate, files: Files) -> None:
        self._engine, self._gate, self._files = engine, gate, files
        self._mute: dict[_Stream, None] = {}

    def handler(self) -> grpc.GenericRpcHandler:
        # No serializers: the core parses, and builds its messages from pieces encoded once.
        attach: Any = grpc.stream_stream_rpc_method_handler(self._attach)
        return grpc.method_handlers_generic_handler("rdzv.v1.Rendezvous", {"Attach": attach})

    async def _attach(self, _: object, call: Call) -> None:
        denial = await self._gate.stream(call)
        stream = _Stream(self._engine, call)

        def vet(first: bytes) -> Refusal | None:
            self._mute.pop(stream, None)
            try:
                hello = pb.ClientMessage.FromString(first).hello
            except DecodeError:
                return None  # The core says so.
            if text := denial(hello):
                return Error.AUTH, text
            if hello.generation or hello.join.world_size > self._engine.limits.world_size:
                return None
            return (Error.LIMIT, text) if (text := self._files.refusal(hello.join)) else None

        if len(self._mute) >= _MUTE_STREAMS:
            oldest = next(iter(self._mute))
            del self._mute[oldest]
            oldest.drop()
        self._mute[stream] = None
        try:
            await stream.run(vet)
        finally:
            self._mute.pop(stream, None)


class _Stream:
    __slots__ = ("_call", "_core", "_done", "_engine", "_link", "_timeout", "_writer", "_writing")

    def __init__(self, engine: Engine, call: Call) -> None:
        self._engine, self._call = engine, call
        self._core, self._link = engine.core, Link()
        loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = loop.create_future()
        self._timeout = loop.call_later(_HELLO_WITHIN, self.drop)
        self._writer: asyncio.Task[None] | None = None
        self._writing = False

    async def run(self, vet: Callable[[bytes], Refusal | None]) -> None:
        """`vet` sees the first message before the core does."""
        engine = self._engine
        engine.streams[self._link] = self
        reader = asyncio.create_task(self._read(vet))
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
        if not self._writing:
            self._start_writer()

    def _start_writer(self) -> None:
        self._writing, self._writer = True, asyncio.create_task(self._write())

    async def _read(self, vet: Callable[[bytes], Refusal | None]) -> None:
        engine, link = self._engine, self._link
        try:
            data = await self._call.read()
            self._timeout.cancel()
            if isinstance(data, bytes) and link in engine.streams and (refusal := vet(data)):
                with engine.step() as core:
                    core.turn_away(link, *refusal)
                return
            while isinstance(data, bytes) and link in engine.streams:
                # A small reply is written from here, since starting a task would delay it.
                idle, self._writing = not self._writing, True
                with engine.step() as core:
                    core.receive(link, data)
                took = time.monotonic() - core.ctx.now
                del data
                if link.unread and not link.ready:
                    await asyncio.sleep(0)  # A quick commit is made within this turn of the loop.
                if idle and link.unread <= _SMALL_REPLY:
                    await self._write()
                elif idle:
                    self._start_writer()
                engine.observer.handled(took)
                while link.paused and link in engine.streams:
                    await asyncio.sleep(_TURN)
                    with engine.step() as core:
                        core.carry_on(link)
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
                if not self._engine.serving() and not await self._engine.confirmed():
                    return self.drop()
                data, size = core.take_message(link)
                await self._call.write(data)
                core.written(link, size)
        except (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            return self.drop()
        self._writing, self._writer = False, None
        if link.closed:
            self.drop()
