"""The shortest list of records that rebuilds a ledger.

`capture` runs on the event loop, so it only copies references to what may change. Everything else
happens as the pieces are asked for, and no piece takes long to make.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rdzv_proto.encoding import field
from rdzv_proto.v1.journal_pb2 import Began, Born, Departed, Entry, Owed, Record, Saved, Wrote
from rdzv_proto.v1.types_pb2 import GenerationSummary, Unsealed
from rdzv_server.core.state.ledger import Ledger
from rdzv_server.core.state.model import Generation, LockKey, Member
from rdzv_server.core.state.transitions import PRESENT

_PIECE_BYTES = 2**18
_BATCH = 1024  # Keys or members in one record, and records in one piece.


class _Round(NamedTuple):
    name: bytes
    number: int
    kind: int
    arrivals: dict[int, int]
    values: dict[int, bytes]


def capture(ledger: Ledger) -> Iterator[bytes]:
    """Encoded entries for the state as of this call. They may be read later, in another thread."""
    head = [
        Record(began=Began(state_id=ledger.state_id, epoch=epoch, after_commit=before))
        for epoch, before in ledger.epochs.items()
    ]
    head += [Record(drain=drain) for drain in ledger.drains]
    parts: list[Iterable[Record]] = [head, [Record(high_water=ledger.high_water)]]
    for name, job in ledger.jobs.items():
        archive = job.archive
        if archive.history or archive.unsealed:
            parts.append(_archive(name, list(archive.history), list(archive.unsealed)))
        if archive.spent is not None:
            parts.append([Record(job=name, spent=archive.spent)])
        if job.generation is not None:
            parts += _generation(name, job.generation)
    parts.append(_diagnoses(dict(ledger.diagnoses.by_key)))
    return _pieces(itertools.chain.from_iterable(parts))


def _archive(job: str, past: list[GenerationSummary], unsealed: list[Unsealed]) -> Iterator[Record]:
    yield from (Record(job=job, past=summary) for summary in past)
    yield from (Record(job=job, unsealed=launch) for launch in unsealed)


def _diagnoses(saved: dict[tuple[str, int, bool], bytes]) -> Iterator[Record]:
    for (job, number, at_failure), data in saved.items():
        yield Record(job=job, saved=Saved(generation=number, at_failure=at_failure, diagnosis=data))


def _generation(job: str, generation: Generation) -> list[Iterable[Record]]:
    members, keys = list(generation.members), generation.keys
    born = _born(job, generation.summary, generation.progress_deadline, members)
    if not members:
        return [born]
    rounds = [
        _Round(name, number, one.kind, dict(one.arrivals), dict(one.values))
        for name, by_number in generation.rounds.by_name.items()
        for number, one in by_number.items()
    ]
    gone = [member for member in members if member.state is not PRESENT]
    return [
        born,
        _locks(job, dict(generation.holders)),
        _arrivals(job, rounds),
        (
            Record(job=job, wrote=Wrote(effect=Wrote.DONE, rank=rank))
            for rank in [member.rank for member in members if member.done]
        ),
        _owed(job, _kept_replies(generation)),
        # A member's death, like its key and its process, is set only once.
        (Record(job=job, departed=Departed(rank=m.rank, death=m.death)) for m in gone),
        _keys(job, list(keys.values), list(keys.values.values())),
        _queues(job, {key: list(queue) for key, queue in keys.queues.items()}),
    ]


def _born(
    job: str, summary: GenerationSummary, deadline: float, members: list[Member]
) -> Iterator[Record]:
    def batch(first: int) -> list[Born.Member]:
        return [Born.Member(key=m.key, process=m.process) for m in members[first : first + _BATCH]]

    yield Record(job=job, born=Born(summary=summary, members=batch(0), progress_deadline=deadline))
    for first in range(_BATCH, len(members), _BATCH):
        yield Record(job=job, members=Born(members=batch(first)))


def _locks(job: str, holders: dict[LockKey, tuple[int, int]]) -> Iterator[Record]:
    for lock, (rank, ticket) in holders.items():
        yield Record(job=job, wrote=Wrote(effect=Wrote.LOCK, keys=lock, rank=rank, request=ticket))


def _arrivals(job: str, rounds: list[_Round]) -> Iterator[Record]:
    for one in rounds:
        common: Any = {"keys": [one.name], "round": one.number, "meeting_kind": one.kind}
        for rank, request in one.arrivals.items():
            values = [one.values[rank]] if rank in one.values else []
            wrote = Wrote(**common, effect=Wrote.ARRIVE, rank=rank, request=request, values=values)
            yield Record(job=job, wrote=wrote)


def _kept_replies(generation: Generation) -> dict[int, dict[int, bytes]]:
    return {member.rank: member.replies.copy() for member in generation.members if member.replies}


def _owed(job: str, replies: dict[int, dict[int, bytes]]) -> Iterator[Record]:
    # An all-gather's result is stored once, not once a member.
    by_reply: dict[bytes, tuple[list[int], list[int]]] = {}
    for rank, kept in replies.items():
        for request, reply in kept.items():
            ranks, requests = by_reply.get(reply) or by_reply.setdefault(reply, ([], []))
            ranks.append(rank)
            requests.append(request)
    for reply, (ranks, requests) in by_reply.items():
        yield Record(job=job, owed=Owed(reply=reply, ranks=ranks, requests=requests))


def _keys(job: str, keys: list[bytes], values: list[bytes]) -> Iterator[Record]:
    batch: dict[bytes, bytes] = {}
    size = 0
    for index, key in enumerate(keys):
        value, values[index] = values[index], b""  # If it was overwritten since, it is freed now.
        if len(value) > _PIECE_BYTES:
            if batch:  # The parts belong to the first key of the next PUT.
                yield _put(job, batch)
                batch, size = {}, 0
            *early, last = range(0, len(value), _PIECE_BYTES)
            for start in early:
                part = value[start : start + _PIECE_BYTES]
                yield Record(job=job, wrote=Wrote(effect=Wrote.PART, values=[part]))
            value = value[last:]
        batch[key] = value
        size += len(key) + len(value)
        if size >= _PIECE_BYTES or len(batch) == _BATCH:
            yield _put(job, batch)
            batch, size = {}, 0
    if batch:
        yield _put(job, batch)


def _put(job: str, pairs: dict[bytes, bytes]) -> Record:
    return Record(job=job, wrote=Wrote(effect=Wrote.PUT, keys=pairs, values=pairs.values()))


def _queues(job: str, queues: dict[bytes, list[bytes]]) -> Iterator[Record]:
    for key, items in queues.items():
        items.reverse()
        while items:
            yield Record(job=job, wrote=Wrote(effect=Wrote.PUSH, keys=[key], values=[items.pop()]))


def _pieces(records: Iterable[Record]) -> Iterator[bytes]:
    piece: list[bytes] = []
    size = 0
    for record in records:
        piece.append(field(Entry.RECORDS_FIELD_NUMBER, record.SerializeToString()))
        size += len(piece[-1])
        if size >= _PIECE_BYTES or len(piece) == _BATCH:
            yield b"".join(piece)
            piece, size = [], 0
    if piece:
        yield b"".join(piece)
