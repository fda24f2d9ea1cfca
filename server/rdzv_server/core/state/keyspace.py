"""One generation's keys and queues."""

import re
from collections import deque

_LEADING_INTEGER = re.compile(rb"\s*([+-]?)0*([0-9]{1,20})")
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def counter(value: bytes) -> int | None:
    """Reads a value as TCPStore does: a leading 64-bit integer, whatever follows it."""
    match = _LEADING_INTEGER.match(value, 0, 256)  # Megabytes of blanks would take seconds.
    if match and INT64_MIN <= (number := int(match[1] + match[2])) <= INT64_MAX:
        return number
    return None


class Keyspace:
    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self.queues: dict[bytes, deque[bytes]] = {}  # Never holds an empty queue.
        self.bytes = 0
        self.queued = 0
        self.parts: list[bytes] = []  # Of a large value, while a snapshot is replayed.

    def __contains__(self, key: bytes) -> bool:
        return key in self.values or key in self.queues

    def growth(self, key: bytes, value: bytes) -> int:
        """The bytes that `put` would add."""
        old = self.values.get(key)
        return len(value) + (len(key) if old is None else -len(old))

    def put(self, key: bytes, value: bytes) -> None:
        if self.parts:
            value, self.parts = b"".join([*self.parts, value]), []
        self.bytes += self.growth(key, value)
        self.values[key] = value

    def delete(self, key: bytes) -> None:
        self.bytes -= len(key) + len(self.values.pop(key))

    def push(self, key: bytes, value: bytes) -> None:
        self.queues.setdefault(key, deque()).append(value)
        self.bytes += len(key) + len(value)
        self.queued += 1

    def pop(self, key: bytes) -> None:
        queue = self.queues[key]
        self.bytes -= len(key) + len(queue.popleft())
        self.queued -= 1
        if not queue:
            del self.queues[key]
