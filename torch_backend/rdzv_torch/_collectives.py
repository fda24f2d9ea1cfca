"""The process groups of one store: how far they have come, and what they wait in."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch.distributed as dist

from rdzv_proto.v1.types_pb2 import GroupProgress, PendingOperation
from rdzv_torch import _frames, _gloo, _nccl, _recorder
from rdzv_torch._backends import backends, groups_on
from rdzv_torch._counters import Backends, Readings
from rdzv_torch._recorder import Counters, Entry

_GROUPS = 128  # What fits a heartbeat.
_PENDING = 32
# These complete on no rank before every rank of the group has entered them.
_NEED_ALL = (
    *("all_reduce", "allreduce", "all_gather", "_all_gather", "_allgather", "barrier"),
    *("all_to_all", "reduce_scatter", "_reduce_scatter"),
)


@dataclass(frozen=True)
class _Group:
    handle: Any
    ranks: list[int]  # Global, in the group's order.


class Collectives:
    def __init__(self, owns: Callable[[object], bool], world_size: int) -> None:
        self.sockets = _gloo.Sockets()
        self.readings = Readings()
        self.unregistered: dict[str, Any] = {}  # Groups of all ranks that torch does not list.
        self._owns = owns
        self._world_size = world_size
        self._states: dict[tuple[str, str], tuple[int, Counters]] = {}  # With the sequence number.
        self._moved: dict[tuple[str, str], float] = {}
        self._uids: dict[tuple[str, str], int] = {}  # NCCL's. No backend is kept alive here.
        self._captured: set[str] = set()
        self._places: dict[int, tuple[int, int]] = {}
        self._since: dict[int, float] = {}

    def _groups(self) -> dict[str, _Group]:
        everyone = range(self._world_size)
        groups = {name: _Group(one, list(everyone)) for name, one in self.unregistered.items()}
        world = dist.distributed_c10d._world
        for handle in groups_on(self._owns):
            with contextlib.suppress(KeyError):  # It is being made or destroyed.
                groups[world.pg_names[handle]] = _Group(handle, list(world.pg_group_ranks[handle]))
        return groups

    def _backends(self) -> Backends:
        groups = self._groups().items()
        return {(kind, name): b for name, one in groups for kind, b in backends(one.handle).items()}

    def nccl(self) -> dict[str, Any]:
        """The NCCL backends, by their groups' names."""
        return {name: one for (kind, name), one in self._backends().items() if kind == "nccl"}

    def sample(self, at_any_cost: bool = False) -> bool:
        """Returns whether any group has moved since the last sample."""
        live, now = self._backends(), time.monotonic()
        self.readings.update(live, at_any_cost)
        self._uids = {key: one.uid if key[0] == "nccl" else 0 for key, one in live.items()}
        states = {
            key: (_sequence(backend), self.readings.counters.get(key, Counters()))
            for key, backend in live.items()
        }
        self._moved = {
            key: self._moved[key] if self._states.get(key) == state else now
            for key, state in states.items()
        }
        moved, self._states = states != self._states, states

        places = _frames.places()
        self._since = {
            thread: self._since[thread] if not moved and self._places.get(thread) == place else now
            for thread, place in places.items()
        }
        self._places = places
        return moved

    def progress(self) -> list[GroupProgress]:
        """As of the last sample."""
        groups: dict[str, GroupProgress] = {}
        for (kind, name), (sequence, counters) in self._states.items():
            one = groups.setdefault(
                name, GroupProgress(group=name, captured=name in self._captured)
            )
            # gloo's sequence counts sends and receives too. On NCCL it is the counters that do.
            behind = counters.waiting and (kind == "gloo" or counters.enqueued == sequence)
            one.enqueued += counters.enqueued if behind else sequence
            one.completed += min(counters.completed, sequence) if behind else sequence
            one.activity += sequence + 2 * counters.enqueued + counters.completed
        return list(groups.values())[:_GROUPS]

    @property
    def exist(self) -> bool:
        return bool(self._states)

    def is_waiting(self) -> bool:
        """Whether the rank waits for its peers at this moment. Cheap."""
        visibly, in_cpp = _frames.main_thread()
        # gloo's threads can finish out of order, which leaves its counters unequal for a while.
        kinds = ("nccl", "gloo") if in_cpp else ("nccl",)
        return visibly or any(self.readings.under_way(kind, self._uids) for kind in kinds)

    def members(self) -> dict[str, list[int]]:
        return {name: group.ranks for name, group in self._groups().items()}

    def transferring(self, entries: list[tuple[str, Entry]], window: float) -> set[str]:
        """The groups with sends or receives among these entries, or for gloo in their time."""
        found = {entry.group for _, entry in entries if entry.p2p}
        for (kind, name), moved in self._moved.items():
            if kind == "gloo" and moved > time.monotonic() - window and self._states[kind, name][0]:
                # gloo numbers them, and records none.
                numbers = [e.number for k, e in entries if (k, e.group) == (kind, name)]
                if not numbers or any(b - a > 1 for a, b in itertools.pairwise(numbers)):
                    found.add(name)
        return found

    def nearest_timeout(self) -> float:
        """About when torch will give up the NCCL work that is under way, by the monotonic clock."""
        ends = [
            self._moved["nccl", name] + backend.options._timeout.total_seconds()
            for name, backend in self.nccl().items()
            if self._states.get(("nccl", name), (0, Counters()))[1].waiting
        ]
        return min(ends, default=math.inf)

    def gloo_time_left(self, operation: PendingOperation) -> float:
        """Until torch gives it up. A bare `work.wait()` may be on any group."""
        timeouts: list[float] = [
            backend.options._timeout.total_seconds()
            for (kind, name), backend in self._backends().items()
            if kind == "gloo" and operation.group in ("", name)
        ]
        return max(timeouts, default=0.0) - operation.age

    def stood_still(self) -> float:
        """The longest that a thread has stood where it may be blocked, as of the last sample."""
        now = time.monotonic()
        return now - min(self._since.values(), default=now)

    def inspected_entries(self) -> list[tuple[str, Entry]]:
        """Reading NCCL's queries CUDA events, which would spoil a graph that is being captured."""
        moved = max((when for (kind, _), when in self._moved.items() if kind == "nccl"), default=0)
        return self._entries(nccl=not _nccl.uses_graphs() or time.monotonic() > moved + 1)

    def _entries(self, nccl: bool = True) -> list[tuple[str, Entry]]:
        """With their backends' names."""
        live = self._backends()
        gloo = self.readings.gloo_entries() if any(kind == "gloo" for kind, _ in live) else []
        found = [("gloo", entry) for entry in gloo if ("gloo", entry.group) in live]
        return found + [("nccl", entry) for entry in (self.nccl_entries() if nccl else ())]

    def nccl_entries(self) -> list[Entry]:
        """It also finds out which groups are in CUDA graphs."""
        if not (nccl := self.nccl()):
            return []
        names = {backend.uid: name for name, backend in nccl.items()}
        sequences = {uid: _sequence(nccl[name]) for uid, name in names.items()}
        raw = [replace(e, group=names[e.uid]) for e in _recorder.entries("nccl") if e.uid in names]
        for uid, name in names.items():
            # A thread may be between taking a number and recording it.
            own = [entry for entry in raw if entry.uid == uid]
            settled = self._states.get(("nccl", name), (0,))[0] == sequences[uid]
            if _recorder.was_captured(own, sequences[uid] - (not settled)):
                self._captured.add(name)
        status = {
            uid: self.readings.counters.get(("nccl", names[uid]), Counters()) for uid in names
        }
        return _recorder.nccl_operations(raw, status)

    def pending(self, entries: list[tuple[str, Entry]] | None = None) -> list[PendingOperation]:
        """What has been entered and not finished, oldest first. Call `sample` just before."""
        groups, found = self._groups(), []
        for _, entry in self._entries() if entries is None else entries:
            if not entry.done and (group := groups.get(entry.group)):
                age = max(0.0, time.time() - entry.created_unix)
                peer = None if entry.peer is None else _global(group, entry.peer)
                found.append(
                    self._operation(entry.group, group, entry.name, entry.sequence, age, peer)
                )
        recorded = bool(found)
        for thread, blocked in _frames.blocked().items() if groups else ():
            age = time.monotonic() - self._since.get(thread, time.monotonic())
            if not blocked.known:
                if not (recorded and blocked.name == "wait"):
                    found.append(PendingOperation(name=blocked.name, age=age))
                continue
            handle = dist.group.WORLD if blocked.group is None else blocked.group
            for name, group in groups.items():
                if group.handle is handle and all(one.group != name for one in found):
                    peer = blocked.peer
                    if peer is None and blocked.group_peer is not None:
                        peer = _global(group, blocked.group_peer)
                    last = max(map(_sequence, backends(handle).values()), default=0)
                    sequence = 0 if blocked.p2p else last
                    found.append(self._operation(name, group, blocked.name, sequence, age, peer))
        return sorted(found or self._unrecorded(groups), key=lambda one: -one.age)[:_PENDING]

    def _unrecorded(self, groups: dict[str, _Group]) -> list[PendingOperation]:
        """What C++ has started on a gloo without a recorder, as DDP does in its backward pass.

        gloo's threads show that some group is busy. It is taken to be the one that moved last.
        """
        gloo = [key for key in self._states if key[0] == "gloo" and key[1] in groups]
        unrecorded = gloo and self.readings.counters.keys().isdisjoint(gloo)
        if not (unrecorded and _frames.inside_torch() and _gloo.seems_busy()):
            return []
        key = max(gloo, key=lambda key: (self._moved[key], self._states[key][0]))
        name, age = key[1], time.monotonic() - self._moved[key]
        return [self._operation(name, groups[name], "collective", self._states[key][0], age, None)]

    def _operation(
        self, name: str, group: _Group, call: str, sequence: int, age: float, peer: int | None
    ) -> PendingOperation:
        ranks = [] if len(group.ranks) == self._world_size else sorted(group.ranks)
        return PendingOperation(
            group=name, name=call, sequence=sequence, age=age, peer=peer, ranks=ranks
        )

    def completed_with(self, ranks: Iterable[int], since_unix: float) -> list[int]:
        """Those of the ranks that a collective needed which began since then, and has completed."""
        groups, connections, nccl = self._groups(), self.sockets.fewest(), self.nccl()
        proofs = {
            (kind, entry.group)
            for kind, entry in self._entries()
            if entry.done and entry.created_unix > since_unix and entry.group in groups
            if entry.name.startswith(_NEED_ALL)
        }
        alive: set[int] = set()
        for kind, name in proofs:
            # The recorder shows a failed collective as done.
            members = groups[name].ranks
            connected = connections.get("" if name in self.unregistered else name, 0)
            if connected >= len(members) - 1 if kind == "gloo" else not _nccl.error_of(nccl[name]):
                alive.update(members)
        return sorted(alive.intersection(ranks))

    def has_default_group(self) -> bool:
        return any(group.handle is dist.group.WORLD for group in self._groups().values())


def _global(group: _Group, rank: int) -> int | None:
    return group.ranks[rank] if 0 <= rank < len(group.ranks) else None


def _sequence(backend: Any) -> int:
    """How many collectives this rank has entered on it. That needs no recorder."""
    return getattr(backend, "_get_sequence_number_for_group", int)()
