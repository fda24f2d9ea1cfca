"""The ways to the server, and one stream: ordered delivery, and gRPC's keepalive."""

from collections import deque

from rdzv._protocol.reconnect import RELAY, Answer, Target
from rdzv_proto.address import Address
from rdzv_server.core import Link

CLOSE = None  # In a pipe: the sender has closed its end.
_ACTIVE, _STANDBY, _NAME = (Address(host, 1) for host in ("127.0.0.1", "127.0.0.2", "head"))
_SLOW = 5.0  # Longer than a lease.


class Routes:
    """The client's `Network`. A name server may be slow, and a standby silent."""

    def __init__(self, process, session):
        self.process, self.session, self.world = process, session, process.world
        self.endpoints = self.world.random.choice([[_ACTIVE]] * 4 + [[_NAME], [_STANDBY, _ACTIVE]])
        self.active = Target(self.endpoints[-1], _ACTIVE)
        self.reconnect = None
        self._dialling = None

    def _later(self, delay, event, *details):
        def report():
            if self.session is self.process.session:
                event(*details, self.world.clock.now)

        self.process.soon(delay, report)

    def _obstacle(self, target):
        """How long it takes to fail, if it does."""
        if target.address == _STANDBY:
            return _SLOW
        if self.process.cut_off or self.world.server.core is None:
            return self.world.random.uniform(0.001, 0.2)
        return None

    def dial(self, target):
        if target == RELAY:
            self.process.dial_relay()
        elif (delay := self._obstacle(target)) is None:
            self.process.open_stream()
        else:
            self._dialling = object()
            self._later(delay, self._fail, self._dialling)

    def _fail(self, dialling, now):
        if dialling is self._dialling:
            self._dialling = None
            self.reconnect.closed(Answer("it does not answer"), now)

    def hang_up(self):
        if self._dialling is None:
            self.process.close_stream()
        else:
            self._later(0, self._fail, self._dialling)

    def look_up(self, name):
        delay = _SLOW if self.session.status.welcome else 0.001
        self._later(delay, self.reconnect.looked_up, name, [_ACTIVE], Answer())

    def probe(self, target):
        delay = self._obstacle(target)
        answer = Answer(state_id="state") if delay is None else Answer("it does not answer")
        self._later(delay or self.world.latency(), self.reconnect.probed, target, answer)


class Stream:
    def __init__(self, world, process):
        self.world, self.process, self.link = world, process, Link()
        self.up, self.down = deque(), deque()
        self.server_open = True
        self.greeted_at = None  # When the server read its Hello.

    @property
    def settled(self):
        """Nothing is on its way to the process."""
        return self.server_open and not self.down

    def put(self, data):
        self.send(self.up, data)

    def send(self, pipe, data):
        pipe.append(data)
        self.world.clock.after(self.world.latency(), self.deliver, pipe)

    def deliver(self, pipe):
        """One message, if it can pass now. If not, `flow` is called when the fault ends."""
        world, process = self.world, self.process
        if not pipe or process.cut_off:
            return
        if pipe is self.up:
            if not world.server.paused:
                world.server.arrive(self, pipe.popleft())
        elif process.running:
            process.arrive(self, pipe.popleft())

    def flow(self):
        for pipe in (self.up, self.down):
            for _ in pipe:
                self.world.clock.after(self.world.latency(), self.deliver, pipe)

    def arrive_late(self, hello):
        if self.world.server.core is not None and not self.process.gone:
            self.world.server.accept(self)
            self.send(self.up, hello)
            self.send(self.up, CLOSE)

    def reset(self):
        """What is on its way is lost, and both ends notice."""
        for pipe in (self.up, self.down):
            pipe.clear()
            self.send(pipe, CLOSE)

    def watch_silence(self):
        """Its process has just become frozen or cut off."""
        silence = self.process.silence
        remaining = self.world.timing.lease_ttl - (self.world.clock.now - self.process.spoke_at)
        delay = max(remaining, self.world.timing.keepalive)
        self.world.clock.after(delay, self._give_up, silence)

    def _give_up(self, silence):
        if self.process.silence is silence and self.server_open:
            if self.world.server.paused:
                self.world.clock.after(0.1, self._give_up, silence)
            else:
                self.up.clear()
                self.world.server.arrive(self, CLOSE)
                self.down.clear()
                self.send(self.down, CLOSE)
