"""`on_failure`: what a process does, outside the store, once its generation is over.

- Only the server's word counts. Its absence, or the loss of its state, is no failure of the job.
- A reported failure, `rdzv abort` and the progress deadline are certain.
- A rank that the server declared dead may only be cut off from it. That verdict stands while the
  rank stays away and this process stays in contact, and must stand for a further lease.
"""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NoReturn, cast

from rdzv import _errors
from rdzv._connection import Connection
from rdzv._errors import JoinError, RendezvousError
from rdzv._session import Session
from rdzv._settings import variable
from rdzv_proto.text import quoted
from rdzv_proto.v1.types_pb2 import Cause

log = logging.getLogger("rdzv")

OnFailure = Literal["abort", "exit", "ignore"] | Callable[[RendezvousError], object]

_CHOICES = ("abort", "exit", "ignore")
_CERTAIN = (Cause.REPORTED, Cause.ABORTED, Cause.NO_PROGRESS)
_PROMPTLY = 1.0  # Long enough for a collective that can still complete to do so.
_EXIT_WITHIN = 5.0


def setting(given: OnFailure | None) -> OnFailure:
    """The argument, else RDZV_ON_FAILURE, else "abort"."""
    if callable(given):
        return given
    text = (variable("RDZV_ON_FAILURE") or "abort") if given is None else str(given)
    if (choice := text.strip().lower()) in _CHOICES:
        return cast(OnFailure, choice)
    name, more = ("RDZV_ON_FAILURE", "") if given is None else ("on_failure", ", or a callable")
    raise JoinError(f"{name} is {quoted(text)}. It must be 'abort', 'exit' or 'ignore'{more}.")


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    error: RendezvousError
    # For how long nothing must move before acting on it. None while it does not stand.
    patience: float | None

    @property
    def presumed(self) -> bool:
        """Whether it rests only on some rank's absence from the server."""
        return self.cause.kind in (Cause.CLOSED, Cause.SILENT)


def verdict(session: Session) -> Verdict | None:
    ended, error = session.ended, session.error
    if session.welcome is None:
        return None
    lease = session.welcome.lease_ttl
    if ended is not None and ended.cause.kind in _CERTAIN:
        return Verdict(ended.cause, _errors.peer_failed(ended.cause), _PROMPTLY)
    if error is not None and error.cause.kind == Cause.SUPERSEDED:
        return Verdict(error.cause, _errors.from_wire(error), lease)
    if ended is None or ended.cause.kind == Cause.STATE_LOST:
        return None
    in_contact = session.attached and not session.over
    stands = ended.cause.kind == Cause.REFORMED or (ended.peers_gone and in_contact)
    return Verdict(ended.cause, _errors.peer_failed(ended.cause), lease if stands else None)


def announce(connection: Connection, error: RendezvousError, on_failure: OnFailure) -> None:
    """What each setting does at once. What "abort" does later depends on the framework."""
    if on_failure == "exit":
        exit_now(connection, f"exiting. {error}")
    log.warning("rdzv: %s", error)
    if callable(on_failure):
        try:
            on_failure(error)
        except SystemExit as request:  # It would end only this thread.
            status = request.code if isinstance(request.code, int) else 1
            exit_now(connection, f"on_failure called sys.exit({request.code!r}).", status)
        except Exception:
            log.exception("rdzv: on_failure raised an exception.")


def exit_now(connection: Connection, message: str, status: int = 1) -> NoReturn:
    """From any thread, whatever the main one is blocked in."""
    timer = threading.Timer(_EXIT_WITHIN, os._exit, [status])  # A thread may hold stdout's lock.
    timer.daemon = True
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start once the interpreter exits.
            timer.start()
        log.error("rdzv: %s", message)
        connection.close()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
    finally:
        os._exit(status)
