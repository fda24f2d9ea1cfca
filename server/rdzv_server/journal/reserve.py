"""A file that keeps room on the state's disk, for when something else fills it."""

import contextlib
import os
import shutil
from pathlib import Path

_BYTES = 32 * 2**20  # Or an eighth of a smaller disk.
_PORTION = 2**17  # Whatever is filling the disk takes what a write leaves, so little is given up.
_LEFT_FREE = 2**20


class Reserve:
    """Half of it is for small writes. The rest is for writing the state anew, which frees more."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.wanted = min(_BYTES, shutil.disk_usage(path.parent).total // 8)

    def held(self) -> int:
        try:
            return self._path.stat().st_size
        except OSError:
            return 0

    def refill(self) -> None:
        with contextlib.suppress(OSError):  # The server works without it.
            held, free = self.held(), shutil.disk_usage(self._path.parent).free
            if (more := min(self.wanted - held, free - _LEFT_FREE)) > 0:
                with self._path.open("ab") as file:
                    if hasattr(os, "posix_fallocate"):
                        os.posix_fallocate(file.fileno(), held, more)
                    else:
                        file.write(bytes(more))

    def spend(self, size: int) -> bool:
        """Frees room for a write of that size to each of two files, unless it is too large."""
        rest = self.held() - 2 * size - _PORTION
        if rest < self.wanted // 2:
            return False
        os.truncate(self._path, rest)
        return True

    def spend_all(self) -> None:
        self._path.unlink(missing_ok=True)
