"""Builds what the diagnosis is given: a job's status, and its ranks' answers."""

from rdzv_proto.v1.admin_pb2 import JobStatus, MemberStatus
from rdzv_proto.v1.types_pb2 import Cause, GenerationSummary, Inspection
from rdzv_server.diagnosis import diagnose

NOW = 1_800_000_000.0


class Job:
    """Every rank is alive, answers, and reports no progress, until it is told otherwise."""

    def __init__(self, size):
        self.status = JobStatus(job="resnet", lease_ttl=15, now_unix=NOW)
        self.status.generation.MergeFrom(
            GenerationSummary(number=3, world_size=size, state=GenerationSummary.RUNNING)
        )
        self.answers = {rank: Inspection() for rank in range(size)}
        for rank in range(size):
            process = {"host": f"gpu-{rank:02}", "pid": 100 + rank}
            self.status.members.add(rank=rank, state=MemberStatus.ALIVE, process=process)
            self.at([rank], "step", 52)

    def others(self, *ranks):
        return [m.rank for m in self.status.members if m.rank not in ranks]

    def at(self, ranks, function, line):
        for rank in ranks:
            del self.answers[rank].stacks[:]
            frames = self.answers[rank].stacks.add(thread="MainThread").frames
            frames.add(file="/src/train.py", line=line, function=function)
            frames.add(file="/venv/site-packages/torch/x.py", line=1, function="inner")
        return self

    def pending(self, ranks, name, sequence=0, age=41, group="0", peer=None, of=()):
        for rank in ranks:
            self.answers[rank].pending.add(
                group=group, name=name, sequence=sequence, age=age, peer=peer, ranks=of
            )
        return self

    def waits(self, ranks, call, key, age=41, polling=False):
        for rank in ranks:
            self.status.members[rank].waits.add(call=call, key=key, age=age, polling=polling)
        return self

    def progress(self, ranks, unmoved, step=None, counters=None):
        for rank in ranks:
            member = self.status.members[rank]
            member.unmoved_for = unmoved
            if step is not None:
                member.progress.step = step
            if counters:
                member.progress.groups.add(group="0", enqueued=counters[0], completed=counters[1])
            if rank in self.answers:
                self.answers[rank].progress.CopyFrom(member.progress)
        return self

    def state(self, ranks, state, silent=20):
        for rank in ranks:
            self.status.members[rank].state = state
            self.status.members[rank].silent_for = silent
            del self.answers[rank]
        return self

    def die(self, rank, at, summary, traceback=""):
        cause = Cause(rank=rank, time_unix=NOW + at, summary=summary, traceback=traceback)
        self.state([rank], MemberStatus.DEAD).status.members[rank].cause.CopyFrom(cause)
        return cause

    def end(self, state, cause=None):
        self.status.generation.MergeFrom(
            GenerationSummary(state=state, cause=cause, ended_unix=NOW - 60)
        )
        return self

    def gathering(self, size, present, reason):
        joiners = [{"rank": rank} for rank in present]
        self.status.gatherings.add(world_size=size, joiners=joiners, age=90, reason=reason)
        return self

    def why(self):
        return diagnose(self.status, self.answers)
