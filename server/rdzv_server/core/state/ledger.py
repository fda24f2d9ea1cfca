"""The durable state, and the only code that changes it.

Every change is a record. The live server and a replay apply it with the same function, so what
comes back after a restart is what was there before.
"""

from rdzv_proto import pace
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Born, Departed, Record, Wrote
from rdzv_proto.v1.types_pb2 import GenerationSummary
from rdzv_server.core.state import wire
from rdzv_server.core.state.archive import Diagnoses
from rdzv_server.core.state.config import Timing
from rdzv_server.core.state.drains import Drains
from rdzv_server.core.state.keyspace import Keyspace
from rdzv_server.core.state.leases import Leases
from rdzv_server.core.state.model import Generation, Job, Member
from rdzv_server.core.state.rounds import Rounds
from rdzv_server.core.state.transitions import DEAD, LEFT, transition

EPOCHS = 1024  # A client that missed more takeovers than this is told that its state is lost.


class Ledger:
    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self.jobs: dict[str, Job] = {}
        self.state_id = ""
        self.epochs: dict[int, int] = {}  # Each, oldest first, to the last commit before it.
        self.high_water = 0
        self.diagnoses, self.drains = Diagnoses(), Drains()

    def job(self, name: str) -> Job:
        if name not in self.jobs:
            self.jobs[name] = Job(name)
        return self.jobs[name]

    def has_seen(self, position: pb.Position, commit: int) -> bool:
        """Whether this state, now at `commit`, contains all that a client has seen."""
        if position.state_id != self.state_id:
            return False
        for epoch, before in reversed(self.epochs.items()):
            if epoch == position.epoch:
                return position.commit <= commit
            commit = before
        return False

    def apply(self, record: Record) -> None:
        kind = record.WhichOneof("kind")
        if kind == "began":
            self.state_id = record.began.state_id
            self.epochs[record.began.epoch] = record.began.after_commit
            if len(self.epochs) > EPOCHS:
                del self.epochs[next(iter(self.epochs))]
        elif kind == "high_water":
            self.high_water = record.high_water
        elif kind == "drain":
            self.drains.apply(record.drain)
        elif kind == "past":
            self._remember(self.job(record.job), record.past)
        elif kind == "unsealed":
            self.job(record.job).archive.add_unsealed(record.unsealed)
        elif kind == "spent":
            self.job(record.job).archive.spent = wire.copy(record.spent)
        elif kind == "born":
            self._seal(self.job(record.job), record.born)
        elif kind == "collected":
            self._collect(self.jobs.pop(record.job))
        elif (generation := self.jobs[record.job].generation) is None:
            raise ValueError(f"a record of kind {kind} before any seal")
        elif kind == "wrote":
            _write(generation, record.wrote)
        elif kind == "members":
            _add_members(generation, record.members)
        elif kind == "departed":
            _depart(generation, record.departed)
        elif kind == "ended":
            generation.summary = wire.copy(record.ended)
            if record.ended.state == GenerationSummary.FINISHED:
                _empty(generation)
        elif kind == "owed":
            reply = record.owed.reply
            for rank, request in zip(record.owed.ranks, record.owed.requests, strict=True):
                generation.members[rank].replies[request] = reply
        elif kind == "emptied":
            _empty(generation)
        elif kind == "saved":
            self.diagnoses.add(record.job, record.saved)
        else:
            raise ValueError("a record of an unknown kind")

    def _remember(self, job: Job, summary: GenerationSummary) -> None:
        if (dropped := job.archive.add_generation(summary)) is not None:
            self.diagnoses.forget(job.name, dropped)

    def _seal(self, job: Job, born: Born) -> None:
        if job.generation is not None:
            self._remember(job, born.previous)
            _empty(job.generation)
        summary = wire.copy(born.summary)
        ranks = pace.ranks_of(job.name, summary.elastic.max_size or summary.world_size)
        leases = Leases[Member](self._timing.for_job(summary.lease_ttl, ranks))
        job.generation = generation = Generation(job, leases, summary, born.progress_deadline)
        _add_members(generation, born)

    def _collect(self, job: Job) -> None:
        if (generation := job.generation) is not None:
            self.high_water = max(self.high_water, generation.number)
            for summary in (*job.archive.history, generation.summary):
                self.diagnoses.forget(job.name, summary.number)
            _empty(generation)
            job.generation = None


def _add_members(generation: Generation, born: Born) -> None:
    for rank, entry in enumerate(wire.copy(born).members, len(generation.members)):
        member = Member(generation, rank, entry.key, entry.process)
        generation.members.append(member)
        generation.by_key[member.key] = member


def _empty(generation: Generation) -> None:
    """Frees the bulk now: members and their generation form cycles, which are collected late."""
    generation.members, generation.by_key, generation.left = [], {}, []
    generation.keys, generation.holders, generation.rounds = Keyspace(), {}, Rounds()
    generation.watchers, generation.gone, generation.old_clients = {}, set(), set()
    generation.presumed, generation.voucher = {}, None
    generation.leases.revoke_all()


def _depart(generation: Generation, departed: Departed) -> None:
    member = generation.members[departed.rank]
    if departed.HasField("death"):
        member.state, member.death = transition(member.state, DEAD), wire.copy(departed.death)
    else:
        member.state = transition(member.state, LEFT)
        member.replies.clear()
        generation.left.append(member)
        generation.rounds.leave(member.rank)


def _write(generation: Generation, wrote: Wrote) -> None:
    keys, effect = generation.keys, wrote.effect
    if effect == Wrote.PUT:
        for key, value in zip(wrote.keys, wrote.values, strict=True):
            keys.put(key, value)
    elif effect == Wrote.APPEND:
        keys.put(wrote.keys[0], keys.values.get(wrote.keys[0], b"") + wrote.values[0])
    elif effect == Wrote.DELETE:
        keys.delete(wrote.keys[0])
    elif effect == Wrote.PUSH:
        for value in wrote.values:
            keys.push(wrote.keys[0], value)
    elif effect == Wrote.POP:
        keys.pop(wrote.keys[0])
    elif effect == Wrote.LOCK:
        generation.holders[wrote.keys[0], wrote.keys[1]] = (wrote.rank, wrote.request)
    elif effect == Wrote.UNLOCK:
        del generation.holders[wrote.keys[0], wrote.keys[1]]
    elif effect == Wrote.ARRIVE:
        result, answered = generation.rounds.arrive(wrote, generation.size, len(generation.left))
        for rank, request in answered.items():
            generation.members[rank].replies[request] = result
    elif effect == Wrote.WITHDRAW:
        generation.rounds.withdraw(wrote.keys[0], wrote.round, wrote.rank)
    elif effect == Wrote.DONE:
        generation.members[wrote.rank].done = True
    elif effect == Wrote.PART:
        keys.parts += wrote.values
    replies = generation.members[wrote.rank].replies
    if wrote.HasField("reply"):
        replies[wrote.request] = wrote.reply
    # Acknowledgements have no record of their own, so a replay learns of them here.
    while replies and (oldest := next(iter(replies))) < wrote.settled_below:
        del replies[oldest]
