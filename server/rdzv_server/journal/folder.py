"""The state folder: on a local disk, of a format that we know, ours alone, and as we left it.

SQLite takes a missing or damaged write-ahead log for one that a crash cut short, and opens the
older state with no error. So the number of the last commit is also kept beside the database.
"""

import fcntl
import logging
import math
import os
import re
import shlex
import shutil
import socket
from collections.abc import Callable
from pathlib import Path

from rdzv_proto.text import listed, printable
from rdzv_server.journal.base import FORMAT_VERSION, JournalError, LogError, StuckError
from rdzv_server.journal.reserve import Reserve
from rdzv_server.journal.watched import SizeRule, WatchedFile

log = logging.getLogger("rdzv")

DATABASE, DRAFT, _WAL = "journal.db", "journal.new", "journal.db-wal"
_FORMAT, _LOCK, _LAST_COMMIT = "FORMAT", "LOCK", "LAST_COMMIT"
_NUMBER = b"%-20d\n"  # Of one length, so that it is overwritten in place.
_NEARLY_FULL = 32 * 2**20
_HEADER = b"SQLite format 3\0"
_WAL_CHECKSUM = slice(24, 32)  # The end of the log's header.

# Locks and SQLite's shared memory do not work reliably across these.
_NETWORK_FILESYSTEMS = re.compile(
    r"nfs\d?|cifs|smb3|smbfs|lustre|gpfs|beegfs|ceph|afs|panfs|wekafs|glusterfs"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|s3fs|gcsfuse|juicefs)"
)
_PLAIN_FILESYSTEMS = re.compile(r"ext[234]|xfs|tmpfs")  # They find holes quickly, and make none.


def default_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "rdzv"


def filesystem_of(path: Path, mounts: str) -> str:
    """The type of the filesystem that holds `path`, from the text of /proc/self/mounts."""
    kind, depth = "", 0
    for line in mounts.splitlines():
        _, escaped, mounted_kind = line.split()[:3]
        point = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        if path.is_relative_to(point) and len(point.parts) >= depth:
            kind, depth = mounted_kind, len(point.parts)
    return kind


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = self._last_commit = -1  # Open files.
        self._watched: tuple[WatchedFile, ...] = ()
        self._commit = 0  # The last that may have been acknowledged.
        self._in_use = False  # Until the first commit, a crash may be why LAST_COMMIT is behind.
        self._lost = ""  # What has happened to the database, until it is written anew.
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._refuse_network()
            if holder := self._take_lock():
                raise JournalError(
                    f"The state folder {path} is in use by another rdzv-server ({holder}). "
                    "Stop that one, or pass --state with another folder."
                )
            self.format = self._read_format()
            self.reserve = Reserve(path / "RESERVE")
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self.unusable(error) from None
            raise

    def close(self) -> None:
        self._stop_watching()
        files, self._lock, self._last_commit = (self._last_commit, self._lock), -1, -1
        for file in files:
            if file >= 0:
                os.close(file)

    def _stop_watching(self) -> None:
        for file in self._watched:
            file.close()

    # At the start.

    def _refuse_network(self) -> None:
        mounts = Path("/proc/self/mounts")
        text = mounts.read_text(errors="replace") if mounts.exists() else ""
        self._filesystem = kind = filesystem_of(self.path.resolve(), text)
        if _NETWORK_FILESYSTEMS.fullmatch(kind):
            raise JournalError(
                f"The state folder {self.path} is on a network filesystem ({kind.upper()}), where "
                "SQLite can lose commits. Pass --state with a folder on a local disk, such as "
                "/var/tmp/rdzv."
            )

    def _take_lock(self) -> str:
        """Returns who has it, if another server does."""
        lock = os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(lock, f"{socket.gethostname()}, pid {os.getpid()}".ljust(300).encode(), 0)
            lock, self._lock = self._lock, lock
            return ""
        except BlockingIOError:
            return printable(os.pread(lock, 300, 0).strip()) or "unknown"
        finally:
            if lock >= 0:
                os.close(lock)

    def _read_format(self) -> int:
        """0 for a new folder."""
        try:
            text = (self.path / _FORMAT).read_bytes().strip()
        except FileNotFoundError:
            return 0
        if not text.isdigit():
            raise self.damaged("FORMAT holds no version number")
        if int(text) > FORMAT_VERSION:
            raise JournalError(
                f"The state in {self.path} has format {int(text)}, which is newer than this "
                f"rdzv-server (format {FORMAT_VERSION}). Upgrade rdzv-store. Nothing was changed."
            )
        return max(int(text), 1)

    def require(self, stored: int) -> None:
        """Refuses a database that ends at this commit, if a later one was acknowledged."""
        self._commit, file = stored, self.path / _LAST_COMMIT
        text = file.read_bytes().strip() if file.exists() else b""
        if text.isdigit() and int(text) > stored:
            how = (
                f"it ends at commit {stored}, but {int(text)} were acknowledged. Its write-ahead "
                f"log, {_WAL}, was lost or damaged, or {DATABASE} is an older copy"
            )
        elif not text.isdigit() and self.format >= 3:
            how = f"{_LAST_COMMIT} is missing or unreadable, so commits may have been lost"
        else:
            return
        raise JournalError(
            f"{self.damaged(how)} To go on from what is left, as from a backup, run: "
            f"echo 0 > {shlex.quote(str(file))}"
        )

    # While the server runs.

    def mark(self) -> None:
        """From now on a missing, empty or older database is damage, not a fresh start."""
        self._replace(_LAST_COMMIT, _NUMBER % self._commit)
        earlier, self._last_commit = self._last_commit, -1
        if earlier >= 0:
            os.close(earlier)
        self._replace(_FORMAT, b"%d\n" % FORMAT_VERSION)
        self.format = FORMAT_VERSION

    def acknowledge(self, commit: int) -> None:
        """After its sync, so the file is never ahead of the disk and needs no sync of its own."""
        if self._last_commit < 0:
            self._last_commit = os.open(self.path / _LAST_COMMIT, os.O_WRONLY | os.O_CREAT, 0o666)
        os.pwrite(self._last_commit, _NUMBER % commit, 0)
        self._commit, self._in_use = commit, True

    def watch(self) -> None:
        """The database has just been opened."""
        self._database, self._wal = WatchedFile(self.path / DATABASE), WatchedFile(self.path / _WAL)
        self._watched = self._database, self._wal
        for file in self._watched:
            file.open(shows_holes=bool(_PLAIN_FILESYSTEMS.fullmatch(self._filesystem)))
        self._lost = ""

    def before_write(self) -> None:
        """Raises LogError if the database must be written anew, once the folder is ours again."""
        if self._lost:
            self._take_back()
            raise LogError(self.cannot(self._lost))
        for file in self._watched:
            self._note(file, file.harm_since_write())

    def after_write(self, database: SizeRule, wal: SizeRule) -> int | None:
        """Returns the size of the database, if that has changed in any way."""
        changed = self._database.harm_since_write()
        self._note(self._wal, self._wal.harm_during_write(wal))
        self._note(self._database, self._database.harm_during_write(database))
        # The time of its last change may be that of our own write.
        if self._database.head(len(_HEADER)) != _HEADER:
            self._note(self._database, "overwritten")
        return self._database.size if changed else None

    def after_commit(self) -> None:
        """A new log that is cut within its header shows no hole, and may have its earlier size."""
        if not any(self._wal.head(_WAL_CHECKSUM.stop)[_WAL_CHECKSUM]):
            self._note(self._wal, "cut short")

    def _note(self, file: WatchedFile, harm: str) -> None:
        if harm:
            raise self.lose(f"{file.name} was {harm} by another program")

    def lose(self, how: str) -> StuckError:
        """No LogError before the next attempt, so that whoever is deleting files can finish."""
        self._lost = how
        return StuckError(self.cannot(how))

    def check(self) -> None:
        self.before_write()
        names = self._take_back() if self.format == FORMAT_VERSION else []
        if names and self._in_use:
            log.warning(
                "Another program has removed or changed %s in the state folder %s. That is put "
                "back. Keep cleaners away from the folder.",
                *(listed(names), self.path),
            )

    def _take_back(self) -> list[str]:
        """Puts back whatever is missing but the database, and returns the names."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self.path / _LOCK
        locked = lock.exists() and os.path.samestat(lock.stat(), os.fstat(self._lock))
        if not locked and (holder := self._take_lock()):
            how = f"another rdzv-server ({holder}) has started there. Stop that one"
            raise StuckError(self.cannot(f"{how}, and move the folder away"))
        if self._database.replaced():  # It may be all that is left of somebody's state.
            raise StuckError(self.cannot(f"it now holds another {DATABASE}. Move that away"))
        wanted = {_FORMAT: FORMAT_VERSION, _LAST_COMMIT: self._commit}
        if names := [name for name, number in wanted.items() if self._read(name) != number]:
            self.mark()
        return names if locked else [*names, _LOCK]

    def _read(self, name: str) -> int | None:
        try:
            return int((self.path / name).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def adopt_draft(self, close_earlier: Callable[[], None]) -> None:
        """Closing a sound database empties its write-ahead log, so a crash here loses nothing."""
        self._take_back()
        self._lost = self._lost or f"{DATABASE} could not be replaced"
        close_earlier()
        self._stop_watching()
        (self.path / _WAL).unlink(missing_ok=True)
        (self.path / DRAFT).replace(self.path / DATABASE)
        self._database = WatchedFile(self.path / DATABASE)
        self._sync()

    def capacity(self) -> float:
        """What the journal's files take, and all that they could."""
        try:
            free = shutil.disk_usage(self.path).free
        except OSError:
            return math.inf  # `check` reports it.
        used = self._database.size + self._wal.size
        return free + used + self.reserve.held() - self.reserve.wanted

    def free(self) -> float:
        """With the reserve."""
        try:
            return shutil.disk_usage(self.path).free + self.reserve.held()
        except OSError:
            return math.inf

    def _replace(self, name: str, content: bytes) -> None:
        draft = self.path / f"{name}.new"
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / name)
        self._sync()

    def _sync(self) -> None:
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    # Errors.

    def cannot_write(self, error: Exception) -> str:
        full = "full" in str(error) or self.free() - self.reserve.held() < _NEARLY_FULL
        reason = "the disk is full. Free some space there" if full else f"{error}. Check that disk"
        return self.cannot(reason)

    def cannot(self, reason: str) -> str:
        return f"The server cannot write to its state folder {self.path}: {reason}."

    def unusable(self, error: OSError) -> JournalError:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        return JournalError(
            f"Cannot use {self.path} as the state folder: {reason}. "
            "Pass --state with a writable folder on a local disk that has room."
        )

    def damaged(self, how: str) -> JournalError:
        return JournalError(
            f"The state in {self.path} is damaged: {how}. Restore the folder from a backup, or "
            "move it away to start empty; running jobs are then told that the state was lost."
        )
