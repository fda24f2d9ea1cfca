"""Keeps one job's bursts from holding up the others.

gRPC reports what has happened on all streams through one queue, first come first served, and
taking an event from it is five times quicker than handling a message or writing one. So a large job
gets a batch of those, and its next batch only once the queue has been drained. Another job's call
then waits only for the events to be taken.
"""

import asyncio
import weakref
from collections import deque
from collections.abc import Awaitable, Callable

import grpc

from rdzv_proto import limits

BATCH = 64


class JobPacer:
    """One job's, shared by its streams."""

    def __init__(self, drained: Callable[[], Awaitable[None]]) -> None:
        self._drained = drained
        self._left = BATCH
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
        while self._waiting:
            await self._drained()
            left = BATCH
            while left and self._waiting:
                left -= 1
                if not (slot := self._waiting.popleft()).cancelled():
                    slot.set_result(None)
            await asyncio.sleep(0)  # So that what this batch causes is ahead of the next marker.
        self._left, self._giving = left, None


class Pacer:
    def __init__(self) -> None:
        self._by_job: weakref.WeakValueDictionary[str, JobPacer] = weakref.WeakValueDictionary()
        self._idle = grpc.aio.insecure_channel("unix:/dev/null")  # It is never connected.

    def attach(self, job: str, size: int) -> JobPacer | None:
        """For a new stream. None if its job is too small for a burst."""
        if size <= limits.SMALL_JOB:
            return None
        return self._by_job.setdefault(job, JobPacer(self.drained))

    async def drained(self) -> None:
        # The state differs already, so this does nothing but send a marker through the queue.
        await self._idle.wait_for_state_change(grpc.ChannelConnectivity.READY)
