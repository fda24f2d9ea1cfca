"""What the two drivers share: the lock, the clock, and look-ups on threads."""

import abc
import contextlib
import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from rdzv._errors import UNAVAILABLE
from rdzv._protocol.reconnect import Reconnect, Target
from rdzv._transport import channel, pollers
from rdzv._transport.roles import Role
from rdzv_proto.address import Address
from rdzv_proto.v1.types_pb2 import Error

log = logging.getLogger("rdzv")

_random = random.Random()  # Drawing from the shared one would change a seeded program's results.


class Driver(abc.ABC):
    """A `reconnect.Network`. `on_news` is called without the lock, when the session has news."""

    def __init__(self, role: Role, on_news: Callable[[], None]):
        self.lock = threading.RLock()
        self._role, self._server, self._session = role, role.server, role.caller
        self.reconnect = Reconnect(role.caller, role.server.endpoints, self, _random.random)
        self._on_news = on_news
        self._timer: Any = None

    @abc.abstractmethod
    def dial(self, target: Target) -> None: ...

    @abc.abstractmethod
    def hang_up(self) -> None: ...

    @abc.abstractmethod
    def probe(self, target: Target) -> None: ...

    @abc.abstractmethod
    def wake(self) -> None:
        """The session may have something to send."""

    @abc.abstractmethod
    def _call_later(self, delay: float, action: Callable[[], None]) -> Any:
        """Returns something with a `cancel`."""

    @abc.abstractmethod
    def _from_thread(self, action: Callable[[], None]) -> None: ...

    def step(self, event: Callable[..., None] | None = None, *details: object) -> None:
        """Passes an event to Reconnect, and does what follows from it."""
        with self.lock:
            now = time.monotonic()
            if event is not None:
                event(*details, now)
            if self._role.redial:
                self.reconnect.drop()
            due = min(self.reconnect.advance(now), self._role.due())
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._call_later(due - now, self.step) if due < math.inf else None
        self._role.follow(self.reconnect.targets, now)
        self._on_news()

    def _received(self, data: bytes) -> None:
        session = self._session
        with self.lock:
            status, other = session.status, session.news
            self.reconnect.received(data, time.monotonic())
            news = session.status is not status or session.news != other
            if news or session.has_more:
                self.wake()
        if news:
            self.step()

    @property
    def _welcomed(self) -> bool:
        return self._session.status.welcome is not None or self._session.status.over

    def _channel(self, target: Target, api: Any = grpc) -> Any:
        # One host's IPv4 and IPv6 addresses are the same server.
        families = list(map(channel.family, self.reconnect.targets))
        several = len(families) > len(set(families)) or len(self._server.endpoints) > 1
        return self._server.channel(target, self._role.timing(several), api)

    def _probe_channel(self, target: Target, api: Any = grpc) -> Any:
        return self._server.channel(target, channel.probe_timing(self._session.size), api)

    def _attach(self, own: Any, *messages: Iterator[bytes]) -> Any:
        with self.lock:
            method, metadata = self._role.method, self._role.metadata()
        return pollers.start(own, own.stream_stream(method), *messages, metadata=metadata)

    def look_up(self, endpoint: Address) -> None:
        def run() -> None:
            found = channel.look_up(endpoint)
            self._from_thread(lambda: self.step(self.reconnect.looked_up, endpoint, *found))

        self._spawn("rdzv-lookup", run)

    def stop(self) -> None:
        """Once the session is over."""
        self.step()

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=self._guard()(work), name=name, daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # The interpreter is exiting, or has too many threads.
            text = f"This process cannot reach the rdzv server any more: {error}."
            self._session.end(Error(code=UNAVAILABLE, message=text))
        return thread

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._session.status.over:
                log.exception("rdzv: a bug ended the connection. Please report it.")
                bug = Error(message=f"A bug ended the connection to the rdzv server: {error!r}")
                self._from_thread(lambda: self.step(lambda _: self._session.end(bug)))
