"""The open rounds of a generation's barriers, all-gathers and broadcasts. All of it is durable."""

from dataclasses import dataclass, field

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.journal_pb2 import Wrote
from rdzv_proto.v1.types_pb2 import Error
from rdzv_server.core.state import wire


@dataclass(eq=False, slots=True)
class Round:
    """One use of a name. It is open until it has a result, and no member can still ask for it."""

    kind: int
    awaited: int  # Members that have neither arrived nor left.
    arrivals: dict[int, int] = field(default_factory=dict)  # Rank to request.
    values: dict[int, bytes] = field(default_factory=dict)
    result: bytes | None = None  # The encoded reply.


class Rounds:
    def __init__(self) -> None:
        self.by_name: dict[bytes, dict[int, Round]] = {}  # Then by number, oldest first.
        self.count = self.bytes = self.last_number = 0

    def arrive(self, wrote: Wrote, size: int, left: int) -> tuple[bytes, dict[int, int]]:
        """Returns the result, and the requests, by rank, that this arrival answers with it."""
        name, number, rank = wrote.keys[0], wrote.round, wrote.rank
        rounds = self.by_name.setdefault(name, {})
        if number not in rounds:
            rounds[number] = Round(wrote.meeting_kind, size - left)
            self.count, self.last_number = self.count + 1, max(self.last_number, number)
        one = rounds[number]
        one.arrivals[rank] = wrote.request
        one.awaited -= 1
        for value in wrote.values[:]:
            one.values[rank] = value
            self.bytes += len(value)
        answered = one.arrivals if one.result is None else {rank: wrote.request}
        one.result = one.result or _result(one, size)
        self._close_if_done(name, number, one)
        return (b"", {}) if one.result is None else (one.result, answered)

    def withdraw(self, name: bytes, number: int, rank: int) -> None:
        one = self.by_name[name][number]
        del one.arrivals[rank]
        one.awaited += 1
        self.bytes -= len(one.values.pop(rank, b""))
        self._close_if_done(name, number, one)

    def leave(self, rank: int) -> None:
        for name, rounds in list(self.by_name.items()):
            for number, one in list(rounds.items()):
                one.awaited -= rank not in one.arrivals
                self._close_if_done(name, number, one)

    def _close_if_done(self, name: bytes, number: int, one: Round) -> None:
        if not one.arrivals or (one.result is not None and not one.awaited):
            self.count -= 1
            self.bytes -= sum(map(len, one.values.values()))
            del self.by_name[name][number]
            if not self.by_name[name]:
                del self.by_name[name]


def _result(one: Round, size: int) -> bytes | None:
    if one.kind == pb.Meet.BROADCAST and one.values:
        return wire.body(values=one.values.values())
    if len(one.arrivals) < size:
        return None
    if one.kind == pb.Meet.BROADCAST:
        text = "Every rank passed None to this broadcast. Exactly one must pass the value."
        return wire.body(error=Error(code=Error.INVALID, message=text))
    return wire.body(values=[value for _, value in sorted(one.values.items())])
