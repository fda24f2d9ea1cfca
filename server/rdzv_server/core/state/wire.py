"""Pieces of a ServerMessage.

Protobuf messages merge when their bytes are concatenated. So a reply that is the same for
thousands of members is encoded once, and each member's message only refers to it. A field
that can be sent twice, and can return to its zero value, must be sent with `status`.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from rdzv_proto import pace
from rdzv_proto.encoding import field, number_field
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Error

Parts = list[bytes]
M = TypeVar("M", bound=Message)

_COMMIT, _REPLIES = pb.ServerMessage.COMMIT_FIELD_NUMBER, pb.ServerMessage.REPLIES_FIELD_NUMBER
_ID, _VALUES = pb.Reply.ID_FIELD_NUMBER, pb.Reply.VALUES_FIELD_NUMBER
_SEALED, _RANK = pb.ServerMessage.SEALED_FIELD_NUMBER, pb.Sealed.RANK_FIELD_NUMBER
_WORTH_SHARING = 2**14
_LOAN = pb.Reply.LOAN_FIELD_NUMBER


def copy(original: M) -> M:
    """A submessage keeps its whole parent in memory. A copy does not."""
    return original.FromString(original.SerializeToString())


def message(**fields: Any) -> Parts:
    return [pb.ServerMessage(**fields).SerializeToString()]


def status(name: str, value: Message) -> Parts:
    """A submessage that replaces an earlier one in the same ServerMessage.

    Protobuf leaves zero values out, so a merge would keep the earlier ones. They are written first.
    """
    number = pb.ServerMessage.DESCRIPTOR.fields_by_name[name].number
    return [field(number, _zeros(value) + value.SerializeToString())]


def _zeros(value: Message) -> bytes:
    parts = []
    for each in value.DESCRIPTOR.fields:
        if each.type == each.TYPE_MESSAGE and value.HasField(each.name):
            parts.append(field(each.number, _zeros(getattr(value, each.name))))
        elif each.type == each.TYPE_STRING:
            parts.append(field(each.number, b""))
        elif not each.has_presence and each.type != each.TYPE_DOUBLE:  # A time is never zero.
            parts.append(number_field(each.number, 0))
    return b"".join(parts)


def notice(text: str, stuck: bool = False) -> Parts:
    return message(notices=[pb.Notice(message=text, stuck=stuck)])


def error(code: "Error.Code", text: str, cause: Cause | None = None, joined: int = 0) -> Parts:
    return message(error=Error(code=code, message=text, cause=cause, joined=joined))


def sealed(generation: int, rank: int, size: int, lease_ttl: float) -> Parts:
    """In pieces, since the seal of a large job makes thousands in one step."""
    return [_sealed(generation, size, lease_ttl), field(_SEALED, number_field(_RANK, rank))]


@functools.lru_cache(maxsize=16)
def _sealed(generation: int, size: int, lease_ttl: float) -> bytes:
    return message(sealed=pb.Sealed(generation=generation, world_size=size, lease_ttl=lease_ttl))[0]


@functools.lru_cache(maxsize=16)
def watched(key: bytes, present: bool) -> bytes:
    return message(watched=[pb.Watched(key=key, present=present)])[0]


@functools.lru_cache(maxsize=16)
def beat_interval(lease_ttl: float, ranks: int) -> bytes:
    """After the server's Welcome: what differs for a job of that size."""
    interval = pace.heartbeat_interval(lease_ttl, ranks)
    return message(welcome=pb.Welcome(heartbeat_interval=interval))[0]


@functools.lru_cache(maxsize=1)
def commit(number: int) -> bytes:
    return number_field(_COMMIT, number)


def body(**fields: Any) -> bytes:
    """A Reply without its id."""
    return pb.Reply(**fields).SerializeToString()


def values_body(values: Sequence[bytes]) -> Parts:
    """`body(values=values)`. Large values are not copied, since every member may ask for one."""
    if len(values) > 1 and sum(map(len, values)) < len(values) * _WORTH_SHARING:
        return [body(values=values)]
    return [part for value in values for part in (field(_VALUES, b"", len(value)), value)]


def read_lease(serial: int, valid_for: float, entries: Parts) -> Parts:
    """The `loan` field of a Reply, from entries that `leased_value` encoded."""
    terms = pb.Loan(serial=serial, valid_for=valid_for).SerializeToString()
    return [field(_LOAN, terms, sum(map(len, entries))), *entries]


def leased_value(key: bytes, value: bytes) -> bytes:
    return pb.Loan(keys=[key], values=[value]).SerializeToString()


def reply(request: int, *bodies: bytes) -> Parts:
    return [field(_REPLIES, number_field(_ID, request), sum(map(len, bodies))), *bodies]


OK = body()
NO_REGATHER = status("regather", pb.Regather())
PROBE = message(probe=True)
INSPECT = message(inspect=True)
LEFT = message(left=True)
