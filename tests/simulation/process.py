"""A rank or an elastic node: the real client protocol, and what can befall its process."""

from rdzv._policy import Action, decide
from rdzv._protocol import frames
from rdzv._protocol.deadlines import Deadlines
from rdzv._protocol.reconnect import Reconnect
from rdzv._protocol.session import Session
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.relay_pb2 import Route
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.membership.joining import key_of
from tests.simulation.host import EXITED, Host
from tests.simulation.network import CLOSE, Routes, Stream
from tests.simulation.workload import Workload


class Process(Host):
    def __init__(self, world, join):
        super().__init__(world, f"pid {join.process.pid}")
        self.join, self.relay = join, world.relay_for(self)
        self._presence = None  # Its earlier connection to the relay.
        self.enter()

    @property
    def relayed(self):
        return self._reconnect.relayed

    def enter(self):
        """Joins, and so leaves any earlier membership."""
        join = pb.Join.FromString(self.join.SerializeToString())
        if self.session is not None:
            join.previous_member_id = self.session.member_id
            self.session.leave()
        self._hang_up()
        self._keep(None)
        self.session = Session(join, self.world.random.randbytes(16))
        join.withdraws = self.world.random.random() >= self.world.released_clients
        self.workload = None
        self.world.promises.processes[key_of(self.session.member_id)] = self
        routes = self._routes = Routes(self, self.session)
        self._reconnect = Reconnect(
            self.session, routes.endpoints, routes, self.world.random.random
        )
        self._deadlines = Deadlines(self.session, "the server")
        routes.reconnect = self._reconnect
        self._reconnect.relayed = self.session.prompted = self.relay is not None
        self.flush()

    def give_up_on_a_hello(self, delay):
        """A stream that the client abandons at once, and whose first message arrives late."""
        if self.running and isinstance(self.stream, Stream) and not self.session.status.over:
            stale = Stream(self.world, self)
            self.session.opened()
            self.clock.after(delay, stale.arrive_late, self.session.outgoing(self.clock.now))
            self.close_stream()

    def _due(self, now):
        return self._deadlines.check_all(now)

    def _on_message(self, before):
        session = self.session
        if session.status is not before:
            self._take_news(session)
        if session.vouch is not None:
            self._vouch(session, *session.vouch)

    def _vouch(self, session, question, arrived):
        """A job that trains completes collectives for as long as all its ranks run."""
        peers = self.world.promises.peers(self)
        last = min(arrived if peer.running else peer.stopped_at for peer in peers)
        proven = self.world.trains and last >= arrived - question.within
        self.world.vouched |= proven and last >= arrived - self.world.timing.lease_ttl
        session.answer_vouch(question, question.ranks[:] if proven else [])

    def _take_news(self, session):
        world = self.world
        if session.status.sealed is not None and self.workload is None:
            self.clock.note(
                self.name,
                f"rank {session.status.sealed.rank} of {session.status.sealed.generation}",
            )
            world.promises.told_sealed(self)
            self.workload = Workload(self)
        if session.status.over:
            self.clock.note(self.name, session.status.error.message)
            world.promises.told_over(self)
        if self.join.HasField("elastic") and not session.status.left:
            fenced = session.status.over and session.status.error.code == Error.FENCED
            if fenced or decide(session.status, self.clock.now).action is not Action.CONTINUE:
                self.soon(world.random.uniform(0, 0.5), self._enter_again, session)
                return
        if session.status.over:
            self.end(EXITED)

    def _enter_again(self, session):
        if session is self.session:
            self.enter()

    def end(self, state):
        super().end(state)
        self._keep(None)

    # What rdzv._transport.relayed does.

    def dial_relay(self):
        self.stream = self.relay.connect(self)

    def _keep(self, line):
        if self._presence is not None:
            self._presence.put(CLOSE)
        self._presence = line

    def hear_from_relay(self, line, kind, body):
        """With no kind, the relay has failed."""
        if line is not self.stream:
            return
        if kind == frames.MESSAGE:
            self._keep(None)
            self.arrive(line, body)
        elif kind == frames.BEAT:
            self.session.prompt()
        elif kind == frames.ROUTE and Route.FromString(body).address:
            self._reconnect.relay_reaches(self._routes.active)
        elif kind == frames.CLOSED:
            self._keep(line)
            self.arrive(line, CLOSE)
        elif kind is None:
            self.clock.note(self.name, "goes around its relay")
            self._hang_up()
            self._keep(None)
            self.session.prompted = False
            self._reconnect.relay_failed(self.clock.now)
