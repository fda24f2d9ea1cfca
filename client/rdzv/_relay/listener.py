"""The relay as a whole: its socket, whom it lets in, and its clock."""

import asyncio
import contextlib
import os
import socket
import time

from rdzv._protocol import frames
from rdzv._relay.carrier import Carrier, Carriers
from rdzv._relay.connection import Connection
from rdzv._relay.watchdog_handle import WatchdogHandle
from rdzv._transport import peers
from rdzv._transport.aio import AioDriver
from rdzv._transport.threads import ThreadDriver
from rdzv_proto import relay
from rdzv_proto.v1.relay_pb2 import Greeting

_TICK = 1.0


def bind(name: str) -> socket.socket:
    """Raises OSError if the name is taken."""
    with contextlib.ExitStack() as on_error:
        own = on_error.enter_context(socket.socket(socket.AF_UNIX))
        own.bind(frames.socket_name(os.geteuid(), name))
        own.listen(relay.CHANNELS)
        own.setblocking(False)
        on_error.pop_all()
    return own


def connect(name: str) -> socket.socket:
    """A connection that carries nothing, and keeps the relay from being `idle`."""
    with contextlib.ExitStack() as on_error:
        own = on_error.enter_context(socket.socket(socket.AF_UNIX))
        own.settimeout(_TICK)
        own.connect(frames.socket_name(os.geteuid(), name))
        on_error.pop_all()
    return own


class Relay:
    """Serves a socket from `bind`, on the running loop. Only its own user's processes get in."""

    def __init__(
        self,
        listening: socket.socket,
        reports_exits: bool,
        on_loop: bool = False,
        watchdog: WatchdogHandle | None = None,
    ) -> None:
        """`on_loop` runs gRPC on the loop too, which is for a process that never forks."""
        self.loop, self.reports_exits = asyncio.get_running_loop(), reports_exits
        self.idle = asyncio.Event()  # Set when its last connection ends.
        self._socket, self._watchdog = listening, watchdog
        self._connections: dict[Connection, None] = {}
        self._carriers = Carriers(AioDriver if on_loop else ThreadDriver)
        self._timer = self.loop.call_later(_TICK / 4, self._tick)
        self.loop.add_reader(listening, self._accept)

    def _accept(self) -> None:
        try:
            own, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # It is out of files. Those who wait will give up, and dial for themselves.
            self.loop.remove_reader(self._socket)
            self.loop.call_later(_TICK, self.loop.add_reader, self._socket, self._accept)
            return
        pid = peers.own_users_pid(own)
        if pid is None or len(self._connections) >= relay.CHANNELS:
            own.close()
        else:
            self._connections[Connection(self, own, pid)] = None
            self.idle.clear()

    def greeted(self, own: socket.socket, greeting: Greeting) -> Carrier | None:
        carrier = self._carriers.get(greeting)
        if carrier is not None and self._watchdog is not None:
            self._watchdog.add(own, greeting)
        return carrier

    def forget(self, connection: Connection) -> None:
        del self._connections[connection]
        if not self._connections:
            self.idle.set()

    def _tick(self) -> None:
        now, states = time.monotonic(), {os.getpid(): peers.State.RUNNING}
        for connection in list(self._connections):
            if connection.pid not in states:
                states[connection.pid] = peers.state(connection.pid)
            connection.look(states[connection.pid], now)
        self._carriers.tick(now)
        if self._watchdog is not None:
            self._watchdog.tick(now)
        intervals = (carrier.uplink.tick_interval for carrier in self._carriers)
        self._timer = self.loop.call_later(min(intervals, default=_TICK), self._tick)

    async def flushed(self) -> None:
        """Before the process ends: the last thing that it has seen may be why a job has failed."""
        for carrier in self._carriers:
            with carrier.lock:
                carrier.uplink.ping(time.monotonic())
            carrier.wake()
        deadline = time.monotonic() + _TICK
        while time.monotonic() < deadline and any(each.uplink.pinging for each in self._carriers):
            await asyncio.sleep(_TICK / 100)

    def close(self) -> None:
        """Its members go on by themselves."""
        self._timer.cancel()
        self.loop.remove_reader(self._socket)
        self._socket.close()
        for connection in list(self._connections):
            connection.close()
            connection.end()
        self._carriers.close()
        if self._watchdog is not None:
            self._watchdog.stop()
