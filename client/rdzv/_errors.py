"""The errors, by what the caller can do about them."""

from typing import Any

from rdzv_proto.text import printable_lines
from rdzv_proto.v1.types_pb2 import Cause, Error


class RendezvousError(RuntimeError):
    """Whatever rdzv raises."""

    _timed_out = False  # The call's time ran out, with or without an answer from the server.
    _joined = 0  # As in Error.


class PeerFailedError(RendezvousError):
    """The generation has failed, or a member's leaving has made this wait hopeless."""

    rank: int | None = None  # None where no rank is the cause, as after `rdzv abort`.
    host: str = ""
    pid: int = 0
    cause: str = ""  # "reported", "exited", "closed", "silent", "left", "aborted", ...
    traceback: str = ""  # The peer's, if it reported an exception.


class FencedError(RendezvousError):
    """This process is a member no longer: a later run has the job, or it has left."""


class WaitTimeoutError(RendezvousError, TimeoutError):
    """A join or a wait ran out of time. The call had no effect."""


class UnavailableError(RendezvousError):
    """The server stayed away, or lost its state. The outcome of the call is unknown."""


class JoinError(RendezvousError):
    """The join makes no sense, was refused, or was displaced."""


class JobFinishedError(JoinError):
    """To a spare of an elastic job: the job has finished without it."""


class LimitError(RendezvousError):
    """The call is over a limit, and had no effect."""


class AuthError(RendezvousError):
    """The token or a certificate is wrong. Trying again is of no use."""


class InvalidCallError(RendezvousError):
    """The call makes no sense, such as `add` on text, and had no effect."""


class QueueEmptyError(RendezvousError):
    """`queue_pop(block=False)` found nothing."""


UNAVAILABLE: Any = -1  # As an Error.Code, made by the client: the server gave no answer.
_BY_CODE: dict[int, type[RendezvousError]] = {
    Error.INVALID: InvalidCallError,
    Error.FENCED: FencedError,
    Error.TIMEOUT: WaitTimeoutError,
    Error.JOIN: JoinError,
    Error.LIMIT: LimitError,
    Error.AUTH: AuthError,
    Error.STATE_LOST: UnavailableError,
    UNAVAILABLE: UnavailableError,
    Error.QUEUE_EMPTY: QueueEmptyError,
    Error.JOB_FINISHED: JobFinishedError,
}


def from_wire(error: Error, waited: str = "") -> RendezvousError:
    """A new exception each time, since several threads may raise the same error."""
    if error.code == Error.PEER_FAILED:
        return peer_failed(error.cause, error.message)
    prefix = f"Timed out after {waited}: " if error.code == Error.TIMEOUT and waited else ""
    made = _BY_CODE.get(error.code, RendezvousError)(prefix + error.message)
    made._timed_out, made._joined = error.code in (Error.TIMEOUT, UNAVAILABLE), error.joined
    return made


def victim_note(cause: Cause) -> str:
    """A victim's error can reach the server before the news of what caused it."""
    if not cause.consequence:
        return ""
    return f" That is only a consequence, so rank {cause.rank} may be a victim too."


def peer_failed(cause: Cause, message: str = "") -> PeerFailedError:
    why = "" if message or not cause.consequence else " `rdzv why` names the first cause."
    message = (message or cause.summary) + victim_note(cause) + why
    if cause.traceback:
        message += f"\n\nOn rank {cause.rank}:\n{printable_lines(cause.traceback)}"
    error = PeerFailedError(message)
    error.rank = cause.rank if cause.HasField("rank") else None
    error.host, error.pid, error.traceback = cause.host, cause.pid, cause.traceback
    error.cause = Cause.Kind.Name(cause.kind).lower() if cause.kind in Cause.Kind.values() else ""
    return error
