"""Making a gloo group in a way that can be given up.

Nothing releases gloo while it waits for a dead peer to connect. A short time-out would, but that
then stays the time-out of every send and receive. So it connects on a thread that can be left.
"""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from rdzv import _policy
from rdzv._member import BlockingMember
from rdzv_torch import _frames
from rdzv_torch._errors import for_torch

_LOOK_EVERY = 0.2


def connect(member: BlockingMember, init: Callable[[], None]) -> None:
    """Calls `init`, and raises the generation's failure if that stays blocked."""
    outcome = Future[None]()

    def run() -> None:
        try:
            init()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="rdzv-init", daemon=True)
    thread.start()
    try:
        _wait(member, thread)
    except BaseException:
        if thread.is_alive():
            _abandon(thread)
        raise
    outcome.result()


def _wait(member: BlockingMember, thread: threading.Thread) -> None:
    failed_at = math.inf
    while True:
        thread.join(_LOOK_EVERY)
        if not thread.is_alive():
            return
        decision = _policy.decide(member.status, now := time.monotonic())
        if decision.error is None or decision.release_after is None:
            failed_at = math.inf
        elif now >= (failed_at := min(failed_at, now)) + decision.release_after:
            member.confirm()
            raise for_torch(decision.error)


def _abandon(thread: threading.Thread) -> None:
    """If gloo ever returns, as when a frozen peer thaws, torch must not register that group."""
    thread.name = _frames.ABANDONED
    ident, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
