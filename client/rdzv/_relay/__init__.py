"""The relay: carries all the members on a host to their server on one connection."""

from rdzv._relay import watchdog
from rdzv._relay.listener import Relay, bind, connect
from rdzv._relay.thread import RelayThread

__all__ = ["Relay", "RelayThread", "bind", "connect", "watchdog"]
