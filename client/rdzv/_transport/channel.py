"""Reaching a server: gRPC's options, and what its errors mean."""

import socket
from dataclasses import dataclass
from typing import Any, NamedTuple

import grpc

from rdzv._protocol.reconnect import Answer, Target, turn
from rdzv._protocol.status import DEFAULT_WELCOME, SILENT
from rdzv._transport import handshake, pollers
from rdzv._transport.credentials import Tls, Token
from rdzv_proto import limits, released, tokens
from rdzv_proto.address import Address
from rdzv_proto.text import printable
from rdzv_proto.v1.admin_pb2 import InfoResponse
from rdzv_proto.v1.member_pb2 import Welcome
from rdzv_proto.v1.types_pb2 import Error

ATTACH = "/rdzv.v1.Rendezvous/Attach"
STANDING_BY = "it is standing by"
CLOSED = "the connection was closed"
HTTP_PORT = "that port speaks HTTP/1, so it may be the server's --http port"
_INFO = "/rdzv.v1.Admin/Info"
_PROBE_WITHIN = 5.0
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
# gRPC says only in its text why it could not connect.
_UNREACHED = {
    "refused": "connection refused",
    "unreachable": "no route to it",
    "no route": "no route to it",
    "timed out": SILENT,
}
_TROUBLES = {
    "certificate": "its TLS certificate, or this client's, is not accepted",
    "wrong_version_number": "it does not speak TLS",
    "ping timeout": "it stopped answering",
    "keepalive": "it stopped answering",
    **_UNREACHED,
    "timeout": SILENT,
    "deadline": SILENT,
    "http1.x": HTTP_PORT,
}

Options = list[tuple[str, int | str]]
Metadata = tuple[tuple[str, str | bytes], ...]


def sized(method: str, world_size: int) -> str:
    return method + "Large" * (world_size > limits.SMALL_JOB)


def look_up(endpoint: Address) -> tuple[list[Address], Answer]:
    """By the system's resolver, as torch does. It may block for long."""
    try:
        found = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return [], Answer(f"the name {endpoint.host} does not resolve ({error})")
    return list({Address(str(one[-1][0]), endpoint.port): None for one in found}), Answer()


def family(target: Target) -> int:
    return 6 if ":" in target.address.host else 4


def uri(target: Target) -> str:
    return f"ipv{family(target)}:{target.address}"


class Timing(NamedTuple):
    """Of one connection, in seconds."""

    ping: float  # After this much silence.
    patience: float  # For the ping's answer.
    connect: float
    pause: float  # The longest between two attempts to connect.

    def one_attempt(self) -> "Timing":
        """For a channel that is closed when it fails, so that gRPC does not try again meanwhile."""
        return self._replace(pause=0.8 * self.connect)  # A longer one would extend `connect`.


def stream_timing(world_size: int = 1, *, alternatives: bool = False) -> Timing:
    """With `alternatives` there may be another server, so a silent one is given up sooner."""
    # A large job keeps its server busy, and must not make that worse by pinging or giving up.
    crowd = min(world_size / 500, 10.0)
    ping, patience = (max(1.0, crowd), max(2.0, crowd)) if alternatives else (max(5.0, crowd), 10.0)
    connect = max(1.0 if alternatives else 2.0, 2 * crowd, turn(world_size))
    return Timing(ping, patience, connect, max(0.5, crowd / 4))


def probe_timing(world_size: int) -> Timing:
    """A probe has a deadline. Pings from all who wait for an answer would only delay theirs."""
    return stream_timing(world_size, alternatives=True)._replace(ping=limits.DURATION).one_attempt()


def lease_timing(world_size: int, welcome: Welcome | None) -> Timing:
    """For the connection that a member's lease rests on.

    It pings within the grace. So it finds a reset that only the server has seen, and the server
    counts a silence from about when that began. gRPC itself pings no more than once a second.

    It waits a whole lease for an answer. So it never starts the grace by hanging up during a
    shorter outage, and is made anew after one without waiting for TCP's next retransmission.
    """
    welcome = welcome or DEFAULT_WELCOME
    lease, grace = welcome.lease_ttl, welcome.reconnect_grace
    ping = min(grace, lease) / 3 * min(max(1.0, world_size / 2000), 2.0)
    return stream_timing(world_size)._replace(ping=max(ping, 0.1), patience=lease)


def options(endpoint: Address, timing: Timing) -> Options:
    ping, patience, connect, pause = map(limits.milliseconds, timing)
    return [
        ("grpc.default_authority", str(endpoint)),
        # A cluster's http_proxy is for the internet, and would answer our pings itself.
        ("grpc.enable_http_proxy", 0),
        # No connection is shared, so that its closing says who closed it.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.keepalive_time_ms", ping),
        ("grpc.keepalive_timeout_ms", patience),
        ("grpc.http2.ping_timeout_ms", patience),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.bdp_probe", 0),
        # Despite its name, the time-out of one attempt to connect.
        ("grpc.min_reconnect_backoff_ms", connect),
        ("grpc.initial_reconnect_backoff_ms", pause),
        ("grpc.max_reconnect_backoff_ms", pause),
        ("grpc.enable_retries", 0),
        ("grpc.enable_channelz", 0),
        ("grpc.max_receive_message_length", -1),
    ]


def answer_of(info: InfoResponse) -> Answer:
    trouble = "" if info.active else printable(info.reason, 1000) or STANDING_BY
    return Answer(trouble, info.state_id, standby=not info.active)


@dataclass(frozen=True)
class Server:
    """Where the server is, and how to be let in."""

    endpoints: tuple[Address, ...]
    token: Token | None = None
    tls: Tls | None = None
    relay: str = ""  # The name of a relay on this host.

    def __str__(self) -> str:
        return ",".join(map(str, self.endpoints))

    @property
    def refusal_hint(self) -> str:
        return "" if self.token is None else f" This client sent {self.token.origin}."

    def metadata(self, job: str = "", member_id: bytes = b"") -> Metadata:
        """A stream that names a member is let back in even after a rotation."""
        headers: list[tuple[str, str | bytes]] = []
        if self.token is not None:
            headers.append(("authorization", f"Bearer {self.token.current()}"))
        if member_id:
            headers += [(tokens.JOB_HEADER, job.encode()), (tokens.MEMBER_HEADER, member_id)]
        return tuple(headers)

    def channel(self, target: Target, timing: Timing | None = None, api: Any = grpc) -> Any:
        """`api` is `grpc` or `grpc.aio`."""
        return self.open(uri(target), options(target.endpoint, timing or stream_timing()), api)

    def open(self, uri: str, options: Options, api: Any = grpc) -> Any:
        if self.tls is None:
            return api.insecure_channel(uri, options)
        return api.secure_channel(uri, grpc.ssl_channel_credentials(*self.tls.current()), options)

    def ask(self, channel: Any, world_size: int = 1) -> Any:
        """Starts a probe. Returns a future, or on a channel of `grpc.aio` something to await."""
        call = channel.unary_unary(_INFO, response_deserializer=InfoResponse.FromString)
        within = max(_PROBE_WITHIN, stream_timing(world_size).connect)
        begin = getattr(call, "future", call)
        return pollers.start(channel, begin, b"", timeout=within, metadata=self.metadata())

    def probe(
        self, channel: grpc.Channel, target: Target, welcomed: bool = False, world_size: int = 1
    ) -> Answer:
        """Blocks until the server has answered, or the channel is closed."""
        try:
            return answer_of(self.ask(channel, world_size).result())
        except grpc.RpcError as error:
            return self.explain(error, target, welcomed)

    def explain(self, error: grpc.RpcError, target: Target, welcomed: bool = False) -> Answer:
        """Why a call has failed. It may block for a handshake.

        Once a server has `welcomed` the client, their settings have matched, and no failure of TLS
        is final: the operator may be half way through renewing a certificate.
        """
        code, details = error.code(), error.details() or ""
        own_words, lowered = printable(details, 1000), details.lower()
        if code in _REFUSALS:
            text = f"The rdzv server at {target.endpoint} refused this client. {own_words}"
            return Answer(own_words, fatal=Error(code=Error.AUTH, message=text + self.refusal_hint))
        trailers: Any = error.trailing_metadata() or ()
        if tokens.OWN_WORDS_TRAILER in dict(tuple(trailers)) or released.own_words(details):
            return Answer(own_words.rstrip("."))
        if code == grpc.StatusCode.UNIMPLEMENTED and "http1.x" not in lowered:
            return Answer("what listens there is not an rdzv-server", unimplemented=True)
        trouble = next((words for sign, words in _TROUBLES.items() if sign in lowered), CLOSED)
        reached = code == grpc.StatusCode.UNAVAILABLE and not any(s in lowered for s in _UNREACHED)
        if reached and not welcomed and (text := handshake.mismatch(*target, self.tls) or ""):
            return Answer(trouble, fatal=Error(code=Error.AUTH, message=text))
        return Answer(trouble)
