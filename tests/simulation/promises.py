"""The promises, judged from outside the core: by what really befell each process."""

from dataclasses import dataclass, field

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Error, GenerationSummary
from rdzv_server.core.membership import sealing
from tests.simulation import launches
from tests.simulation.host import KILLED
from tests.simulation.linearizability import linearizable

_STATE = GenerationSummary


@dataclass
class History:
    """What the members of one generation saw."""

    operations: dict = field(default_factory=dict)
    ranks: dict = field(default_factory=dict)
    lock_holder: object = None
    fenced_at: float = float("inf")  # When somebody first learnt of a later generation.


def same_status(name, session, link):
    """What a client believes is what the server holds."""
    if (member := link.member) is not None:
        generation = member.generation
        ended = pb.Ended(cause=generation.summary.cause, peers_gone=bool(generation.gone))
        held = {
            "sealed": pb.Sealed(
                generation=generation.number, rank=member.rank, world_size=generation.size
            ),
            "ended": None if generation.running else ended,
            "regather": pb.ServerMessage.FromString(b"".join(generation.regather or ())).regather,
            "watched": {key for key in session.join.watch if key in generation.keys},
            "spare": False,
            "cause": generation.presumed_cause() if generation.presumed else ended.cause,
        }
        assert member.withdraws or not generation.presumed, f"{name} cannot hear of a withdrawal"
        assert member not in generation.presumed, f"{name} is back, and still presumed dead"
    elif link.joiner is not None:
        held = {"sealed": None, "spare": link.joiner.gathering.spare}
    else:
        return
    believed = {field: getattr(session.status, field) for field in held}
    assert believed == held, f"{name} has another status than the server: {believed}, not {held}"


def _somebody_can_still_arrive(generation, one):
    done = {member.rank for member in generation.left} | set(one.arrivals)
    assert one.result is None or len(done) < generation.size, "a broadcast is open for ever"


def _a_victim_is_not_blamed(generation, now):
    """Not while another member has reported an exception of its own, at about the same time."""
    cause, settling = generation.summary.cause, generation.timing.settling
    if cause.consequence and generation.failed_at is not None and not generation.terms.elastic:
        for member in generation.members:
            death, parting = member.death, member.parting
            if death and death.kind == Cause.REPORTED and not death.consequence:
                in_time = death.time_unix < cause.time_unix + settling / 2
                assert not (in_time and now > parting.since + 0.5), "a victim is the first cause"


class Promises:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.processes = {}  # By member key.
        self._histories = {}
        self._decided = {}  # By job and number: its processes, by rank.
        self._sessions = {}  # The same processes' sessions at that time.
        self._stored = {}  # The same, once it is on the disk.
        self._number = {}  # By job: the latest that the server has decided on.
        self._latest = {}  # By job: the highest number on the disk.

    def history(self, job, number):
        return self._histories.setdefault((job, number), History())

    def peers(self, process):
        return self._decided[process.join.job, process.session.status.sealed.generation]

    # When the server decides something.

    def decided(self, record):
        kind = record.WhichOneof("kind")
        if kind == "born":
            members = [self.processes[member.key] for member in record.born.members]
            self._nobody_dead_is_sealed_in(members)
            launches.never_mix(self.world, members)
            if record.born.previous.cause.kind == Cause.SUPERSEDED:
                self._the_living_are_not_fenced(record, members)
            if record.born.summary.elastic.min_size:
                self._elastic_terms_hold(record, members)
            self._decided[record.job, record.born.summary.number] = members
            self._sessions[record.job, record.born.summary.number] = [m.session for m in members]
            self._number[record.job] = record.born.summary.number
        elif kind == "departed" and record.departed.death.kind in (Cause.CLOSED, Cause.SILENT):
            self._busy_is_not_dead(record)
        elif kind == "ended" and record.ended.state == _STATE.FAILED:
            assert not self.world.healthy, f"a healthy job failed: {record.ended.cause.summary}"

    def _nobody_dead_is_sealed_in(self, members):
        last_arrival = max(member.served.greeted_at for member in members)
        life = sealing.answer_life(self.world.server.core._ctx, len(members))
        for member in members:
            assert member.served.server_open, f"{member.name} was sealed in with no connection"
            assert member.spoke_at >= last_arrival, f"{member.name} was sealed in unasked"
            if not self.world.delays_messages:
                age = self.clock.now - member.spoke_at
                assert age <= life + 0.1, f"{member.name} was sealed in on an old answer"

    def _the_living_are_not_fenced(self, record, successors):
        if any(process.join.takeover for process in successors):
            return
        earlier = self._decided[record.job, record.born.previous.number]
        recently = self.clock.now - 1.0
        if self.world.absence == "cut off" and len(earlier) > 1:
            number = record.born.previous.number
            raise AssertionError(f"generation {number} was fenced while it lived, and trained")
        troubled = [
            process
            for process in earlier
            if not process.running or process.cut_off or process.troubled_until > recently
        ]
        # A node that is joining again has given its membership up.
        sessions = self._sessions[record.job, record.born.previous.number]
        troubled += [process for process in earlier if process.session not in sessions]
        assert troubled, f"generation {record.born.previous.number} was fenced while it lived"

    def _elastic_terms_hold(self, record, members):
        elastic = record.born.summary.elastic
        assert elastic.min_size <= len(members) <= elastic.max_size
        earlier = self._decided.get((record.job, record.born.previous.number), [])
        survivors = [process for process in members if process in earlier]
        if all(self.was_told(record.job, record.born.previous.number, p) for p in survivors):
            kept = [p for p in survivors if earlier.index(p) < len(members)]
            assert all(members[earlier.index(p)] is p for p in kept), "a survivor changed its rank"

    def was_told(self, job, number, process):
        return process in self.history(job, number).ranks.values()

    def _busy_is_not_dead(self, record):
        # The next seal may be in the same step, so the server's generation may be another.
        number = self._number[record.job]
        process = self._decided[record.job, number][record.departed.rank]
        member, sealed = process.served.link.member, process.session.status.sealed
        if process.served.server_open and member and member.generation.number == number:
            raise AssertionError(f"{process.name} was declared dead while connected")
        if sealed and sealed.generation == number:
            away = self.clock.now - process.disconnected_at
            assert away >= self.world.timing.reconnect_grace - 1e-6, f"{process.name} had no grace"

    def restarted(self):
        """What was decided and not stored is forgotten."""
        self._number = dict(self._latest)

    def stored(self, record):
        if record.WhichOneof("kind") == "born":
            number = record.born.summary.number
            assert number > self._latest.get(record.job, 0), f"generation {number} was used twice"
            self._latest[record.job] = number
            self._stored[record.job, number] = [self.processes[m.key] for m in record.born.members]

    # When a process learns something.

    def told_sealed(self, process):
        job, sealed = process.join.job, process.session.status.sealed
        members = self._stored.get((job, sealed.generation))
        assert members, f"{process.name} was told of a seal that is not on the disk"
        assert members[sealed.rank] is process and len(members) == sealed.world_size
        assert process.join.HasField("elastic") or sealed.rank == process.join.rank
        assert len({member.join.run_id for member in members}) == 1, "two launches were mixed"
        self.history(job, sealed.generation).ranks[sealed.rank] = process
        for (other_job, number), history in self._histories.items():
            if other_job == job and number < sealed.generation:
                history.fenced_at = min(history.fenced_at, self.clock.now)

    def told_over(self, process):
        error = process.session.status.error
        assert error.code in (Error.FENCED, Error.JOIN, Error.JOB_FINISHED), error.message

    def succeeded(self, history, operation):
        assert operation.start <= history.fenced_at, f"a fenced member's {operation} succeeded"

    # After every step of the server, and at the end.

    def after_step(self, jobs):
        for job in jobs.values():
            if (generation := job.generation) and generation.members:
                linked = sum(member.in_contact for member in generation.members)
                assert generation.connected == linked
                _a_victim_is_not_blamed(generation, self.world.server.core._ctx.now)
                assert generation.running or not generation.blocked, "somebody waits for the dead"
                for rounds in generation.rounds.by_name.values():
                    for one in rounds.values():
                        _somebody_can_still_arrive(generation, one)

    def while_quiet(self):
        """Of every process with nothing on its way to it."""
        for process in self.world.processes:
            stream = process.stream
            if stream and stream.settled and not stream.link.unread:
                same_status(process.name, process.session, stream.link)

    def at_the_end(self):
        """All faults have been over for long enough for every lease to run out."""
        for (job, number), history in self._histories.items():
            for key, operations in history.operations.items():
                assert linearizable(operations), f"{job}, generation {number}, {key}: {operations}"
        self.while_quiet()
        living = [process for process in self.world.processes if not process.gone]
        for process in living:
            if process.workload is not None and not process.join.HasField("elastic"):
                self._nobody_waits_for_the_dead(process)
        self._complete_gatherings_are_settled(
            [p for p in living if p.session.status.sealed is None]
        )
        nodes = [process for process in living if process.join.HasField("elastic")]
        for job in {node.join.job for node in nodes}:
            self._elastic_nodes_have_converged([node for node in nodes if node.join.job == job])

    def _nobody_waits_for_the_dead(self, process):
        session = process.session
        assert not process.workload.blocked, f"{process.name} is blocked for ever"
        peers = self._stored[process.join.job, session.status.sealed.generation]
        if any(peer.state == KILLED and not peer.session.status.leaving for peer in peers):
            assert session.status.cause.kind, f"{process.name} was never told of a death"

    def _complete_gatherings_are_settled(self, joiners):
        ranks = {}
        for join in (process.join for process in joiners if not process.join.HasField("elastic")):
            terms = join.job, launches.of(join), join.run_id, join.world_size
            ranks.setdefault(terms, set()).add(join.rank)
        for (job, *_, size), present in ranks.items():
            assert len(present) < size, f"a complete gathering of {job} was left waiting"

    def _elastic_nodes_have_converged(self, nodes):
        if len(nodes) >= (elastic := nodes[0].join.elastic).min_size:
            sealed = [node.session.status for node in nodes if node.session.status.sealed]
            expected = min(len(nodes), elastic.max_size)
            assert len(sealed) == expected, f"{len(sealed)} of {len(nodes)} nodes are in the job"
            assert {(s.sealed.world_size, s.ended) for s in sealed} == {(expected, None)}
