"""Makes a journal's blocking calls for the event loop, and decides when to work on a snapshot.

A snapshot is written in short steps between commits, so no write waits for the whole of it. It owes
as many bytes as the log grows by meanwhile, and large writers wait until it has written those.
"""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rdzv_server.journal import Journal, StuckError, Tail

log = logging.getLogger("rdzv")
T = TypeVar("T")

_QUICK_COMMIT = 0.002  # Handing a commit to a thread costs nearly as much as a quick disk does,
_QUICK_BYTES = 2**16  # so small ones are made on the loop for as long as they stay this quick.
_SNAPSHOT_BYTES = 4 * 2**20  # The log may grow to this, or to the size of the state,
_SNAPSHOT_ENTRIES = 2**18  # and to this many entries, which bounds the time of a start.
_ROW_COST = 32  # What an entry takes in a journal beyond its own bytes.
_READ_BYTES = 2**18  # Of entries that are read at a time, each counting for 1 KiB or more.
_TURN = 0.02  # How long a snapshot that owes something may work between two commits,
_MOST_OWED = 32 * 2**20  # unless many small writers have left it this far behind.
# At worst a journal holds two snapshots, the log between them, and what came during the second.
_COPIES = 5
_FIXED_BYTES = 8 * 2**20  # The shortest full log, and SQLite's write-ahead log.


def _read_some(entries: Iterator[bytes]) -> list[bytes]:
    batch, size = [], 0
    while size < _READ_BYTES and (entry := next(entries, None)) is not None:
        batch.append(entry)
        size += max(len(entry), 2**10)
    return batch


def _advance(steps: Iterator[int], owed: int) -> int | None:
    """Returns the bytes that it wrote, or None at the end."""
    deadline = time.monotonic() + _TURN
    for done in itertools.accumulate(steps):
        if done >= owed or (time.monotonic() > deadline and owed - done <= _MOST_OWED):
            return done
    return None


class JournalWriter:
    def __init__(self, journal: Journal) -> None:
        self.bytes = 0  # Of the last snapshot and the log since.
        self.rewrites = 0
        self._journal = journal
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="journal")
        self._log_bytes = self._log_entries = self._snapshot_of = 0
        self._quick = False
        self._capacity = math.inf
        self._steps: Iterator[int] | None = None  # Of the snapshot that is being written.
        self._owed = 0  # What the log has grown by, less what those have written.
        self._piece_bytes = 0

    async def _call(self, function: Callable[..., T], *args: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *args)

    async def close(self) -> None:
        await self._call(self._journal.close)
        self._thread.shutdown()

    # Standing by.

    async def acquire(self, wait: float) -> bool:
        self._steps = None
        return await self._call(self._journal.acquire, wait)

    async def load(self, after: int) -> Tail:
        return await self._call(self._journal.load, after)

    async def read(self, tail: Tail) -> AsyncIterator[list[bytes]]:
        """A few entries at a time, so that loading takes little more memory than the state."""
        if tail.from_scratch:
            self.bytes = 0
        entries = iter(tail.entries)
        while batch := await self._call(_read_some, entries):
            self.bytes += sum(map(len, batch))
            yield batch

    def begin(self, state_bytes: int) -> None:
        """Before the first append: what is loaded beyond the state's size counts as log."""
        self._snapshot_of, self._log_bytes = state_bytes, max(0, self.bytes - state_bytes)

    # The log.

    async def append(self, commit: int, entry: bytes) -> None:
        if self._quick and len(entry) <= _QUICK_BYTES:
            self._timed_append(commit, entry)
        else:
            await self._call(self._timed_append, commit, entry)
        size = len(entry) + _ROW_COST
        self.bytes += size
        self._log_bytes += size
        self._log_entries += 1
        self._owed += size

    def _timed_append(self, commit: int, entry: bytes) -> None:
        self._quick, started = False, time.monotonic()
        self._journal.append(commit, entry)
        self._quick = self._journal.local and time.monotonic() - started < _QUICK_COMMIT

    async def check(self) -> None:
        await self._call(self._journal.check)

    async def measure(self) -> float:
        """The largest state for which the disk has room."""
        self._capacity = (await self._call(self._journal.space)).capacity
        return (self._capacity - _FIXED_BYTES) / _COPIES

    # Snapshots.

    @property
    def snapshotting(self) -> bool:
        return self._steps is not None

    def snapshot_due(self, entry: bytes, state_bytes: int) -> bool:
        """Whether the log is full with this entry, or much of the last snapshot has ended since."""
        if self.snapshotting or self.bytes + state_bytes > self._capacity:
            return False
        return (
            self._log_bytes + len(entry) > max(_SNAPSHOT_BYTES, self._snapshot_of)
            or self._log_entries >= _SNAPSHOT_ENTRIES
            or self._snapshot_of - _SNAPSHOT_BYTES > 2 * state_bytes
        )

    def start_snapshot(self, commit: int, pieces: Iterable[bytes], state_bytes: int) -> None:
        self._steps = self._journal.snapshot(commit, self._counted(pieces))
        self._restart_log(state_bytes)

    @property
    def keeping_pace(self) -> bool:
        return self._steps is None or not self._owed

    async def advance_snapshot(self) -> None:
        """By one step, or by a turn of them while it owes something."""
        if (steps := self._steps) is None:
            return
        try:
            if (done := await self._call(_advance, steps, self._owed)) is None:
                self._steps, self.bytes = None, self._piece_bytes + self._log_bytes
            else:
                self._owed = max(self._owed - done, 0)
        except StuckError as error:
            self._steps = None
            log.warning("No snapshot this time. %s", error)

    async def can_rewrite(self, state_bytes: int) -> bool:
        return 1.1 * state_bytes < (await self._call(self._journal.space)).free

    async def rewrite(self, commit: int, pieces: Iterable[bytes], state_bytes: int) -> None:
        self._steps = None
        await self._call(self._journal.rewrite, commit, self._counted(pieces))
        self._restart_log(state_bytes)
        self.bytes = self._piece_bytes
        self.rewrites += 1

    def _restart_log(self, state_bytes: int) -> None:
        self._log_bytes = self._log_entries = self._owed = 0
        self._snapshot_of = state_bytes

    def _counted(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        self._piece_bytes = 0
        for piece in pieces:
            self._piece_bytes += len(piece)
            yield piece
