"""A journal that keeps nothing."""

from collections.abc import Iterable, Iterator

from rdzv_server.journal.base import Journal, Tail


class MemoryJournal(Journal):
    """Every start is a new state with a new id, which is how clients learn that it forgot."""

    local = True

    def __str__(self) -> str:
        return "memory"

    def load(self, after: int) -> Tail:
        return Tail([], 0, from_scratch=True)

    def append(self, commit: int, entry: bytes) -> None:
        pass

    def snapshot(self, commit: int, entries: Iterable[bytes]) -> Iterator[int]:
        return iter(())

    def close(self) -> None:
        pass
