"""Carries bytes between a relay's gRPC stream and its channels."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from rdzv_proto.text import printable
from rdzv_server.core import RefusedError
from rdzv_server.engine import Engine
from rdzv_server.rpc.channels import BundleError, Channel, Channels
from rdzv_server.rpc.gate import Call
from rdzv_server.rpc.presence import Presences
from rdzv_server.rpc.stream import PAUSE, Stream

log = logging.getLogger("rdzv")

Check = Callable[[Stream, str, bytes], RefusedError | None]


class RelayStream(Stream):
    """A `channels.Host`. Its own link carries nothing."""

    def __init__(self, engine: Engine, call: Call, presences: Presences, check: Check) -> None:
        super().__init__(engine, call)
        self._timeout.cancel()  # It stays between its node's runs.
        self._presences, self._check = presences, check
        self._channels = Channels(self._core, self)
        self._worker: asyncio.Task[None] | None = None
        engine.relays.add(self._link)

    def opened(self, channel: Channel) -> None:
        self._engine.streams[channel.link] = channel

    def closed(self, channel: Channel) -> None:
        del self._engine.streams[channel.link]

    def check(self, token: str, first: bytes) -> RefusedError | None:
        return self._check(self, token, first)

    def hold_presence(self, name: str) -> Callable[[float], None]:
        return self._presences.hold_for_relay(name)

    @property
    def _current(self) -> bool:
        return self._link in self._engine.streams

    async def _read_all(self) -> None:
        engine, channels = self._engine, self._channels
        self.wake()
        try:
            while isinstance(data := await self._next(), bytes) and self._current:
                with engine.step():
                    channels.receive(data)
                engine.observer.handled(time.monotonic() - engine.now)
                del data
                if channels.backlog and self._worker is None:
                    self._worker = asyncio.create_task(self._work())
        except BundleError as error:
            self._refuse(error)

    async def _work(self) -> None:
        channels = self._channels
        try:
            while channels.backlog:
                await asyncio.sleep(PAUSE * channels.paused)
                if not self._current:
                    return
                with self._engine.step():
                    channels.work()
        except BundleError as error:
            self._refuse(error)
        except Exception:
            log.exception("A bug in rdzv-server ended a relay's stream. Please report it.")
            self.drop()
        self._worker = None

    def _refuse(self, error: BundleError) -> None:
        log.warning("Closed the stream of the relay %s: %s.", printable(self._call.peer()), error)
        self.drop()

    async def _write_all(self) -> None:
        while self._channels.has_more and await self._may_write():
            with self._engine.step():
                data = self._channels.outgoing()
            await self._call.write(data)

    def _end(self) -> None:
        if self._worker is not None:
            self._worker.cancel()
        self._engine.relays.discard(self._link)
        if self._engine.streams.pop(self._link, None):
            with self._engine.step():
                with contextlib.suppress(BundleError):
                    self._channels.finish(self._held)
                self._channels.close()
        self._channels.release_presences()
