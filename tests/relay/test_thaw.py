"""What a relay finds in its sockets after it was frozen may be long out of date."""

import os
import signal
import socket

from rdzv._config import settings
from rdzv._protocol import frames
from rdzv._protocol.session import Session
from rdzv._transport.relayed import greeting
from rdzv_proto.v1 import member_pb2 as pb


def test_a_claim_that_its_rank_has_given_up_displaces_nobody(server, relay, background):
    relay.world(server.endpoint, 1)[0].ask("group.close()")  # Its stream to the server stays up.
    zero = background(server.join, 0, 2)
    server.await_joiners(1)
    relay.child.freeze()
    stale = Session(pb.Join(job="job", rank=0, world_size=2))
    stale.opened()
    first = greeting(settings.server(server.endpoint), stale).SerializeToString()
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.connect(frames.socket_name(os.geteuid(), relay.name))
        abandoned.sendall(frames.frame(frames.GREETING, first))
        abandoned.sendall(frames.frame(frames.MESSAGE, stale.outgoing(0.0)))
    relay.child.signal(signal.SIGCONT)
    relay.puppet().join(server.endpoint, 1, 2)
    assert zero.result(60).rank == 0
    assert "claimed twice" not in server.log
