"""What a member and its relay say on their Unix socket: frames of a kind, a length and a body.

One connection stands for one stream. The member sends GREETING and then its messages. A change
that an older end cannot ignore raises the version in `socket_name`, so that the two never meet.
"""

import struct
from collections.abc import Iterator

from rdzv_proto import relay

MESSAGE = 0  # A message, or its last piece.
PIECE = 1  # An earlier piece.
GREETING = 2  # A Greeting.
ROUTE = 3  # A Route.
BEAT = 4  # The relay lives, and wants a heartbeat: those of a node travel together.
CLOSED = 5  # The stream has ended. Keep this connection, which is a presence, until the next works.
UNHURRIED = 6  # A MESSAGE that may wait a little for those of the node's other members.
PID = 7  # The relay's, in decimal. Its socket names the process that made it, which may be a task.
# A connection that ends in any other way means that the member should dial the server itself.

_HEADER = struct.Struct("<BI")
HEADER_BYTES = _HEADER.size


def socket_name(uid: int, name: str) -> str:
    """In Linux's abstract namespace, which needs no folder and leaves nothing behind."""
    return f"\0rdzv-relay-1/{uid}/{name}"


def frame(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(body)) + body


def of_message(data: bytes, kind: int = MESSAGE) -> Iterator[bytes]:
    for start in range(0, len(data) or 1, relay.PIECE_BYTES):
        end = start + relay.PIECE_BYTES
        yield frame(PIECE if end < len(data) else kind, data[start:end])


class Reader:
    __slots__ = ("_rest",)

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The frames that are now complete. Raises ValueError for one that is too long."""
        data, start, frames = self._rest + data, 0, []
        while (body := start + _HEADER.size) <= len(data):
            kind, size = _HEADER.unpack_from(data, start)
            if size > relay.PIECE_BYTES:
                raise ValueError(f"a frame of {size} bytes")
            if body + size > len(data):
                break
            start = body + size
            frames.append((kind, data[body:start]))
        self._rest = data[start:]
        return frames
