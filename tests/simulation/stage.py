"""The real core and real client sessions, moved by a script. Time passes only when it says so."""

import random

from rdzv._protocol.session import Session
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_server.core import Core, Limits, Link, Timing


class Stage:
    def __init__(self, limits=None):
        self.now, self.disk, self.limits = 0.0, [], limits or Limits()
        self.events = []
        self._random = random.Random(0)  # A member's id decides when its heartbeats fall.
        self.slow = set()  # Sessions whose messages from the server wait, and so become one.
        self.start_server()

    def start_server(self):
        """A restart goes unnoticed by every session, until it is connected again."""
        self.core, self.links = Core(Timing(), self.limits), {}
        self.core.replay(self.disk, len(self.disk))
        self.core.promote(self.now, self.now, len(self.disk), "state")
        self.settle()

    def take_snapshot(self):
        pieces = list(self.core.snapshot())
        self.disk = pieces + [b""] * (len(self.disk) - len(pieces))  # One for each commit.

    def join(self, after=None, job="job", **join):
        previous = after.member_id if after else b""
        request = pb.Join(job=job, previous_member_id=previous, **join)
        session = Session(request, self._random.randbytes(16))
        self.connect(session)
        return session

    def launch(self, size):
        return [self.join(rank=rank, world_size=size, takeover=True) for rank in range(size)]

    def connect(self, session):
        self.links[session] = Link()
        session.opened()
        self.settle()

    def disconnect(self, session):
        self.core.closed(self.links.pop(session))
        session.closed()
        self.settle()

    def catch_up(self, session):
        self.slow.remove(session)
        self.settle()

    def call(self, session, **call):
        pending = session.submit(pb.Request(**call), lambda: None)
        self.settle()
        return pending

    def leave(self, session, failure=None):
        session.leave(failure and pb.Failure(summary=failure))
        self.settle()

    def wait(self, seconds):
        """With heartbeats and probes answered meanwhile."""
        for _ in range(round(seconds / 0.05)):
            self.settle(0.05)

    def settle(self, seconds=0.0):
        """Time jumps, and then messages and commits go to and fro."""
        self.now += seconds
        self.core.advance(self.now)
        for _ in range(5):
            for session, link in self.links.items():
                if (data := session.outgoing(self.now)) is not None:
                    self.core.receive(link, data)
            ready = self.core.ready(save=True)
            self.events += ready.events
            if ready.entry:
                self.disk.append(ready.entry)
                self.core.committed(ready.commit)
            for session, link in list(self.links.items()):
                if link.ready and session not in self.slow:
                    self._deliver(session, link)

    def _deliver(self, session, link):
        data, size = self.core.next_message(link)
        session.receive(data, self.now)
        self.core.written(link, size)
        if link.done:
            self.core.closed(self.links.pop(session))


def succeeded(call):
    return call.reply is not None and not call.reply.HasField("error")
