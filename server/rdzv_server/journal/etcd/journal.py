"""Entries and snapshots as keys of etcd.

    /PREFIX/head                       the table of contents, in JSON
    /PREFIX/log/COMMIT/PART            entries, cut into parts that fit a request
    /PREFIX/snapshot/ID/PIECE/PART     the same, for a snapshot

Only what `head` names exists. It changes in one transaction with an entry's last part, or after a
snapshot's, so either is there whole or not at all. Every write is conditional on the epoch and on
the `head` that it follows, which makes a request that lands twice or late harmless.
"""

import contextlib
import itertools
import json
import secrets
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rdzv_proto.v1.etcd_pb2 import Etcd
from rdzv_server.journal.base import (
    FORMAT_VERSION,
    STEP_BYTES,
    DeposedError,
    Journal,
    JournalError,
    StuckError,
    Tail,
)
from rdzv_server.journal.etcd.client import Client, delete, found, get, holds, put, unchanged
from rdzv_server.journal.etcd.election import Election
from rdzv_server.journal.etcd.settings import Settings

PART_BYTES = 2**19  # A third of etcd's default limit, so that its heartbeats get in between.
_IN_FLIGHT = 2  # More parts at once are no quicker.
_PAGE_BYTES = 8 * 2**20
_PAGE_PARTS = 8
_RANGE = 1024  # Entries that one request reads or deletes, at most.


class Head(NamedTuple):
    format: int = FORMAT_VERSION
    commit: int = 0
    crc: int = 0  # Of all entries ever, so it also tells one history from another.
    size: int = 0  # Of the entries after the snapshot.
    covers: int = 0  # The snapshot's commit,
    covers_crc: int = 0  # and `crc` as it was then.
    snapshot: int = 0  # Its id.
    snapshot_crc: int = 0

    def encode(self) -> bytes:
        return json.dumps(self._asdict(), separators=(",", ":")).encode()


def _parts(folder: bytes, number: int, entry: bytes) -> Iterator[tuple[bytes, bytes]]:
    for part, start in enumerate(range(0, len(entry) or 1, PART_BYTES)):
        yield _key(folder, number) + b"%08x" % part, entry[start : start + PART_BYTES]


def _key(folder: bytes, number: int) -> bytes:
    return b"%s%016x/" % (folder, number)


def _entry_of(part: Etcd.Item) -> bytes:
    return part.key.rpartition(b"/")[0]


def _end(folder: bytes) -> bytes:
    """The first key after all that start with `folder`, which ends in a slash."""
    return folder[:-1] + b"0"


class EtcdJournal(Journal):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = Client(settings)
        self._election = Election(self._client, settings)
        self._head_key = settings.key("head")
        self._log, self._snapshots = settings.key("log/"), settings.key("snapshot/")
        self._loaded = Head()  # As far as `load` has read.
        self._head = Head()  # What the next write follows.
        self._has_orphans = False  # There may be parts of a snapshot that was never finished.
        self._draft = 0  # The id of the snapshot that is being written.

    def __str__(self) -> str:
        return str(self._settings)

    def acquire(self, wait: float) -> bool:
        self._read_head()  # A server must not take over a state that it cannot read.
        if not self._election.campaign(wait):
            return False
        self._head, self._has_orphans, self._draft = self._read_head()[0], True, 0
        return True

    def sure(self) -> bool:
        return self._election.sure()

    def holds(self) -> bool:
        return self._election.holds()

    def close(self) -> None:
        self._election.resign()
        self._client.close()

    # Reading.

    def load(self, after: int) -> Tail:
        head, revision = self._read_head()
        known = self._loaded
        follows = after == known.commit and head.covers <= after <= head.commit
        if after and follows and (after < head.commit or known.crc == head.crc):
            return Tail(self._read_log(head, after, known.crc, revision), head.commit, False)
        pieces = self._read_snapshot(head, revision)
        log = self._read_log(head, head.covers, head.covers_crc, revision)
        return Tail(itertools.chain(pieces, log), head.commit, from_scratch=True)

    def _read_head(self) -> tuple[Head, int]:
        """With etcd's revision, at which the keys that it names are read."""
        reply = self._client.range(Etcd.Range(key=self._head_key))
        revision = reply.header.revision
        if reply.items:
            return self._decode(reply.items[0].value), revision
        rest = Etcd.Range(
            key=_key(self._log, 2), end=_end(self._snapshots), limit=1, revision=revision
        )
        if self._client.range(rest).items:
            raise self._damaged("its key `head` is missing")
        return Head(), revision

    def _decode(self, value: bytes) -> Head:
        try:
            fields = json.loads(value)
            if (version := fields["format"]) > FORMAT_VERSION:
                raise JournalError(
                    f"The state in {self._settings} has format {version}, which is newer than this "
                    f"rdzv-server (format {FORMAT_VERSION}). Upgrade rdzv-store. "
                    "Nothing was changed."
                )
            head = Head(*(int(fields[name]) for name in Head._fields))
            if head.encode() == value and min(head) >= 0:  # Writes compare these very bytes.
                return head
        except (ValueError, LookupError, TypeError):
            pass
        raise self._damaged("its key `head` was not written by rdzv-server")

    def _read_snapshot(self, head: Head, revision: int) -> Iterator[bytes]:
        folder, crc = _key(self._snapshots, head.snapshot), 0
        if head.snapshot:
            for piece in self._read(folder, _end(folder), _PAGE_PARTS, revision, _PAGE_BYTES):
                crc = zlib.crc32(piece, crc)
                yield piece
        if crc != head.snapshot_crc:
            raise self._damaged("the snapshot is incomplete or fails its checksum")

    def _read_log(self, head: Head, after: int, crc: int, revision: int) -> Iterator[bytes]:
        # etcd limits a page by its keys alone, and any key of a large log may be a large one.
        count, limit = 0, _RANGE if head.size <= _PAGE_BYTES else _PAGE_PARTS
        # Short ranges, since etcd walks all the keys of one, whatever the limit.
        for first in range(after + 1, head.commit + 1, _RANGE):
            last = min(first + _RANGE - 1, head.commit)
            start, end = _key(self._log, first), _key(self._log, last + 1)
            for entry in self._read(start, end, limit, revision, min(head.size, _PAGE_BYTES)):
                count, crc = count + 1, zlib.crc32(entry, crc)
                yield entry
        if count != head.commit - after or crc != head.crc:
            raise self._damaged("the log is incomplete or fails its checksum")
        self._loaded = head

    def _read(
        self, start: bytes, end: bytes, limit: int, revision: int, expected: int
    ) -> Iterator[bytes]:
        def items(key: bytes) -> Iterator[Etcd.Item]:
            while True:
                request = Etcd.Range(key=key, end=end, limit=limit, revision=revision)
                page = self._client.range(request, max(expected, 0))
                yield from page.items
                if not page.more:
                    return
                key = page.items[-1].key + b"\0"

        for _, parts in itertools.groupby(items(start), _entry_of):
            yield b"".join(part.value for part in parts)

    def _damaged(self, how: str) -> JournalError:
        return JournalError(
            f"The state in {self._settings} is damaged: {how}. Restore etcd from a backup, or use "
            "another prefix to start empty; running jobs are then told that the state was lost."
        )

    # Writing.

    def append(self, commit: int, entry: bytes) -> None:
        *early, last = _parts(self._log, commit, entry)
        # An earlier writer may have left the beginning of a longer entry under this number.
        final = [put(*last), delete(last[0] + b"\0", _end(self._log))]
        while (old := self._head).commit == commit - 1:
            crc, size = zlib.crc32(entry, old.crc), old.size + len(entry)
            head = old._replace(format=FORMAT_VERSION, commit=commit, crc=crc, size=size)
            sweep = self._sweep(old.snapshot) if self._has_orphans and not self._draft else []
            if self._write_parts(early):
                self._write(final + sweep, head)
            if self._head == head:  # By this request, or by an earlier copy of it.
                self._has_orphans &= not sweep
                return
        raise self._deposed("somebody else has written to it")

    def _write_parts(self, parts: list[tuple[bytes, bytes]]) -> bool:
        """Every job waits for an entry, so etcd gets the next part while it syncs one."""
        if not parts:
            return True
        follows = self._head
        with ThreadPoolExecutor(_IN_FLIGHT, "journal-part") as pool:
            written = pool.map(lambda part: self._write([put(*part)], follows=follows), parts)
            return all(list(written))

    def snapshot(self, commit: int, entries: Iterable[bytes]) -> Iterator[int]:
        return self._snapshot(self._head, entries)

    def _snapshot(self, then: Head, entries: Iterable[bytes]) -> Iterator[int]:
        name, crc = secrets.randbits(52) + 1, 0
        folder = _key(self._snapshots, name)
        self._draft = name
        try:
            for number, entry in enumerate(entries):
                crc = zlib.crc32(entry, crc)
                for key, part in _parts(folder, number, entry):
                    if not self._write([put(key, part)]):
                        raise StuckError("The snapshot before it has only just landed.")
                    yield len(part)
        except StuckError:
            self._draft, self._has_orphans = 0, True
            with contextlib.suppress(StuckError):  # These parts may be what has filled etcd.
                self._write([delete(folder, _end(folder))])
            raise
        head = self._head._replace(
            size=self._head.size - then.size,
            covers=then.commit,
            covers_crc=then.crc,
            snapshot=name,
            snapshot_crc=crc,
        )
        self._draft, self._has_orphans = 0, True
        self._write(self._sweep(name), head)
        if self._head != head:
            raise StuckError("The snapshot before it has only just landed.")
        self._has_orphans, start = False, self._log  # From the start: a crash may have left some.
        for after in range(then.covers, then.commit, _RANGE):
            end = _key(self._log, min(after + _RANGE, then.commit) + 1)
            self._write([delete(start, end)])
            start = end
            yield STEP_BYTES

    def _sweep(self, keep: int) -> list[Etcd.Operation]:
        """Only along with a change of `head`, after which no other snapshot can still land."""
        kept = _key(self._snapshots, keep)
        return [delete(self._snapshots, kept), delete(_end(kept), _end(self._snapshots))]

    def _write(
        self,
        operations: list[Etcd.Operation],
        head: Head | None = None,
        follows: Head | None = None,
    ) -> bool:
        """Returns False, and takes note, if `head` is not what we thought."""
        epoch_key, term = self._election.epoch_key, self._election.term
        if not term:
            raise self._deposed("another server has taken it over")
        follows = follows or self._head
        same = holds(self._head_key, follows.encode())
        if follows == Head():
            same = unchanged(self._head_key, 0)
        outcome = self._client.transact(
            [holds(epoch_key, term), same],
            operations if head is None else [*operations, put(self._head_key, head.encode())],
            [get(epoch_key), get(self._head_key)],
        )
        if outcome.succeeded:
            if head is not None:
                self._head = head
            return True
        epoch, actual = found(outcome)
        if epoch.value != term:
            raise self._deposed("another server has taken it over")
        self._head = self._decode(actual.value) if actual.mod_revision else Head()
        return False

    def _deposed(self, why: str) -> DeposedError:
        self._election.end_term()
        return DeposedError(f"it no longer holds the journal in etcd: {why}")
