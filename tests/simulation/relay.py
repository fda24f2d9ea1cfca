"""A node's relay, and its stream's other end: the real uplink and the real channels."""

import math
from collections import deque

from rdzv._protocol import frames
from rdzv._protocol.reconnect import Reconnect
from rdzv._protocol.uplink import Uplink
from rdzv_proto import presence
from rdzv_proto.v1.relay_pb2 import Greeting, Route
from rdzv_server.core import Link
from rdzv_server.rpc.channels import Channels
from tests.simulation.host import FROZEN, KILLED, Host
from tests.simulation.network import CLOSE, Routes

_NOTICED_WITHIN = 0.5  # By a member, that its relay is stopped.


class Line:
    """One connection to the relay. It stands for a stream, and to the uplink for a Connection."""

    blocked = False

    def __init__(self, relay, process):
        self.world, self.relay, self.process = relay.world, relay, process
        self.up, self.down = deque(), deque()
        self.link, self.server_open, self.greeted_at = Link(), False, None
        self.channel, self.pieces = None, b""
        relay.lines.append(self)
        job, member_id = process.join.job, process.session.member_id
        self.greeting = Greeting(job=job, member_id=member_id, token=str(len(relay.lines) - 1))
        if relay.gone:
            self.close()

    @property
    def settled(self):
        """Nothing is on its way to the process."""
        stream = self.relay.stream
        return self.server_open and not self.down and self.relay.running and not stream.down

    def put(self, data):
        self.up.append((frames.MESSAGE if self.process.session.hurried else frames.UNHURRIED, data))
        self.relay.soon(self.world.latency() / 30, self._take)

    def _take(self):
        uplink, (kind, data) = self.relay.session, self.up.popleft()
        self.channel = self.channel or uplink.add(self, self.greeting)
        if data is not CLOSE:
            uplink.submit(self.channel, kind, data, self.world.clock.now)
            return
        uplink.remove(self.channel)
        if self.process.state == KILLED and self.relay.sees_statuses:
            uplink.report_exit(self.greeting, -9)

    def send(self, data):
        self.down.append(data)
        self.process.soon(self.world.latency() / 30, self._deliver)

    def _deliver(self):
        data = self.down.popleft()
        for kind, body in [(None, b"")] if data is CLOSE else frames.Reader().feed(data):
            self.pieces += body if kind in (frames.PIECE, frames.MESSAGE) else b""
            if kind == frames.MESSAGE:
                body, self.pieces = self.pieces, b""
            self.process.hear_from_relay(self, kind, body)

    def resume_reading(self):
        pass

    def close(self):
        self.send(CLOSE)


class Relay(Host):
    def __init__(self, world, number):
        super().__init__(world, f"relay {number}")
        self.lines = []
        self.sees_statuses = world.random.random() < 0.5
        self._begin()
        self._tick()

    @property
    def members(self):
        return list(dict.fromkeys(line.process for line in self.lines))

    def _begin(self):
        self.session = Uplink(1)
        routes = Routes(self, self.session)
        self.session.route = Route(address=str(routes.active.address))
        self._reconnect = routes.reconnect = Reconnect(
            self.session, routes.endpoints, routes, self.world.random.random
        )
        self.session.end = lambda _: None  # It would be made anew for the next member.

    def _tick(self):
        uplink, now = self.session, self.clock.now
        for channel in list(uplink.channels):
            uplink.note_stopped(channel, channel.connection.process.state == FROZEN, now)
        uplink.tick(now)
        if not self.world.winding_down or uplink.channels:
            self.soon(uplink.tick_interval, self._tick)

    def _due(self, now):
        if self.session.outdated:
            self._reconnect.drop()
        return math.inf

    def _on_message(self, before):
        pass

    def connect(self, process):
        line = Line(self, process)
        if self.state == FROZEN:
            self._abandon(line)
        return line

    def _abandon(self, line):
        def notice():
            if self.state == FROZEN:
                line.process.hear_from_relay(line, None, b"")

        line.process.soon(_NOTICED_WITHIN, notice)

    def suffer(self, state=None, cut_off=None):
        super().suffer(state, cut_off)
        for line in self.lines if state == FROZEN else ():
            self._abandon(line)

    def end(self, state):
        super().end(state)
        for line in self.lines:
            line.close()


class Carried:
    """The server's side of a relay's stream: a `channels.Host`."""

    def __init__(self, server, stream):
        self.server, self.stream, self.core = server, stream, server.core
        self.lines = {}  # By channel.
        self.channels = Channels(self.core, self)

    def opened(self, channel):
        line = self.lines[channel] = self.stream.process.lines[int(channel.token)]
        line.link, line.server_open, line.greeted_at = channel.link, True, self.server.clock.now
        self.server.channels[channel.link] = channel

    def closed(self, channel):
        self.server.note_closed(self.lines.pop(channel))
        del self.server.channels[channel.link]

    def check(self, token, first):
        return None

    def hold_presence(self, name):
        key = presence.parse(name)
        self.core.set_presence(*key, True)
        return lambda extra_grace: self.core.set_presence(*key, False, extra_grace)

    def wake(self):
        pass

    def receive(self, data):
        self.channels.receive(data)
        while self.channels.backlog:
            self.note_served()
            self.channels.work()
        self.note_served()

    def note_served(self):
        for line in self.lines.values():
            if line.link.member or line.link.joiner:
                line.process.served = line

    def close(self):
        self.channels.close()
        self.channels.release_presences()
