"""One stream: ordered delivery, and the keepalive of gRPC's transport."""

from collections import deque

from rdzv_server.core import Link

CLOSE = None  # In a pipe: the sender has closed its end.


class Stream:
    def __init__(self, world, process):
        self.world, self.process, self.link = world, process, Link()
        self.up, self.down = deque(), deque()
        self.server_open = True
        self.greeted_at = None  # When the server read its Hello.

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
