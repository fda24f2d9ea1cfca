"""Lets the stream of a member or of a relay in, or says why not."""

import weakref
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from rdzv_proto import presence, relay
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core import RefusedError
from rdzv_server.engine import Engine
from rdzv_server.rpc.files import Files
from rdzv_server.rpc.gate import Call, Gate, headers_of
from rdzv_server.rpc.large_writes import LargeWrites
from rdzv_server.rpc.pacing import Pacer
from rdzv_server.rpc.presence import Presences
from rdzv_server.rpc.relay import RelayStream
from rdzv_server.rpc.stream import MemberStream, Stream

_SILENT_STREAMS = 4096  # Beyond this many that have said nothing, the oldest is closed.


class MemberService:
    def __init__(self, engine: Engine, gate: Gate, files: Files, presences: Presences) -> None:
        self._engine, self._gate, self._files, self._presences = engine, gate, files, presences
        self._silent: dict[Stream, None] = {}
        self._pacer = Pacer()
        self._large_writes = weakref.WeakValueDictionary[str, LargeWrites]()  # By job.

    def add_to(self, server: grpc.aio.Server) -> None:
        for service, name, serve in (
            ("rdzv.v1.Rendezvous", "Attach", self._attach),
            (relay.SERVICE, "Carry", self._carry),
        ):
            # No serializers: the core parses, and builds its messages from pieces encoded once.
            handler: Any = grpc.stream_stream_rpc_method_handler(serve)
            methods = {name: handler, f"{name}Large": handler}
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service, methods)]
            )
            # New calls wait in one queue, but for those of a registered method, which has its own.
            if register := getattr(server, "add_registered_method_handlers", None):
                register(service, {f"{name}Large": handler})

    def _offer(self, call: Call) -> tuple[tuple[str, str], ...]:
        size = headers_of(call).get(presence.HEADER, "")[:9]
        room = size.isdecimal() and self._files.room_for_presences(int(size))
        return ((presence.HEADER, "1"),) if room else ()

    async def _attach(self, _: object, call: Call) -> None:
        await self._gate.admit(call)

        def check(first: bytes) -> RefusedError | None:
            self._silent.pop(stream, None)
            return self._refusal(stream, call, headers_of(call).get("authorization"), first)

        stream: Stream = MemberStream(self._engine, call, check, self._offer(call))
        if len(self._silent) >= _SILENT_STREAMS:
            oldest = next(iter(self._silent))
            del self._silent[oldest]
            oldest.drop()
        self._silent[stream] = None
        try:
            await stream.run()
        finally:
            self._silent.pop(stream, None)

    async def _carry(self, _: object, call: Call) -> None:
        await self._gate.admit(call)

        def check(stream: Stream, token: str, first: bytes) -> RefusedError | None:
            return self._refusal(stream, call, f"Bearer {token}" if token else None, first)

        await RelayStream(self._engine, call, self._presences, check).run()

    def _refusal(
        self, stream: Stream, call: Call, authorization: str | None, first: bytes
    ) -> RefusedError | None:
        """Of a member's first message, on a stream of its own or on a channel."""
        try:
            hello = pb.ClientMessage.FromString(first).hello
        except DecodeError:
            return None  # The core says so.
        if text := self._gate.refusal(call, authorization, hello):
            return RefusedError(Error.AUTH, text)
        join = hello.join
        size = max(join.world_size, join.elastic.max_size)
        stream.pacer = stream.pacer or self._pacer.attach(join.job, size)
        if isinstance(stream, MemberStream):  # A relay's channels have windows.
            stream.large_writes = self._large_writes.setdefault(join.job, LargeWrites())
        too_large = join.world_size > self._engine.limits.world_size  # The core says so.
        asks = not (stream.has_a_file or hello.generation or too_large)
        if asks and (text := self._files.refusal(join)):
            return RefusedError(Error.LIMIT, text)
        stream.has_a_file = True
        return None
