"""Limits that are part of the protocol, and so are the same on every server."""

KEY_BYTES = 8 * 2**10  # These three are TCPStore's.
VALUE_BYTES = 8 * 2**20
KEYS_PER_CALL = 128 * 2**10
MESSAGE_BYTES = 17 * 2**20  # From a client: room for a compare_set of two full values.
REQUESTS_PER_MESSAGE = 1024  # One message is handled without a break, so it must be quick.
NAME_BYTES = 256  # Job names, run ids, hosts and phases.
TRACEBACK_CHARS = 8 * 2**10  # Every member of a failed generation is sent a copy.
WATCHED_KEYS = 8
