"""Members' presence calls: lets them in, bounds them, and tells the core which are open.

- The member's secret id admits a call, as it does a stream. An active server refuses all others.
- A server that is not active keeps the calls, and judges them when it takes over.
- Only a member's newest call counts, since an older one may be on a connection that broke unseen.
  When that ends, the older ones are ended too, and those that are alive come again.
"""

import asyncio
import functools
from collections.abc import Callable

import grpc

from rdzv_proto import presence
from rdzv_server.engine import Engine
from rdzv_server.rpc.gate import Call

_SERVING = b"\x08\x01"  # A HealthCheckResponse.
_PER_MEMBER = 8  # It may reach one server at several addresses.
_UNKNOWN = 4096  # After this many new calls, those that are no member's are ended.

Key = tuple[str, bytes]  # The job and the member id.


class Presences:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._calls: dict[Key, list[asyncio.Future[None]]] = {}  # Oldest first.
        self._until_review = _UNKNOWN
        engine.on_active.append(self._review)

    async def hold(self, name: str, call: Call) -> None:
        key = presence.parse(name)
        known = key is not None and self._is_member(key)
        if key is None or (self._engine.active and not known):
            await call.abort(grpc.StatusCode.NOT_FOUND, "There is no such service.")
        ended, crowded = self._add(key)
        try:
            # When a call ends, gRPC repeats it at once if it was answered, and else ever later.
            if known and not crowded:
                await call.write(_SERVING)
            await ended
        except (grpc.aio.BaseError, asyncio.InvalidStateError):
            pass  # The call broke, which needs no log line.
        finally:
            self._remove(key, ended)

    def hold_for_relay(self, name: str) -> Callable[[float], None]:
        """Returns what ends it, given the extra grace."""
        if (key := presence.parse(name)) is None or not self._is_member(key):
            return lambda _: None
        return functools.partial(self._remove, key, self._add(key)[0])

    def _add(self, key: Key) -> tuple["asyncio.Future[None]", bool]:
        self._until_review -= 1
        if not self._until_review:
            self._review()
        ended = asyncio.get_running_loop().create_future()
        calls = self._calls.setdefault(key, [])
        calls.append(ended)
        if crowded := len(calls) > _PER_MEMBER:
            _end(calls.pop(0))
        self._tell(key, True)
        return ended, crowded

    def _remove(self, key: Key, ended: "asyncio.Future[None]", extra_grace: float = 0.0) -> None:
        calls = self._calls.get(key, [])
        if calls and calls[-1] is ended:
            self._forget(key, extra_grace)
        elif ended in calls:
            calls.remove(ended)

    def _is_member(self, key: Key) -> bool:
        job = self._engine.core.job(key[0])
        return job is not None and job.has_member(key[1])

    def _tell(self, key: Key, is_open: bool, extra_grace: float = 0.0) -> None:
        if self._engine.active:
            with self._engine.step() as core:
                core.set_presence(*key, is_open, extra_grace)

    def _forget(self, key: Key, extra_grace: float = 0.0) -> None:
        calls = self._calls.pop(key)
        while calls:
            _end(calls.pop())
        self._tell(key, False, extra_grace)

    def _review(self) -> None:
        for key in list(self._calls):
            if self._is_member(key):
                self._tell(key, True)
            else:
                self._forget(key)
        self._until_review = max(_UNKNOWN, len(self._calls))


def _end(call: "asyncio.Future[None]") -> None:
    if not call.done():
        call.set_result(None)
