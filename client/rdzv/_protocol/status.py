"""All that a member knows of its membership, as one value that is replaced and never changed."""

import math
from typing import NamedTuple

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Error, Stop

SILENT = "it does not answer"
# Assumed until a server has said.
DEFAULT_WELCOME = pb.Welcome(lease_ttl=15.0, reconnect_grace=3.0, heartbeat_interval=5.0)


class Status(NamedTuple):
    elastic: bool = False
    # The connection.
    connected: bool = False  # The server has welcomed the current stream.
    trouble: str = SILENT  # Why the last attempt to reach the server failed.
    stuck: str = ""  # Why the server cannot commit, while it cannot.
    congested: bool = False  # A further write would only queue up in this process.
    # What the server has said, as in member.proto.
    welcome: pb.Welcome | None = None
    sealed: pb.Sealed | None = None
    previous_cause: str = ""
    spare: bool = False
    ended: pb.Ended | None = None
    absences: pb.Absences = pb.Absences()
    regather: pb.Regather = pb.Regather()
    stop: Stop = Stop()
    watched: frozenset[bytes] = frozenset()  # The keys of `Join.watch` that exist.
    # On the monotonic clock: the latest return after a lost stream, and the first of each message.
    returned_at: float = -math.inf
    ended_at: float = math.inf
    regather_at: float = math.inf
    voting_at: float = -math.inf  # When the latest vote on a stop began.
    # The end of the membership.
    leaving: bool = False
    left: bool = False  # The server has stored the leave.
    error: Error | None = None  # What every call gets from now on.

    @property
    def over(self) -> bool:
        return self.error is not None

    @property
    def cause(self) -> Cause:
        """Why the generation has ended, or is presumed to have. Empty while it runs."""
        return self.ended.cause if self.ended else self.absences.cause

    @property
    def lease_ttl(self) -> float:
        return max(each.lease_ttl if each else 0.0 for each in (self.welcome, self.sealed))
