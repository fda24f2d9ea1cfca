"""Tells whether another program has deleted, cut short or overwritten a file that we write.

SQLite goes on writing to such a file with no error, and only the next start finds it empty.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_HOLES = 2**14  # SQLite itself may leave a page or two unwritten.


class _Look(NamedTuple):
    inode: int
    size: int
    modified: int


class WatchedFile:
    def __init__(self, path: Path, shows_holes: bool) -> None:
        """`shows_holes`: on its filesystem, only a file with holes takes less than its size."""
        self.name, self._path, self._shows_holes = path.name, str(path), shows_holes
        self._as_left, self._holes = self._look()

    def _look(self) -> tuple[_Look | None, int]:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None, 0
        holes = max(status.st_size - 512 * status.st_blocks, 0) * self._shows_holes
        return _Look(status.st_ino, status.st_size, status.st_mtime_ns), holes

    @property
    def size(self) -> int:
        return self._as_left.size if self._as_left else 0

    def replaced(self) -> bool:
        now, _ = self._look()
        return now is not None and (self._as_left is None or now.inode != self._as_left.inode)

    def harm_since_write(self) -> str:
        """What was done to it, if anything."""
        now, _ = self._look()
        return "" if now == self._as_left else "deleted" if now is None else "changed"

    def harm_during_write(self, least: Callable[[], int]) -> str:
        """After a write of ours, which may have shrunk it to the size `least`."""
        (now, holes), before = self._look(), self._as_left
        if before is not None:
            if now is None or now.inode != before.inode:
                return "deleted"
            # A write beyond the end of a file that was just cut short leaves a hole.
            if holes > self._holes + _HOLES or (now.size < before.size and now.size < least()):
                return "cut short"
        self._as_left, self._holes = now, holes
        return ""
