"""Keeps the threads that poll for our calls out of gRPC's C core during a fork.

In a child, gRPC fails the calls that it inherits, and wakes the threads that were polling for them.
Their state lay on stacks that new threads now use, so the child crashes.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from rdzv._process import forks

_PAUSE_WITHIN = 1.0

_lock = threading.RLock()
_calls: dict[Any, Any] = {}  # With their channels. One thread polls for each channel with a call.
_releases: list[threading.Event] = []


def start(channel: Any, begin: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Begins a call that does not block. Channels of `grpc.aio` have no thread of their own."""
    if not isinstance(channel, grpc.Channel):
        return begin(*args, **options)
    with _lock:
        call = begin(*args, **options)
        _calls[call] = channel
    call.add_done_callback(_calls.pop)
    return call


def _pause(call: Any, release: threading.Event, deadline: float) -> None:
    """The polling thread runs callbacks, so it is given one that waits."""
    paused = threading.Event()

    def wait() -> None:
        paused.set()
        release.wait()

    with contextlib.suppress(KeyError, ValueError):  # The call has ended, or its channel is closed.
        while (left := deadline - time.monotonic()) > 0:
            # Its deadline has passed, so nothing is sent. It may end before it has the callback.
            expired = _calls[call].unary_unary("/rdzv/Pause").future(b"", timeout=-1)
            if expired.add_callback(wait):
                paused.wait(left)
                return


def _before_fork() -> None:
    _lock.acquire()
    _releases.append(release := threading.Event())
    if forks.wakes_lost_threads():
        deadline = time.monotonic() + _PAUSE_WITHIN
        for call in list(_calls):
            _pause(call, release, deadline)


def _after_fork_in_parent() -> None:
    _releases.pop().set()
    _lock.release()


def _after_fork_in_child() -> None:
    _inherited.extend(_calls.items())
    _calls.clear()
    _releases.clear()
    _lock.release()


# Freeing the parent's gRPC objects in a child would touch locks that its lost threads hold.
_inherited: list[object] = []
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
