"""A process with a stream to the server, and what can befall it: a member or a relay."""

import math

from rdzv._protocol.reconnect import Answer
from tests.simulation.network import CLOSE, Stream

ALIVE, STALLED, FROZEN, EXITED, KILLED = "alive", "stalled", "frozen", "exited", "killed"


class Host:
    def __init__(self, world, name):
        self.world, self.clock, self.name = world, world.clock, name
        self.state, self.cut_off = ALIVE, False
        self.silence = None  # Stands for the current spell in which its transport is silent.
        self.troubled_until = -1e9  # The end of its latest fault.
        self.spoke_at = self.disconnected_at = self.stopped_at = self.clock.now
        self.stream = self.served = self.session = None
        self._put_off = []
        self._wake_at = math.inf

    @property
    def running(self):
        return self.state == ALIVE

    @property
    def gone(self):
        return self.state in (EXITED, KILLED)

    def soon(self, delay, action, *args):
        """Runs on the process's interpreter, so not while that is stalled or frozen."""
        self.clock.after(delay, self._run, action, args)

    def _run(self, action, args):
        if self.running:
            action(*args)
            self.flush()
        elif not self.gone:
            self._put_off.append((action, args))

    def open_stream(self):
        self.stream = Stream(self.world, self)
        self.world.server.accept(self.stream)

    def _hang_up(self):
        if self.stream is not None:
            self.stream.put(CLOSE)
            self.stream = None

    def close_stream(self):
        if self.stream is not None:
            self._hang_up()
            self.soon(0, self._closed, self.session)

    def _closed(self, session):
        if session is self.session:
            self._reconnect.closed(Answer("the connection was closed"), self.clock.now)

    def flush(self):
        """What a driver does after every event."""
        if not self.running:
            return
        session, now = self.session, self.clock.now
        due = min(self._due(now), self._reconnect.advance(now))
        while self.stream is not None and (data := session.outgoing(now)) is not None:
            self.spoke_at = now
            self.stream.put(data)
        if self.stream is not None:
            due = min(due, session.heartbeat_due)
        if due < self._wake_at:
            self._wake_at = due
            self.soon(max(due - now, 0) + 1e-6, self._woken, due)

    def _woken(self, due):
        if due == self._wake_at:
            self._wake_at = math.inf

    def arrive(self, stream, data):
        session, before = self.session, self.session.status
        if stream is not self.stream:
            return
        if data is CLOSE:
            self.stream = None
            self._closed(session)
        else:
            self._reconnect.received(data, self.clock.now)
            self._on_message(before)
        self.flush()

    # Faults.

    def end(self, state):
        self.stopped_at = self.clock.now if self.running else self.stopped_at
        self.state = state
        self._hang_up()

    def suffer(self, state=None, cut_off=None):
        """Starts or ends a stall, a freeze or a partition."""
        if self.gone and cut_off is None:
            return
        self.stopped_at = self.clock.now if self.running else self.stopped_at
        self.state = state or self.state
        self.cut_off = self.cut_off if cut_off is None else cut_off
        self.troubled_until = self.clock.now
        streams = [s for s in self.world.server.streams.values() if s.process is self]
        if self.state != FROZEN and not self.cut_off:
            self.silence = None
        elif self.silence is None:
            self.silence = object()
            for stream in streams:
                stream.watch_silence()
        for stream in dict.fromkeys([*streams, self.stream]):
            if isinstance(stream, Stream):
                stream.flow()
        if self.running:
            put_off, self._put_off = self._put_off, []
            for action, args in put_off:
                self.soon(0, action, *args)
