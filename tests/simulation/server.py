"""What the engine does, with a disk that is slow and a process that crashes."""

from rdzv_proto.v1.journal_pb2 import Entry
from rdzv_server.core import Core, Limits
from tests.simulation.network import CLOSE
from tests.simulation.relay import Carried, Relay


class Server:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.disk, self.commit = [], 0
        self.core, self.streams = None, {}
        self.carried, self.channels = {}, {}  # By a relay's stream, and by link.
        self.paused = False
        self.after_commit = None  # A fault that waits for the worst moment.
        self.start()

    def start(self):
        self.world.promises.restarted()
        self.core = core = Core(self.world.timing, Limits())
        core.replay(self.disk, self.commit)
        self._zero = self.world.random.uniform(0, 1e3)  # Monotonic clocks start anywhere.
        core.promote(self._now, self.clock.now, self.world.random.getrandbits(64), "state")
        self._writing = self._timer = None
        self._seen = 0
        ready = core.ready(save=True)
        self.commit = ready.commit
        self.disk.append(ready.entry)
        core.committed(self.commit)
        self.step()

    @property
    def jobs(self):
        return self.core._ctx.ledger.jobs if self.core else {}

    @property
    def _now(self):
        return self.clock.now + self._zero

    def crash(self):
        if self._writing and self.world.random.random() < 0.5:
            self._store(*self._writing)
        self.core, self.paused = None, False
        for carried in self.carried.values():
            for line in carried.lines.values():
                self.note_closed(line)
        self.carried, self.channels = {}, {}
        for stream in list(self.streams.values()):
            self._forget(stream)
            stream.reset()

    def resume(self):
        if self.paused:
            self.paused = False
            self.core.fell_behind(self._now + self.world.timing.reconnect_grace)
            self._timer = None
            self.step()
            for stream in self.streams.values():
                stream.flow()

    def accept(self, stream):
        self.streams[stream.link] = stream
        if isinstance(stream.process, Relay):
            self.carried[stream] = Carried(self, stream)
            self.clock.after(0, self._on_timer, self.core, self._timer)  # It speaks first.

    def _forget(self, stream):
        self.note_closed(stream)
        del self.streams[stream.link]

    def note_closed(self, stream):
        stream.server_open = False
        if stream is stream.process.served:
            stream.process.disconnected_at = self.clock.now

    def arrive(self, stream, data):
        if not stream.server_open:
            return
        self.core.advance(self._now)
        self._review()
        if data is CLOSE:
            self._forget(stream)
            self.core.closed(stream.link)
            if stream in self.carried:
                self.carried.pop(stream).close()
        elif stream in self.carried:
            self.carried[stream].receive(data)
        else:
            stream.greeted_at = stream.greeted_at or self.clock.now
            self.core.receive(stream.link, data)
            if stream.link.member or stream.link.joiner:
                stream.process.served = stream
        self.step()

    def _review(self):
        records = self.core._ctx.pending.records
        for record in records[self._seen :]:
            self.world.promises.decided(record)
        self._seen = len(records)

    def step(self):
        core = self.core
        core.advance(self._now)
        self._review()
        ready = core.ready(save=self._writing is None)
        for event in ready.events:
            self.clock.note("server", event.text)
        if ready.entry is not None:
            self._seen = 0
            snapshot = list(core.snapshot()) if self.world.random.random() < 0.1 else None
            self._writing = (ready.commit, ready.entry, snapshot)
            self.clock.after(self.world.disk_latency(), self._written, core)
        for link in ready.links:
            if stream := self.streams.get(link):
                self._write(stream)
            elif channel := self.channels.get(link):
                channel.wake()
        for stream, carried in self.carried.items():
            while carried.channels.has_more:
                stream.send(stream.down, carried.channels.outgoing())
        self.world.promises.after_step(core._ctx.ledger.jobs)
        when = ready.timer
        if when is not None and (self._timer is None or when < self._timer):
            self._timer = when
            self.clock.after(max(when - self._now, 0) + 1e-6, self._on_timer, core, when)
        if any(link.done for link in ready.links):
            self.step()  # The end of a stream has consequences of its own.

    def _write(self, stream):
        if self.world.slow_readers and not (stream.process.running or stream.link.done):
            self.clock.after(0.2, self._write_later, stream)  # So its messages become one.
            return
        data, size = self.core.next_message(stream.link)
        stream.send(stream.down, data)
        self.core.written(stream.link, size)
        if stream.link.done:
            self._forget(stream)
            self.core.closed(stream.link)
            stream.send(stream.down, CLOSE)

    def _write_later(self, stream):
        if stream.server_open and stream.link.ready and not stream.link.done:
            self._write(stream)

    def _on_timer(self, core, when):
        if core is self.core and when == self._timer and not self.paused:
            self._timer = None
            self.step()

    def _written(self, core):
        if core is not self.core:
            return
        if self.paused:
            self.clock.after(0.1, self._written, core)
            return
        self._store(*self._writing)
        self._writing = None
        core.advance(self._now)
        core.committed(self.commit)
        self.step()
        fault, self.after_commit = self.after_commit, None
        if fault is not None:
            fault()

    def _store(self, commit, entry, snapshot):
        self.commit = commit
        self.disk = snapshot or [*self.disk, entry]
        for record in Entry.FromString(entry).records:
            self.world.promises.stored(record)
