"""Reaching a server: endpoints, gRPC's options, and what its errors mean."""

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tenacity

from rdzv import _handshake
from rdzv._credentials import Tls, Token
from rdzv._errors import JoinError
from rdzv._session import Session
from rdzv_proto import tokens
from rdzv_proto.address import Address, parse_address
from rdzv_proto.text import listed, printable
from rdzv_proto.v1.admin_pb2 import InfoResponse
from rdzv_proto.v1.member_pb2 import Join, ServerMessage
from rdzv_proto.v1.types_pb2 import Error

# gRPC logs every fork, every GOAWAY and every failed handshake of a healthy job's retries.
# The variable is read when gRPC first starts, and what matters reaches the user as our errors.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

ATTACH = "/rdzv.v1.Rendezvous/Attach"
_ATTACH_LARGE, _LARGE = "/rdzv.v1.Rendezvous/AttachLarge", 256
# A reconnect must fit into the grace several times over.
BACKOFF = tenacity.wait_random_exponential(multiplier=0.05, max=0.5)
FOREIGN = "it runs on another state than this job, whose own server does not answer"
_INFO = "/rdzv.v1.Admin/Info"
_INFO_WITHIN = 1.0  # What an endpoint that does not answer may add to a join.

Options = list[tuple[str, int | str]]


@dataclass(frozen=True)
class Target:
    """One address to try: an endpoint as given, and one of the IP addresses that it stands for."""

    endpoint: Address
    address: Address


@dataclass(frozen=True)
class Server:
    """Where the server is, and how to be let in."""

    endpoints: tuple[Address, ...]
    token: Token | None = None
    tls: Tls | None = None

    def __str__(self) -> str:
        return ",".join(map(str, self.endpoints))

    def resolve(self) -> list[Target]:
        """By the system's resolver, as torch does, and anew each time: pods move.

        Raises OSError if no endpoint has an address.
        """
        targets: dict[Address, Target] = {}
        problem = ""
        for endpoint in self.endpoints:
            try:
                found = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError) as error:
                problem = f"the name {endpoint.host} does not resolve ({error})"
                continue
            for *_, where in found:
                address = Address(str(where[0]), endpoint.port)
                targets.setdefault(address, Target(endpoint, address))
        if not targets:
            raise OSError(problem)
        return list(targets.values())

    def metadata(self, session: Session | None = None) -> tuple[tuple[str, str | bytes], ...]:
        """A member's stream passes its session, and is then let back in even after a rotation."""
        headers: list[tuple[str, str | bytes]] = []
        if self.token is not None:
            headers.append(("authorization", f"Bearer {self.token.current()}"))
        if session is not None:
            headers.append((tokens.JOB_HEADER, session.join.job.encode()))
            headers.append((tokens.MEMBER_HEADER, session.member_id))
        return tuple(headers)

    def credentials(self) -> grpc.ChannelCredentials | None:
        return None if self.tls is None else grpc.ssl_channel_credentials(*self.tls.current())

    def channel(self, target: Target, options: Options) -> grpc.Channel:
        if (credentials := self.credentials()) is None:
            return grpc.insecure_channel(uri(target), options)
        return grpc.secure_channel(uri(target), credentials, options)

    def aio_channel(self, target: Target, options: Options) -> grpc.aio.Channel:
        if (credentials := self.credentials()) is None:
            return grpc.aio.insecure_channel(uri(target), options)
        return grpc.aio.secure_channel(uri(target), credentials, options)


def uri(target: Target) -> str:
    return f"ipv{6 if ':' in target.address.host else 4}:{target.address}"


def parse_endpoints(text: str) -> tuple[Address, ...]:
    """'head', 'head:29600' or 'a:29600, b:29600'."""
    try:
        endpoints = tuple(parse_address(part) for part in text.strip(", \t\r\n").split(","))
    except ValueError as error:
        raise JoinError(f"The endpoint {error}") from None
    for endpoint in endpoints:
        if not endpoint.host or not endpoint.port:
            raise JoinError(
                f"The endpoint '{endpoint}' needs the server's host and port, as the server "
                "prints them when it starts: head:29600, for example."
            )
    return endpoints


def options(target: Target, *, alternatives: bool, world_size: int = 1) -> Options:
    """With `alternatives` there may be another server, so a silent one is given up sooner."""
    # A large job keeps its server busy, and must not make that worse by pinging or giving up.
    crowd = min(world_size / 500, 10.0)
    ping, patience = (max(1.0, crowd), max(2.0, crowd)) if alternatives else (max(5.0, crowd), 10.0)
    connect = max(1.0 if alternatives else 2.0, 2 * crowd)
    return [
        ("grpc.default_authority", str(target.endpoint)),
        # A cluster's http_proxy is for the internet, and would answer our pings itself.
        ("grpc.enable_http_proxy", 0),
        # One connection a member, so that its closing says who closed it.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.keepalive_time_ms", int(ping * 1000)),
        ("grpc.keepalive_timeout_ms", int(patience * 1000)),
        ("grpc.http2.ping_timeout_ms", int(patience * 1000)),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.bdp_probe", 0),
        # Despite its name, the time-out of one attempt to connect. Each channel makes only one.
        ("grpc.min_reconnect_backoff_ms", int(connect * 1000)),
        ("grpc.initial_reconnect_backoff_ms", 500),
        ("grpc.enable_retries", 0),
        ("grpc.enable_channelz", 0),
        ("grpc.max_receive_message_length", -1),
    ]


class Rotation:
    """Where one member opens its streams, and in what order it tries a server's addresses."""

    def __init__(self, server: Server, join: Join) -> None:
        self._server = server
        self._size = max(join.world_size, join.elastic.max_size)
        self._last: Target | None = None
        self.method = _ATTACH_LARGE if self._size > _LARGE else ATTACH

    def round(self) -> Iterator[tuple[Target, Options]]:
        """Each address once, starting after the one that was tried last.

        Looks the names up before it returns, so it may block or raise OSError.
        """
        targets = self._server.resolve()
        # One host's IPv4 and IPv6 addresses are the same server.
        families = [":" in target.address.host for target in targets]
        alternatives = len(families) > len(set(families)) or len(self._server.endpoints) > 1
        start = targets.index(self._last) + 1 if self._last in targets else 0
        return self._tries(targets[start:] + targets[:start], alternatives)

    def _tries(self, targets: list[Target], alternatives: bool) -> Iterator[tuple[Target, Options]]:
        for target in targets:
            self._last = target
            yield target, options(target, alternatives=alternatives, world_size=self._size)


def _states(server: Server) -> dict[Target, str]:
    """The state id of each address that tells it within a second. All are asked at once."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        calls = {}
        for target in server.resolve():
            channel = server.channel(target, options(target, alternatives=True))
            stack.enter_context(channel)
            info: Any = channel.unary_unary(_INFO, response_deserializer=InfoResponse.FromString)
            calls[target] = info.future(b"", timeout=_INFO_WITHIN, metadata=server.metadata())
        answers = {t: call.result() for t, call in calls.items() if call.exception() is None}
        return {target: info.state_id for target, info in answers.items() if info.state_id}
    return {}


def check_one_state(server: Server) -> None:
    """Raises JoinError if the endpoints are servers of different states. Blocks for up to 1 s."""
    if len(server.endpoints) < 2:
        return
    one_each = {state: str(target.endpoint) for target, state in _states(server).items()}
    if len(one_each) > 1:
        raise JoinError(
            f"The endpoints {listed(list(one_each.values()))} are servers of different states, "
            "so ranks that reached different ones would never meet. List only servers that share "
            "one --state."
        )


def foreign(session: Session, first: bytes) -> bool:
    """Whether a stream's first message comes from another state than the member was sealed in."""
    if session.sealed is None or session.welcome is None:
        return False
    return ServerMessage.FromString(first).welcome.state_id not in ("", session.welcome.state_id)


def hope_elsewhere(server: Server, session: Session, met: Target) -> bool:
    """Having met a `foreign` server: may another have the member's state? Blocks for up to 1 s."""
    assert session.welcome is not None
    states = _states(server)
    silent = set(server.endpoints) - {target.endpoint for target in (met, *states)}
    return bool(silent) or session.welcome.state_id in states.values()


def _sent(server: Server) -> str:
    return "" if server.token is None else f" This client sent {server.token.origin}."


def receive(server: Server, session: Session, data: bytes) -> bool:
    """`session.receive`, and to a refusal it adds what only we know: which token was sent."""
    before, news = session.error, session.receive(data)
    if before is None and session.error is not None and session.error.code == Error.AUTH:
        session.error.message += _sent(server)
    return news


def fatal(
    code: grpc.StatusCode,
    details: str,
    server: Server,
    target: Target | None = None,
    *,
    welcomed: bool = False,
) -> Error | None:
    """The error to give up with, if trying again is of no use. May block for a handshake.

    Once a server has `welcomed` the client, their settings have matched, and no failure of TLS
    is final: the operator may be half way through renewing a certificate.
    """
    if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        where = target.endpoint if target else server
        text = f"The rdzv server at {where} refused this client. {printable(details, 1000)}"
        return Error(code=Error.AUTH, message=text + _sent(server))
    if welcomed or code != grpc.StatusCode.UNAVAILABLE or details.startswith("it "):
        return None
    if any(sign in details.lower() for sign in ("refused", "unreachable", "no route", "timed out")):
        return None
    with contextlib.suppress(OSError):
        targets = [target] if target else server.resolve()
        target = next((each for each in targets if str(each.address) in details), targets[0])
        if mismatch := _handshake.mismatch(target.endpoint, target.address, server.tls):
            return Error(code=Error.AUTH, message=mismatch)
    return None


def trouble(code: grpc.StatusCode, details: str) -> str:
    """Why a stream ended or never began, in few words."""
    if details.startswith("it "):  # The server's own words.
        return printable(details, 1000)
    for sign, words in (
        ("certificate", "its TLS certificate, or this client's, is not accepted"),
        ("wrong_version_number", "it does not speak TLS"),
        ("refused", "connection refused"),
        ("unreachable", "no route to it"),
        ("no route", "no route to it"),
        ("ping timeout", "it stopped answering"),
        ("keepalive", "it stopped answering"),
        ("timed out", "it does not answer"),
        ("timeout", "it does not answer"),
        ("http1.x", "that port speaks HTTP/1, so it may be the server's --http port"),
    ):
        if sign in details.lower():
            return words
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return "what listens there is not an rdzv-server"
    return "the connection was closed"
