"""A relay inside a launcher."""

import asyncio
import os
import secrets
import threading

from rdzv._process import exits
from rdzv._relay.listener import Relay, bind
from rdzv._relay.watchdog_handle import WatchdogHandle

_STOP_WITHIN = 2.0


class RelayThread:
    """It reports no exits: its launcher does, and knows which workers it has ended itself."""

    def __init__(self) -> None:
        """Raises OSError or RuntimeError if this process cannot have one."""
        self.name = f"{os.getpid()}-{secrets.token_hex(8)}"
        self._pid, self._socket = os.getpid(), bind(self.name)
        self._loop = asyncio.SelectorEventLoop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="rdzv-relay", daemon=True)
        self._thread.start()
        exits.after_leaving.add(self.close)  # A thread inside gRPC can hang or abort the exit.

    def _run(self) -> None:
        async def serve() -> None:
            relay = Relay(self._socket, reports_exits=False, watchdog=WatchdogHandle())
            await self._stop.wait()
            relay.close()

        self._loop.run_until_complete(serve())
        self._loop.close()

    def close(self) -> None:
        exits.after_leaving.discard(self.close)
        if os.getpid() == self._pid and self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(_STOP_WITHIN)
