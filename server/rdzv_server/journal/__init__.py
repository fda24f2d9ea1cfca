"""Where the state is kept. `base` has the contract."""

import os
import re
from pathlib import Path

from rdzv_proto.text import quoted
from rdzv_server.journal.base import DeposedError, Journal, JournalError, LogError, StuckError, Tail
from rdzv_server.journal.memory import MemoryJournal
from rdzv_server.journal.sqlite import SqliteJournal

__all__ = [
    "DeposedError",
    "Journal",
    "JournalError",
    "LogError",
    "StuckError",
    "Tail",
    "open_journal",
]


def open_journal(state: str) -> Journal:
    """From the value of --state."""
    state = state.strip()
    if state.lower() == "memory":
        return MemoryJournal()
    if state.lower().startswith("etcd://"):
        from rdzv_server.journal import etcd

        return etcd.EtcdJournal(etcd.read_settings(state, os.environ))
    shown = quoted(state.rpartition("@")[2])  # Without a password, if there is one.
    # A slip such as "etcd:/host" must not quietly become a folder that no standby shares.
    if not state or "://" in state or state.lower().startswith("etcd:"):
        raise JournalError(
            f"--state takes a folder, 'memory' or etcd://HOST:PORT,HOST:PORT/PREFIX, not {shown}."
        )
    if re.search(r":\d+\s*(,|$)", state.partition("/")[0]):
        raise JournalError(
            f"--state {shown} looks like an address. For etcd, write etcd://HOST:PORT/PREFIX. "
            "For a folder of that name, write ./NAME."
        )
    return SqliteJournal(Path(state).expanduser())
