"""Keeps one job's bursts from holding up the others.

gRPC reports what has happened on all streams through one queue, first come first served, and
taking an event from it is five times quicker than handling a message or writing one. So a job gets
a batch of those, and its next batch only once the queue has been worked off. Another job's call
then waits for the taking alone.
"""

import asyncio
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable

import grpc

_BATCH = 16  # gRPC accepts one new stream in each pass through the queue, so a pass must be short.
# On a busy server passes are slow, so batches grow to keep up this many turns a second. A roll call
# needs 1,000 to finish while its first answers still count.
_LEAST_RATE, _LARGEST_BATCH = 1250, 256
_SMALL = 256  # A message from or to each member of such a job takes under a tenth of a second.


class Turns:
    """One job's, shared by its streams."""

    def __init__(
        self, worked_off: Callable[[], Awaitable[None]], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._worked_off, self._clock = worked_off, clock
        self._left = _BATCH
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._giving: asyncio.Task[None] | None = None

    def take(self) -> "asyncio.Future[None] | None":
        """What to wait for before handling or writing one message, if anything."""
        if self._left:
            self._left -= 1
            return None
        self._giving = self._giving or asyncio.create_task(self._give())
        self._waiting.append(asyncio.get_running_loop().create_future())
        return self._waiting[-1]

    async def _give(self) -> None:
        gave = self._clock()
        while self._waiting:
            await self._worked_off()
            now = self._clock()
            due = min(int((now - gave) * _LEAST_RATE), _LARGEST_BATCH)
            count, gave = min(max(_BATCH, due), len(self._waiting)), now
            for _ in range(count):
                if not (turn := self._waiting.popleft()).cancelled():
                    turn.set_result(None)
            await asyncio.sleep(0)  # So that what this batch causes is ahead of the next marker.
        self._left, self._giving = max(0, _BATCH - count), None


class AllTurns:
    def __init__(self) -> None:
        self._by_job: weakref.WeakValueDictionary[str, Turns] = weakref.WeakValueDictionary()
        self._idle = grpc.aio.insecure_channel("unix:/dev/null")  # It is never connected.

    def of(self, job: str, size: int) -> Turns | None:
        """None for a job that is too small for a burst."""
        if size <= _SMALL:
            return None
        return self._by_job.setdefault(job, Turns(self._worked_off))

    async def _worked_off(self) -> None:
        # The state differs already, so this does nothing but send a marker through the queue.
        await self._idle.wait_for_state_change(grpc.ChannelConnectivity.READY)
