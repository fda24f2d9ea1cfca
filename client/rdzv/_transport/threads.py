"""Moves a session's bytes with threads.

One thread reads each stream. gRPC's own thread draws what to send from `_messages`, which also
sends the heartbeats: they need the interpreter, as the answer to a roll call must.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from rdzv._protocol.reconnect import Answer, Target
from rdzv._transport import channel
from rdzv._transport.driver import Driver
from rdzv._transport.roles import Role

_STOP_WITHIN = 1.0


class ThreadDriver(Driver):
    _wakes: "queue.SimpleQueue[None] | None" = None  # The current stream's.
    _stream: Any = None
    _reader: threading.Thread | None = None

    def __init__(self, role: Role, on_news: Callable[[], None]):
        super().__init__(role, on_news)
        self._probes: set[grpc.Channel] = set()

    def dial(self, target: Target) -> None:
        wakes = self._wakes = queue.SimpleQueue()
        self._reader = self._spawn("rdzv-connection", lambda: self._read(target, wakes))

    def hang_up(self) -> None:
        if self._stream is not None:
            self._stream.cancel()

    def probe(self, target: Target) -> None:
        def run() -> None:
            with self._probe_channel(target) as own:
                self._probes.add(own)
                answer = self._server.probe(own, target, self._welcomed, self._session.size)
                self._probes.discard(own)
            self.step(self.reconnect.probed, target, answer)

        self._spawn("rdzv-probe", run)

    def wake(self) -> None:
        if (wakes := self._wakes) is not None:
            wakes.put(None)

    def stop(self) -> None:
        super().stop()
        for own in list(self._probes):  # A thread that is inside gRPC at exit can hang or abort.
            own.close()
        reader = self._reader
        if reader and reader.is_alive() and reader is not threading.current_thread():
            reader.join(_STOP_WITHIN)

    def _call_later(self, delay: float, action: Callable[[], None]) -> Any:
        timer = threading.Timer(delay, action)
        self._spawn("rdzv-timer", timer.run)
        return timer

    def _from_thread(self, action: Callable[[], None]) -> None:
        action()

    def _read(self, target: Target, wakes: "queue.SimpleQueue[None]") -> None:
        answer = Answer(channel.CLOSED)
        with self._channel(target) as own:
            stream = self._stream = self._attach(own, self._messages(wakes))
            try:
                while self.reconnect.wanted and (data := next(stream, None)) is not None:
                    if not self._session.status.connected:
                        self._role.greeted(target, stream.initial_metadata())
                    self._received(data)
            except grpc.RpcError as error:
                answer = self._server.explain(error, target, self._welcomed)
            with self.lock:
                self._wakes = self._stream = None
            wakes.put(None)
        self.step(self.reconnect.closed, self._role.judge(answer))

    def _messages(self, wakes: "queue.SimpleQueue[None]") -> Iterator[bytes]:
        session = self._session
        while True:
            with self.lock:
                if wakes is not self._wakes or session.status.over:
                    return
                data = session.outgoing(time.monotonic())
                more = data is not None and session.has_more
            if data is not None:
                yield data
            if not more:
                idle = session.heartbeat_due - time.monotonic()
                with contextlib.suppress(queue.Empty):
                    wakes.get(timeout=min(max(idle, 0.0), 3600.0))
