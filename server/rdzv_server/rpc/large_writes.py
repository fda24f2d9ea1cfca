"""Bounds the copies that gRPC makes when thousands of members are sent one large value."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

LARGE = 2**18
_AT_ONCE = 8
_LONGEST_TURN = 0.5  # A member that does not read must not keep the others from their replies.


class LargeWrites:
    """One job's, shared by its streams."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._turns.acquire()
        held = [self._turns]

        def release() -> None:
            if held:
                held.pop().release()

        timer = asyncio.get_running_loop().call_later(_LONGEST_TURN, release)
        try:
            yield
        finally:
            timer.cancel()
            release()
