"""Limits that are part of the protocol, and so are the same on every server."""

from collections.abc import Sequence

from rdzv_proto.text import quoted, size

KEY_BYTES = 8 * 2**10  # These three are TCPStore's.
VALUE_BYTES = 8 * 2**20
KEYS_PER_CALL = 128 * 2**10
MESSAGE_BYTES = 17 * 2**20  # From a client: room for a compare_set of two full values.
REQUESTS_PER_MESSAGE = 1024  # One message is handled without a break, so it must be quick.
NAME_BYTES = 256  # Job names, run ids, hosts and phases.
TRACEBACK_CHARS = 8 * 2**10  # Every member of a failed generation is sent a copy.
WATCHED_KEYS = 8
WAIT_AGES = 8  # In one heartbeat, as are the next.
WORKER_EXITS = 1024
DURATION = 1000 * 24 * 3600  # Of a lease, and of the server's other times.
STOP_TIMEOUT = 300.0  # By default: to agree on a step, to reach it, and under torchrun to save.
MASTER_NAMES = 64  # Addresses of a launch's master, and as many aliases.
# A message from each member of such a job takes the server under 0.1 s. A larger job is paced.
SMALL_JOB = 256


def milliseconds(seconds: float) -> int:
    """For an option of gRPC, which takes 32 bits. The largest value means never."""
    return max(1, round(min(seconds * 1000, 2**31 - 1)))


def oversize(keys: Sequence[bytes], values: Sequence[bytes] = ()) -> str | None:
    """Why a call with these keys and values is too large, if it is."""
    if (
        len(keys) == 1
        and len(keys[0]) <= KEY_BYTES
        and (not values or len(values[0]) <= VALUE_BYTES)
    ):
        return None
    if len(keys) > KEYS_PER_CALL:
        return f"{len(keys)} keys in one call are over the limit of {KEYS_PER_CALL}. Split it."
    for key in keys:
        if len(key) > KEY_BYTES:
            return (
                f"The key {quoted(key[:40])}... has {len(key)} bytes, over the limit of "
                f"{size(KEY_BYTES)}. Use a shorter key."
            )
    for key, value in zip(keys, values, strict=False):
        if len(value) > VALUE_BYTES:
            return (
                f"The value for {quoted(key)} has {len(value)} bytes, over the limit of "
                f"{size(VALUE_BYTES)}. Split it, or send it through a collective."
            )
    return None
