"""Lets calls in. A method that is not named here needs a token before its request is read.

What a token may do with one job is decided by name alone, before the job is looked up, so that a
refusal says nothing about whether the job exists.
"""

import difflib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc

from rdzv_proto import tokens
from rdzv_proto.text import listed, printable, quoted
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_server.access import Grant, Guard, bearer
from rdzv_server.core.views import JobView
from rdzv_server.engine import Engine

log = logging.getLogger("rdzv")
Call = grpc.aio.ServicerContext[Any, Any]

_UNGUARDED = (
    "/rdzv.v1.Rendezvous/Attach",  # These four have rules of their own: see `Gate.admit`.
    "/rdzv.v1.Rendezvous/AttachLarge",
    "/rdzv.v1.Relay/Carry",
    "/rdzv.v1.Relay/CarryLarge",
    "/grpc.health.v1.Health/Check",  # A kubelet has no token.
    "/grpc.health.v1.Health/Watch",  # Nor has a member's presence. Other callers are asked for one.
)
_LOG_EVERY = 10.0  # Refusals must not fill the disk.


async def unavailable(call: Call, why: str) -> NoReturn:
    await call.abort(grpc.StatusCode.UNAVAILABLE, why, ((tokens.OWN_WORDS_TRAILER, "1"),))


async def require_active(engine: Engine, call: Call) -> None:
    if not engine.serving() and not await engine.confirmed():
        await unavailable(call, engine.idle_reason)


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, engine: Engine, guard: Guard) -> None:
        self._engine, self._guard = engine, guard
        self._logged, self._unlogged = -_LOG_EVERY, 0
        # As a stream, whatever the method is: gRPC reads a unary request before it calls us.
        self._refusal: Any = grpc.stream_stream_rpc_method_handler(self._refuse_unread)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        details = handler_call_details
        if details.method in _UNGUARDED or self._lookup(dict(details.invocation_metadata)):
            return await continuation(details)
        return self._refusal

    async def grant(self, call: Call) -> Grant:
        return self._lookup(headers_of(call)) or await self._refuse(call)

    async def job(self, call: Call, name: str, *, write: bool = False) -> JobView:
        """Ends the call unless the server is active, the token allows it and the job exists."""
        grant = await self.grant(call)
        if denial := _denial(grant, name, write):
            self._note(call, denial)
            await call.abort(grpc.StatusCode.PERMISSION_DENIED, denial)
        await require_active(self._engine, call)
        with self._engine.step() as core:
            job = core.job(name)
        if job is None:
            visible = list(filter(grant.may_read, core.job_names()))[-1000:]
            similar = difflib.get_close_matches(name[:100], visible, n=1)
            hint = f"Did you mean {quoted(similar[0])}?" if similar else "`rdzv jobs` lists them."
            await call.abort(grpc.StatusCode.NOT_FOUND, f"There is no job {quoted(name)}. {hint}")
        return job

    async def admit(self, call: Call) -> None:
        """For the stream of a member or a relay. Each Hello on it must then pass `refusal`.

        A token is needed to join. To come back, a member's secret id is enough, so that no change
        of tokens harms a running job. It is in the headers, so no unknown caller's message is read.
        """
        if not self._guard.open and self._lookup(headers := headers_of(call)) is None:
            if not self._engine.serving():  # It cannot know the members yet.
                await unavailable(call, "it is not active")
            job = headers.get(tokens.JOB_HEADER, b"").decode(errors="replace")
            if not self._is_member(job, headers.get(tokens.MEMBER_HEADER, b"")):
                await self._refuse(call)
        await require_active(self._engine, call)

    def refusal(self, call: Call, authorization: str | None, hello: pb.Hello) -> str | None:
        if self._guard.open or self._is_member(hello.join.job, hello.member_id):
            return None
        grant = self._guard.grant(bearer(authorization))
        denial = _denial(grant, hello.join.job, write=True) if grant else _unknown(authorization)
        if denial:
            self._note(call, denial)
        return denial

    def _is_member(self, name: str, member_id: bytes) -> bool:
        job = self._engine.core.job(name)
        return job is not None and job.has_member(member_id)

    def _lookup(self, headers: dict[str, Any]) -> Grant | None:
        return self._guard.grant(bearer(headers.get("authorization")))

    async def _refuse_unread(self, _: object, call: Call) -> None:
        await self._refuse(call)

    async def _refuse(self, call: Call) -> NoReturn:
        text = _unknown(headers_of(call).get("authorization"))
        self._note(call, text)
        await call.abort(grpc.StatusCode.UNAUTHENTICATED, text)

    def _note(self, call: Call, text: str) -> None:
        now = time.monotonic()
        if now < self._logged + _LOG_EVERY:
            self._unlogged += 1
            return
        more = f" ({self._unlogged} more since the last such line.)" if self._unlogged else ""
        log.warning("Refused %s. %s%s", printable(unquote(call.peer())), text, more)
        self._logged, self._unlogged = now, 0


def headers_of(call: Call) -> dict[str, Any]:
    metadata: Any = call.invocation_metadata()
    return dict(metadata or ())


def _unknown(authorization: str | None) -> str:
    if authorization is None:
        return "The server needs a token. Set RDZV_TOKEN or RDZV_TOKEN_FILE."
    return "The token is not in the server's --token-file: it is mistyped, or has been replaced."


def _denial(grant: Grant, job: str, write: bool) -> str | None:
    if not grant.may_read(job):
        prefixes = listed([quoted(prefix) for prefix in grant.prefixes[:8]], "or")
        return (
            f"The token is only for jobs whose names start with {prefixes}, and {quoted(job)} is "
            "not one. Use such a name, or another token."
        )
    if write and not grant.may_write(job):
        return (
            f"The token is read-only, so it cannot join, stop or abort {quoted(job)}. Use another."
        )
    return None
