"""torch's flight recorder, which gloo and NCCL each keep. Where torch has none, it is empty."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch._C import _distributed_c10d as c10d

DUMPS = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace"}

Key = tuple[str, int]  # The backend, and its number for a group in this process.


class Counters(NamedTuple):
    enqueued: int
    completed: int


@dataclass(frozen=True)
class Entry:
    key: Key
    group: str
    name: str  # "all_reduce", "send", ...
    sequence: int  # 0 for send and receive.
    peer: int | None  # A rank of the group.
    created_unix: float
    done: bool


def _dump(backend: str, entries: bool) -> dict[str, Any]:
    try:
        # Made by torch, in this process, a moment ago.
        return dict(pickle.loads(getattr(c10d, DUMPS[backend])(entries, False, False)))
    except (AttributeError, TypeError, RuntimeError):
        return {}


def counters() -> dict[Key, Counters]:
    """Cheap, and makes no CUDA call."""
    return {
        (backend, int(number)): Counters(
            max(0, int(status["last_enqueued_collective"])),
            max(0, int(status["last_completed_collective"])),
        )
        for backend in DUMPS
        for number, status in _dump(backend, entries=False).get("pg_status", {}).items()
    }


def entries(backends: Iterable[str] = DUMPS) -> list[Entry]:
    """The latest operations, oldest first. It holds the GIL for tens of milliseconds.

    For NCCL it also queries the CUDA events of unfinished work, so it is not for a healthy job.
    """
    return [
        parse(backend, entry)
        for backend in backends
        for entry in _dump(backend, entries=True).get("entries", [])
    ]


def parse(backend: str, entry: dict[str, Any]) -> Entry:
    # "gloo:all_reduce", "nccl:send 0->1", "nccl:recv 1<-0"
    name, _, route = entry["profiling_name"].rpartition(":")[2].partition(" ")
    other = route.replace("<-", "->").rpartition("->")[2]
    p2p = entry.get("is_p2p", False)
    return Entry(
        key=(backend, entry["pg_id"]),
        group=entry["process_group"][0],
        name=name,
        sequence=0 if p2p else entry["collective_seq_id"],
        peer=int(other) if other.isdigit() else None,
        created_unix=entry["time_created_ns"] / 1e9,
        done=entry["retired"] or entry["state"] == "completed",
    )
