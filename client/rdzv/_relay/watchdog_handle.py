"""The relay's side of its watchdog. It never waits for that, and goes on without one."""

import contextlib
import socket
import subprocess
import time

from rdzv._relay import background, watchdog
from rdzv_proto.v1.relay_pb2 import Greeting

_FIRST_PAUSE = 1.0  # Between two starts. It doubles, since a watchdog may be unable to run at all.


class WatchdogHandle:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: socket.socket | None = None
        self._greetings: dict[socket.socket, bytes] = {}
        self._sent: set[socket.socket] = set()
        self._start_at, self._pause = 0.0, _FIRST_PAUSE
        self.tick(time.monotonic())

    def add(self, connection: socket.socket, greeting: Greeting) -> None:
        self._greetings[connection] = greeting.SerializeToString()
        self._hand_over()

    def tick(self, now: float) -> None:
        """Replaces a watchdog that has ended."""
        if (self._process is None or self._process.poll() is not None) and now >= self._start_at:
            self._start_at, self._pause = now + self._pause, 2 * self._pause
            self.stop()
            with contextlib.suppress(OSError):
                self._start()
        self._hand_over()

    def _start(self) -> None:
        self._pipe, other_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._pipe.setblocking(False)
        with other_end:
            self._process = background.start(watchdog.watch, other_end)

    def _hand_over(self) -> None:
        self._greetings = {own: data for own, data in self._greetings.items() if own.fileno() >= 0}
        self._sent &= self._greetings.keys()
        if self._pipe is not None:
            with contextlib.suppress(OSError):  # The next tick tries again.
                for own in self._greetings.keys() - self._sent:
                    socket.send_fds(self._pipe, [self._greetings[own]], [own.fileno()])
                    self._sent.add(own)

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        if self._pipe is not None:
            self._pipe.close()
        self._process = self._pipe = None
        self._sent.clear()
