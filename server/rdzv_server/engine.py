"""Runs the core in real time: its clock, its journal and its streams.

A server stands by, following the journal, until it acquires it. Then it is active until it is
stopped or deposed. A server that is deposed, or whose core is damaged, forgets everything and
stands by again.
"""

import asyncio
import gc
import logging
import secrets
import time
import uuid
from collections.abc import Callable
from typing import Protocol

from google.protobuf.message import DecodeError

from rdzv_server.committer import Committer
from rdzv_server.core import Core, DamagedError, Event, Limits, Link, Ready, Timing
from rdzv_server.journal import DeposedError, Journal, JournalError, StuckError, Tail
from rdzv_server.journal_writer import JournalWriter

log = logging.getLogger("rdzv")

_TICK = 0.1  # How often the server checks its own lateness and its hold on the journal.
_LATE = 0.25  # With its loop this late, it may have members' messages that it has not read.
_PAUSED = 1.0  # With no step for this long, it was not running at all.
_RETRY = 0.2  # Between looks at a journal that is stuck, or that another server holds.


class Stream(Protocol):
    def wake(self) -> None:
        """Its link has something ready."""

    def drop(self) -> None:
        """The server is active no longer."""


class Observer(Protocol):
    def happened(self, event: Event) -> None: ...

    def committed(self, seconds: float, size: int) -> None: ...

    def lagged(self, seconds: float) -> None:
        """How late the event loop ran a timer."""

    def handled(self, seconds: float) -> None:
        """The time that one message from a member took in the core."""


class Engine:
    def __init__(
        self, journal: Journal, timing: Timing, limits: Limits, observer: Observer
    ) -> None:
        self.journal, self.timing, self.limits, self.observer = journal, timing, limits, observer
        self.core = Core(timing, limits)
        self.now = 0.0  # When the latest step began.
        self.active = False
        self.idle_reason = "it is starting"  # Why it is not active.
        self.stuck = ""  # Why its commits fail, while they do.
        self.settled = asyncio.Event()  # It has become active, or has found that it must stand by.
        self.writer = JournalWriter(journal)
        self.streams: dict[Link, Stream] = {}
        self.relays: set[Link] = set()  # Those of `streams` that carry others.
        self.on_active: list[Callable[[], None]] = []  # Called each time that it takes over.
        self.ask_why: Callable[[str], None] = lambda job: None  # The core wants a diagnosis.
        self._loop = asyncio.get_running_loop()
        self._dirty = asyncio.Event()
        self._ticked = asyncio.Event()
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._forgot = False  # A state that it held may still take memory.

    def step(self) -> "Engine":
        """Every change to the core happens inside `with engine.step() as core`, with no `await`."""
        return self

    def __enter__(self) -> Core:
        before, self.now = self.now, time.monotonic()
        if self.now - before > _PAUSED and self.active:
            self.core.paused(before, self.now)
        self.core.advance(self.now)
        return self.core

    def __exit__(self, *_: object) -> None:
        self.handle(self.core.ready(save=False))

    def serving(self) -> bool:
        return self.active and self.core.damage is None and self.journal.sure()

    async def confirmed(self) -> bool:
        """Like `serving`, but waits while the journal is unsure who holds it."""
        core = self.core
        while self.active and self.core is core and not self.journal.sure():
            await self._ticked.wait()
        return self.active and self.core is core and core.damage is None

    async def run(self) -> None:
        """Until cancelled. Raises JournalError if the journal cannot be used."""
        try:
            while True:
                await self._stand_by()
                try:
                    await self._serve()
                except DeposedError as error:
                    log.warning("No longer active: %s", error)
                    self.idle_reason = f"it is standing by ({error})"
                except DamagedError as error:
                    log.exception("A bug in rdzv-server: %s. Please report it.", error)
                    self.idle_reason = "it is loading its state again"
                finally:
                    self._step_down()
        finally:
            await self.writer.close()

    async def _stand_by(self) -> None:
        acquired, wait = False, 0.0
        while not acquired:
            try:
                acquired = await self.writer.acquire(wait)
                await self._follow()
                level, reason = logging.INFO, "it is standing by, while another server is active"
            except (StuckError, DeposedError) as error:
                acquired, level, reason = False, logging.WARNING, f"it is standing by ({error})"
                await asyncio.sleep(_RETRY)
            if not acquired:
                if reason != self.idle_reason:
                    log.log(level, "Not active: %s.", reason)
                self.idle_reason, wait = reason, _RETRY
                self.settled.set()

    async def _follow(self) -> None:
        tail = await self.writer.load(self.core.durable)
        if tail.from_scratch:
            self._forget()
        try:
            await self._replay(tail)
        except Exception as error:
            self._forget()  # It has a part of the tail.
            if tail.from_scratch or not isinstance(error, JournalError):
                raise
            # Damage, or another history: a backup was restored. Reading it all tells which.
            await self._follow()

    async def _replay(self, tail: Tail) -> None:
        core, before = self.core, self.core.durable
        try:
            async for entries in self.writer.read(tail):
                if self._forgot:  # An earlier state has cycles, and must not stay beside this one.
                    self._forgot = False
                    gc.unfreeze()
                    gc.collect()
                core.replay(entries, before)
        except (DecodeError, LookupError, ValueError) as error:
            raise JournalError(
                f"The state is damaged: its records do not fit together ({error!r}). "
                "Restore it from a backup, or start on an empty one."
            ) from None
        except MemoryError:
            raise JournalError(
                f"The state in {self.journal} does not fit in this server's memory. Nothing was "
                "changed. Give it as much as the server that wrote the state had."
            ) from None
        core.replay([], tail.commit)

    def _forget(self) -> None:
        self._forgot |= bool(self.core.state_id)
        self.core = Core(self.timing, self.limits, previous=self.core)

    async def _serve(self) -> None:
        new = not self.core.state_id
        self.core.promote(time.monotonic(), time.time(), secrets.randbits(64), str(uuid.uuid4()))
        committer = Committer(self)
        await committer.commit()
        self.active = True
        for callback in self.on_active:
            callback()
        self.settled.set()
        jobs = len(self.core.job_names())
        holding = "which is new" if new else f"with {jobs} job{'s' * (jobs != 1)}"
        log.info("Active on state %s in %s, %s.", self.core.state_id, self.journal, holding)
        work = committer.run(self._dirty), self._watch(committer)
        tasks = [asyncio.create_task(each) for each in work]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def _step_down(self) -> None:
        self.active, self.stuck = False, ""
        streams, self.streams, self.relays = self.streams, {}, set()
        for stream in streams.values():
            stream.drop()
        self._forget()
        self._wake_confirmers()

    def _wake_confirmers(self) -> None:
        self._ticked.set()
        self._ticked.clear()

    async def _watch(self, committer: Committer) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(_TICK)
            now = time.monotonic()
            lag = max(0.0, now - before - _TICK)
            self.observer.lagged(lag)
            if self.core.damage is not None:
                raise self.core.damage
            if not self.journal.holds():
                raise DeposedError("it could not confirm in time that it still holds the journal")
            if not self.journal.sure():
                self.core.fell_behind(until=now + 2 * _TICK)  # It answers nobody meanwhile.
            self._wake_confirmers()
            if lag > _LATE:
                self.core.fell_behind(until=now + min(2 * lag, self.timing.reconnect_grace))
            with self.step() as core:
                core.set_time_of_day(time.time())
            if committer.check_is_due():
                self._dirty.set()

    def _on_timer(self) -> None:
        self._timer = None
        with self.step():
            pass

    def handle(self, ready: Ready) -> None:
        for link in ready.links:
            if stream := self.streams.get(link):
                stream.wake()
        if ready.unsaved:  # Second, so that a recall is on its way during the commit.
            self._dirty.set()
        for event in ready.events:
            self._report(event)
        when = ready.timer
        if when is not None and (self._timer is None or when < self._timer[0]):
            if self._timer is not None:
                self._timer[1].cancel()
            delay = max(when - time.monotonic(), 0.001)
            self._timer = (when, self._loop.call_later(delay, self._on_timer))

    def _report(self, event: Event) -> None:
        if event.text:
            level = logging.WARNING if event.warning else logging.INFO
            log.log(level, "%s", event.text, extra={"event": event.kind, "job": event.job})
        if event.kind == "ask":
            self.ask_why(event.job)
        self.observer.happened(event)
