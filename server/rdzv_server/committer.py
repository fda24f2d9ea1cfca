"""Saves what an active server's core records, whatever trouble the journal is in."""

import asyncio
import logging
import math
import time
from collections import deque
from typing import TYPE_CHECKING

from rdzv_server.journal import LogError, StuckError

if TYPE_CHECKING:
    from rdzv_server.engine import Engine

log = logging.getLogger("rdzv")

_CHECK_EVERY = 0.4  # That the journal is still there, and how near each limit is.
_RETRY = 0.2  # Between attempts at a stuck journal.
_REWRITE_AGAIN = 2.0  # After one that failed, since each walks the whole state.
_REMIND = 1.0  # How often those who wait for a stuck journal are told why.


class Committer:
    """For one term as the active server. It alone calls the journal, so no two calls overlap."""

    def __init__(self, engine: "Engine") -> None:
        self._engine, self._core, self._writer = engine, engine.core, engine.writer
        self._unsaved: deque[tuple[int, bytes]] = deque()  # Entries, with their commits.
        self._state_bytes = self._core.stored_bytes()  # As of the last check.
        self._check_at = self._rewrite_at = 0.0
        self._writer.begin(self._state_bytes)

    def check_is_due(self) -> bool:
        return time.monotonic() >= self._check_at

    async def run(self, dirty: asyncio.Event) -> None:
        while True:
            if not self._writer.snapshotting:
                await dirty.wait()
            dirty.clear()
            await self.commit()
            await self._writer.advance_snapshot()
            if self._writer.keeping_pace:
                pace = self._core.durable if self._writer.snapshotting else math.inf
                self._core.snapshot_kept_pace(pace)

    async def commit(self) -> None:
        """One commit covers everything that came while the one before was being written."""
        engine, core, writer = self._engine, self._core, self._writer
        commit, entry = self._take()
        due = engine.active and writer.snapshot_due(entry or b"", self._state_bytes)
        snapshot = (core.snapshot(), core.stored_bytes()) if due else None
        if entry is not None:
            started, rewrites = time.monotonic(), writer.rewrites
            await self._save()
            engine.observer.committed(time.monotonic() - started, len(entry))
            snapshot = snapshot if writer.rewrites == rewrites else None
        if snapshot is not None:
            writer.start_snapshot(commit, *snapshot)
            core.snapshot_kept_pace(commit)
            self._state_bytes = snapshot[1]
        if self.check_is_due():
            self._check_at = time.monotonic() + _CHECK_EVERY
            await self._save()
            await self._review()

    def _take(self) -> tuple[int, bytes | None]:
        if (damage := self._core.damage) is not None:
            raise damage
        ready = self._core.ready(save=True)
        self._engine.handle(ready)
        if ready.entry is not None:
            self._unsaved.append((ready.commit, ready.entry))
        return ready.commit, ready.entry

    async def _review(self) -> None:
        room = await self._writer.measure()
        with self._engine.step() as core:
            self._state_bytes = core.review_limits(room)

    async def _save(self) -> None:
        """Returns once the journal holds all that was taken from the core."""
        engine, reminded = self._engine, 0.0
        said: deque[str] = deque(maxlen=8)  # Each reason is logged once.
        while True:
            try:
                try:
                    await self._append()
                except LogError as error:
                    await self._rewrite(error)
                break
            except StuckError as error:
                if str(error) not in said:
                    said.append(str(error))
                    log.error("%s Writes wait until it can.", error)
                engine.stuck = str(error)
                self._core.snapshot_kept_pace(math.inf)  # They must be able to leave.
            if not engine.active:
                engine.idle_reason = f"it cannot start ({engine.stuck})"
                engine.settled.set()
            elif time.monotonic() - reminded >= _REMIND:
                reminded = time.monotonic()
                with engine.step() as core:
                    core.journal_stuck(engine.stuck)
            await asyncio.sleep(_RETRY)
            await self._review()
        if engine.stuck:
            log.info("The journal takes writes again.")
            engine.stuck = ""

    async def _append(self) -> None:
        if not self._unsaved:
            await self._writer.check()
        while self._unsaved:
            await self._writer.append(*self._unsaved[0])
            self._committed(self._unsaved.popleft()[0])

    async def _rewrite(self, why: LogError) -> None:
        """The state in memory holds every entry, so it can be stored in place of the log."""
        state_bytes, now = self._core.stored_bytes(), time.monotonic()
        if now < self._rewrite_at or not await self._writer.can_rewrite(state_bytes):
            raise why
        self._rewrite_at = now + _REWRITE_AGAIN
        commit, _ = self._take()
        await self._writer.rewrite(commit, self._core.snapshot(), state_bytes)
        self._rewrite_at = 0.0
        log.warning("The state was written anew, and nothing is lost. The trouble was: %s", why)
        self._unsaved.clear()
        self._committed(commit)

    def _committed(self, commit: int) -> None:
        with self._engine.step() as core:
            core.committed(commit)
