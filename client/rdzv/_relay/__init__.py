"""The relay: carries all the members on a host to their server on one connection."""

from rdzv._relay import background
from rdzv._relay.listener import Relay, bind, connect
from rdzv._relay.thread import RelayThread
from rdzv._relay.watchdog_handle import WatchdogHandle

__all__ = ["Relay", "RelayThread", "WatchdogHandle", "background", "bind", "connect"]
