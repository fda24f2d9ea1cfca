"""The default journal: one SQLite database in a folder that this process has locked.

log        the entries, by commit. Those that the snapshot covers are waiting to be deleted.
snapshot   its pieces
base       the commit that the snapshot covers, and the number of its pieces
spare      the next snapshot while it is written, or the one before while it is deleted
"""

import bisect
import contextlib
import itertools
import operator
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rdzv_server.journal.base import (
    FORMAT_VERSION,
    STEP_BYTES,
    Journal,
    JournalError,
    LogError,
    Space,
    StuckError,
    Tail,
)
from rdzv_server.journal.folder import DATABASE, DRAFT, Folder
from rdzv_server.journal.watched import SizeRule

_WAL_BYTES = 8 * 2**20  # A longer write-ahead log is cut back to this.
_SETTINGS = f"""
PRAGMA locking_mode = EXCLUSIVE;       -- No shared memory, and no locking calls in a commit.
PRAGMA synchronous = FULL;             -- A commit is on the disk, not in the page cache.
PRAGMA secure_delete = FAST;           -- Deleting must not cost as much as writing.
PRAGMA journal_size_limit = {_WAL_BYTES};
"""
_WAL_HEADER, _FRAME_HEADER = 32, 24  # Bytes. A frame is its header and a page.
_VACUUM = "PRAGMA auto_vacuum = INCREMENTAL;"
_SCHEMA = """
BEGIN;
CREATE TABLE IF NOT EXISTS log (number INTEGER PRIMARY KEY, crc INTEGER, entry BLOB);
CREATE TABLE IF NOT EXISTS snapshot (number INTEGER PRIMARY KEY, crc INTEGER, entry BLOB);
CREATE TABLE IF NOT EXISTS spare (number INTEGER PRIMARY KEY, crc INTEGER, entry BLOB);
CREATE TABLE IF NOT EXISTS base (covers INTEGER, pieces INTEGER);
INSERT INTO base SELECT 0, 0 WHERE NOT EXISTS (SELECT * FROM base);
COMMIT;
"""
_SWAP = """
BEGIN;
ALTER TABLE snapshot RENAME TO earlier;
ALTER TABLE spare RENAME TO snapshot;
ALTER TABLE earlier RENAME TO spare;
UPDATE base SET covers = %d, pieces = %d;
COMMIT;
"""
_WAL = "PRAGMA journal_mode = WAL;"
_LONGEST_ENTRY = 10**9 - 100  # SQLite's limit on a row.
_ROWS_A_STEP, _DELETE_BYTES = 4096, 8 * STEP_BYTES
_FREE_BYTES = 4 * 2**20  # Free pages are kept up to this, or up to the size of the snapshot.


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


def _row(number: int, entry: bytes) -> tuple[int, int, bytes]:
    return number, zlib.crc32(entry), entry


class SqliteJournal(Journal):
    local = True

    def __init__(self, path: Path) -> None:
        self._folder = folder = Folder(path)
        database = path / DATABASE
        try:
            with self._reading():
                if folder.format and not database.is_file():
                    raise folder.damaged(f"{DATABASE} is missing")
                if folder.format and not database.stat().st_size:
                    raise folder.damaged(f"{DATABASE} is empty")
                self._db = _connect(database)
                schema = "" if folder.format else _VACUUM + _SCHEMA
                self._db.executescript(_SETTINGS + schema + _WAL)
                folder.require(self._last_commit())
                if not folder.format:
                    folder.mark()
                folder.watch()
        except BaseException:
            folder.close()
            raise

    def __str__(self) -> str:
        return f"the folder {self._folder.path.absolute()}"

    def close(self) -> None:
        self._db.close()
        self._folder.close()

    # Reading.

    def load(self, after: int) -> Tail:
        with self._reading():
            (covers, pieces), last = self._base(), self._last_commit()
        from_scratch = after < covers or after == 0
        snapshot = self._rows("snapshot", 0, pieces) if from_scratch else ()
        log = self._rows("log", max(after, covers), last)
        return Tail(itertools.chain(snapshot, log), last, from_scratch)

    def _base(self) -> tuple[int, int]:
        base = self._db.execute("SELECT covers, pieces FROM base").fetchone()
        if base is None or not all(isinstance(number, int) for number in base):
            raise self._folder.damaged("its table of contents is unreadable")
        return base[0], base[1]

    def _last_commit(self) -> int:
        (last,) = self._db.execute("SELECT max(number) FROM log").fetchone()
        return max(self._base()[0], int(last or 0))

    def _rows(self, table: str, after: int, last: int) -> Iterator[bytes]:
        query = f"SELECT crc, entry FROM {table} WHERE number = ?"
        with self._reading():
            for number in range(after + 1, last + 1):
                if (row := self._db.execute(query, [number]).fetchone()) is None:
                    raise self._folder.damaged(f"entry {number} of the {table} is missing")
                if not isinstance(row[1], bytes) or zlib.crc32(row[1]) != row[0]:
                    raise self._folder.damaged(f"entry {number} of the {table} fails its checksum")
                yield row[1]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._folder.unusable(error) from None
        except sqlite3.Error as error:
            if any(word in str(error) for word in ("full", "I/O", "open", "readonly", "locked")):
                raise JournalError(self._folder.cannot_write(error)) from None
            raise self._folder.damaged(str(error)) from None

    # Writing.

    def check(self) -> None:
        with self._writing():
            self._folder.check()
            self._folder.reserve.refill()

    def space(self) -> Space:
        return Space(self._folder.capacity(), self._folder.free())

    def append(self, commit: int, entry: bytes) -> None:
        if len(entry) > _LONGEST_ENTRY:
            raise LogError(self._folder.cannot("a commit is too large for one row"))
        # REPLACE, because an attempt that reported an error may still have landed.
        self._insert("log", commit, entry)
        with self._writing():
            self._folder.after_commit()
            self._folder.acknowledge(commit)

    def snapshot(self, commit: int, entries: Iterable[bytes]) -> Iterator[int]:
        yield from self._delete("spare")  # What a snapshot that broke off has left.
        pieces = size = 0
        try:
            for pieces, entry in enumerate(entries, 1):
                self._insert("spare", pieces, entry)
                size += len(entry)
                yield len(entry)
        except StuckError:
            yield from self._delete("spare")  # These pieces may be what has filled the disk.
            raise
        self._write(self._db.executescript, _SWAP % (commit, pieces))
        yield from self._delete("spare")
        yield from self._delete("log", up_to=commit)
        while self._pragma("freelist_count") * self._pragma("page_size") > max(_FREE_BYTES, size):
            self._write(self._db.executescript, "PRAGMA incremental_vacuum(256)")
            yield STEP_BYTES

    def rewrite(self, commit: int, entries: Iterable[bytes]) -> None:
        folder = self._folder
        with self._writing():
            (folder.path / DRAFT).unlink(missing_ok=True)
            folder.reserve.spend_all()
            try:
                with contextlib.closing(_connect(folder.path / DRAFT)) as db:
                    db.executescript(_SETTINGS + "PRAGMA journal_mode = OFF;" + _VACUUM + _SCHEMA)
                    db.execute("BEGIN")
                    rows = itertools.starmap(_row, enumerate(entries, 1))
                    pieces = db.executemany("INSERT INTO snapshot VALUES (?, ?, ?)", rows).rowcount
                    db.execute("UPDATE base SET covers = ?, pieces = ?", (commit, pieces))
                    db.commit()
                    db.executescript(_WAL)
                folder.adopt_draft(close_earlier=self._db.close)
            finally:
                (folder.path / DRAFT).unlink(missing_ok=True)
                folder.reserve.refill()
            self._db = _connect(folder.path / DATABASE)
            self._db.executescript(_SETTINGS + _WAL)
            self._last_commit()  # The first read makes the write-ahead log.
            folder.acknowledge(commit)
            folder.watch()

    def _insert(self, table: str, number: int, entry: bytes) -> None:
        statement = f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)"
        self._write(self._db.execute, statement, _row(number, entry), size=len(entry))

    def _delete(self, table: str, up_to: int = 2**62) -> Iterator[int]:
        query = f"SELECT number, length(entry) FROM {table} WHERE number <= ? ORDER BY 1 LIMIT ?"
        while True:
            with self._writing():
                self._prepare()
                rows = self._db.execute(query, (up_to, _ROWS_A_STEP)).fetchall()
            if not rows:
                return
            totals = list(itertools.accumulate(size for _, size in rows))
            last = max(bisect.bisect(totals, _DELETE_BYTES) - 1, 0)
            self._write(self._db.execute, f"DELETE FROM {table} WHERE number <= {rows[last][0]}")
            yield STEP_BYTES

    def _pragma(self, name: str) -> int:
        with self._writing():
            return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _prepare(self) -> None:
        """Before each write, since a write would hide that a file had been cut short."""
        self._folder.before_write()
        if self._folder.format < FORMAT_VERSION:
            for script in (_VACUUM, _SCHEMA):
                self._transact(self._db.executescript, script)
            self._folder.mark()

    def _write(self, function: Callable[..., object], *args: object, size: int = 0) -> None:
        """One transaction. If the disk is full, it is made again with a part of the reserve."""
        with self._writing():
            self._prepare()
            try:
                self._transact(function, *args)
            except sqlite3.OperationalError:
                spent = self._folder.reserve.spend(size)
                # A write-ahead log that starts again needs no new room. One that is cut frees some.
                with contextlib.suppress(sqlite3.Error):
                    mode = "RESTART" if spent else "TRUNCATE"
                    self._db.execute(f"PRAGMA wal_checkpoint({mode})")
                self._folder.after_write(self._database_fits, lambda *_: True)
                if not spent:
                    raise
                self._transact(function, *args)

    def _transact(self, function: Callable[..., object], *args: object) -> None:
        try:
            function(*args)
        except sqlite3.Error:
            with contextlib.suppress(sqlite3.Error):
                self._db.rollback()
            self._check_files(wal=operator.le)  # A write that failed may end anywhere.
            raise
        self._check_files(wal=self._wal_fits)

    def _check_files(self, wal: SizeRule) -> None:
        """After a transaction, and the checkpoint that SQLite may have added to it."""
        size = self._folder.after_write(self._database_fits, wal)
        if size is None or size >= self._size():
            return
        # SQLite does not report a checkpoint that the disk has stopped, unless we ask for one.
        try:
            self._db.execute("PRAGMA wal_checkpoint")
        except sqlite3.OperationalError:
            self._folder.after_write(self._database_fits, wal)
        else:
            raise self._folder.lose(f"{DATABASE} was cut short by another program")

    def _database_fits(self, before: int, now: int) -> bool:
        return now >= before or now >= self._size()

    def _wal_fits(self, before: int, now: int) -> bool:
        least = min(before, _WAL_BYTES)
        if now in (before, least):
            return True
        return (
            now > least and (now - _WAL_HEADER) % (_FRAME_HEADER + self._pragma("page_size")) == 0
        )

    def _size(self) -> int:
        return self._pragma("page_count") * self._pragma("page_size")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StuckError(self._folder.cannot_write(error)) from None
        except sqlite3.OperationalError as error:
            raise LogError(self._folder.cannot_write(error)) from None
        except sqlite3.Error as error:
            raise self._folder.lose(f"{DATABASE} is damaged ({error})") from None
