"""Tells whether another program has deleted, cut short or overwritten a file that SQLite writes.

SQLite goes on writing to such a file with no error, and only the next start finds it damaged. A cut
during a write leaves a size that SQLite would not have left, or a hole if the write went on.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_LOCK_PAGE = 2**30  # SQLite never writes the page that starts here.

# Whether our own write can have taken a file from the first size to the second.
SizeRule = Callable[[int, int], bool]


class _Look(NamedTuple):
    inode: int
    size: int
    modified: int


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.name, self._path = path.name, str(path)
        self._as_left, self._holes = self._look(), 0
        self._file, self._shows_holes = -1, False

    def open(self, shows_holes: bool) -> None:
        """Close it only after SQLite has: closing any file of the database ends SQLite's lock."""
        self._file, self._shows_holes = os.open(self._path, os.O_RDONLY), shows_holes
        self._as_left = self._look()
        self._holes = self._count_holes(self.size)

    def close(self) -> None:
        file, self._file = self._file, -1
        if file >= 0:
            os.close(file)

    @property
    def size(self) -> int:
        return self._as_left.size if self._as_left else 0

    def head(self, size: int) -> bytes:
        return os.pread(self._file, size, 0)

    def replaced(self) -> bool:
        now = self._look()
        return now is not None and (self._as_left is None or now.inode != self._as_left.inode)

    def harm_since_write(self) -> str:
        """What was done to it, if anything."""
        now = self._look()
        return "" if now == self._as_left else "deleted" if now is None else "changed"

    def harm_during_write(self, expected: SizeRule) -> str:
        now, before = self._look(), self._as_left
        if now is None or before is None or now.inode != before.inode:
            return "deleted"
        if now != before:
            holes = self._count_holes(now.size)
            if holes > self._holes or not expected(before.size, now.size):
                return "cut short"
            self._as_left, self._holes = now, holes
        return ""

    def _look(self) -> _Look | None:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return _Look(status.st_ino, status.st_size, status.st_mtime_ns)

    def _count_holes(self, size: int) -> int:
        """In bytes."""
        if not self._shows_holes:
            return 0
        data = end = 0
        with contextlib.suppress(OSError):  # No more data.
            while end < size:
                start = os.lseek(self._file, end, os.SEEK_DATA)
                counted_from = end if end == _LOCK_PAGE else start
                end = os.lseek(self._file, start, os.SEEK_HOLE)
                data += end - counted_from
        return max(size - data, 0)
