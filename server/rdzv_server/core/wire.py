"""Pieces of a ServerMessage.

Protobuf messages merge when their bytes are concatenated. So a reply that is the same for
thousands of members is encoded once, and each member's message only refers to it.
"""

from typing import Any

from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error

Parts = list[bytes]


def _tag(field: int, delimited: bool) -> bytes:
    return bytes([field << 3 | (2 if delimited else 0)])


_COMMIT = _tag(pb.ServerMessage.COMMIT_FIELD_NUMBER, False)
_REPLIES = _tag(pb.ServerMessage.REPLIES_FIELD_NUMBER, True)
_ID = _tag(pb.Reply.ID_FIELD_NUMBER, False)
_LOAN = _tag(pb.Reply.LOAN_FIELD_NUMBER, True)
_SHORT = [bytes([number]) for number in range(0x80)]


def _varint(number: int) -> bytes:
    if number < 2**7:
        return _SHORT[number]
    if number < 2**14:
        return bytes((number & 0x7F | 0x80, number >> 7))
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def message(**fields: Any) -> Parts:
    return [pb.ServerMessage(**fields).SerializeToString()]


def commit(number: int) -> bytes:
    return _COMMIT + _varint(number)


def body(**fields: Any) -> bytes:
    """A Reply without its id."""
    return pb.Reply(**fields).SerializeToString()


def refusal(code: "Error.Code", text: str) -> bytes:
    return body(error=Error(code=code, message=text))


def loan(serial: int, valid_for: float, entries: Parts) -> Parts:
    """The `loan` field of a Reply, from entries that `loan_entry` encoded."""
    terms = pb.Loan(serial=serial, valid_for=valid_for).SerializeToString()
    return [_LOAN + _varint(len(terms) + sum(map(len, entries))) + terms, *entries]


def loan_entry(key: bytes, value: bytes) -> bytes:
    return pb.Loan(keys=[key], values=[value]).SerializeToString()


def reply(request: int, *bodies: bytes) -> Parts:
    head = _ID + _varint(request)
    return [_REPLIES + _varint(len(head) + sum(map(len, bodies))) + head, *bodies]


OK = body()
NOTHING = b""
PROBE = message(probe=True)
INSPECT = message(inspect=True)
LEFT = message(left=True)
