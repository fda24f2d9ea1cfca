"""Where the state is kept. `base` has the contract."""

from pathlib import Path

from rdzv_server.journal.base import DeposedError, Journal, JournalError, StuckError, Tail
from rdzv_server.journal.memory import MemoryJournal
from rdzv_server.journal.sqlite import SqliteJournal

__all__ = ["DeposedError", "Journal", "JournalError", "StuckError", "Tail", "open_journal"]


def open_journal(state: str) -> Journal:
    """From the value of --state."""
    state = state.strip()
    if state.lower() == "memory":
        return MemoryJournal()
    if not state or "://" in state:
        raise JournalError(f"--state takes a folder or 'memory', not {state!r}.")
    return SqliteJournal(Path(state).expanduser())
