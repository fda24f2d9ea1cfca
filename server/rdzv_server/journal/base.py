"""What the server needs of a journal.

A journal stores opaque entries under the commit numbers 1, 2, 3, ... and at most one snapshot,
which stands for all entries up to its commit. Any number of servers may read it; the one that has
acquired it may write. Its methods block. The server calls them one at a time, not always from the
same thread. Only `sure` and `holds` may be called meanwhile.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

# Of everything that a journal stores, the records of journal.proto included. Formats 2 and 3 only
# add: kinds of record, an empty table and a file. A server migrates with its first write.
FORMAT_VERSION = 3

STEP_BYTES = 2**18  # What a step of a snapshot counts as, if it deletes and does not write.


class JournalError(Exception):
    """The journal cannot be used, and a person must act. The message says why and how."""


class StuckError(Exception):
    """The call failed for now (a full disk, no quorum). The very same call may be tried again."""


class LogError(StuckError):
    """The log is gone, damaged or out of room. `rewrite` may succeed where `append` cannot."""


class DeposedError(Exception):
    """This server no longer holds the journal. It must forget what it has not committed."""


@dataclass(frozen=True)
class Tail:
    """What a reader needs to catch up."""

    # Read as they are asked for, before any other call. Damage may show only after the last.
    entries: Iterable[bytes]
    commit: int  # The last commit that the entries cover.
    from_scratch: bool  # The entries start with a snapshot: drop what was read before.


class Space(NamedTuple):
    capacity: float = math.inf  # The bytes that the journal may take in all, without the reserve.
    free: float = math.inf  # The bytes that `rewrite` can use.


class Journal(ABC):
    # Its appends need no network, so a quick one may be made on the event loop's thread.
    local: ClassVar[bool] = False

    @abstractmethod
    def __str__(self) -> str:
        """Where it is, for the log."""

    def acquire(self, wait: float) -> bool:
        """Tries for up to `wait` seconds to become the writer, also after having been deposed."""
        return True  # Unless it is shared, a journal is held from the moment it is opened.

    def sure(self) -> bool:
        """Whether nobody else can be the writer at this instant. Never blocks; any thread."""
        return True

    def holds(self) -> bool:
        """Whether a writer that is not `sure` should wait to be, rather than step down."""
        return self.sure()

    @abstractmethod
    def load(self, after: int) -> Tail:
        """Everything committed after `after`, which is 0 or the commit of the last Tail."""

    @abstractmethod
    def append(self, commit: int, entry: bytes) -> None:
        """Makes the next entry durable, provided that this server is still the writer."""

    @abstractmethod
    def snapshot(self, commit: int, entries: Iterable[bytes]) -> Iterator[int]:
        """Replaces everything up to `commit`, the latest one, all at once or not at all.

        The work is done by iterating, in short steps that each give the bytes written. Entries may
        be appended between any two steps, and the rest may be left undone.
        """

    def rewrite(self, commit: int, entries: Iterable[bytes]) -> None:
        """After a LogError: stores the state as of `commit` in place of all that was there."""
        raise NotImplementedError

    def check(self) -> None:  # noqa: B027
        """Raises what `append` would, if what was stored is no longer there."""

    def space(self) -> Space:
        return Space()

    @abstractmethod
    def close(self) -> None:
        """Lets another server acquire the journal without delay."""
