"""Reaching a server: endpoints, gRPC's options, and what its errors mean."""

import os
import socket
from dataclasses import dataclass

import tenacity

from rdzv._errors import JoinError
from rdzv_proto.address import Address, parse_address

# gRPC logs every fork, every GOAWAY and every failed handshake of a healthy job's retries.
# The variable is read when gRPC first starts, and what matters reaches the user as our errors.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

ATTACH = "/rdzv.v1.Rendezvous/Attach"
# A reconnect must fit into the grace several times over.
BACKOFF = tenacity.wait_random_exponential(multiplier=0.05, max=0.5)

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

    def metadata(self) -> tuple[tuple[str, str], ...]:
        return ()

    def credentials(self) -> grpc.ChannelCredentials | None:
        return None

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
    """The order in which to try a server's addresses."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._last: Target | None = None
        self.alternatives = False

    def tried(self, target: Target) -> None:
        self._last = target

    def round(self) -> list[Target]:
        """Each address once, starting after the one that was tried last."""
        targets = self._server.resolve()
        # One host's IPv4 and IPv6 addresses are the same server.
        families = [":" in target.address.host for target in targets]
        self.alternatives = len(families) > len(set(families)) or len(self._server.endpoints) > 1
        start = targets.index(self._last) + 1 if self._last in targets else 0
        return targets[start:] + targets[:start]


def trouble(code: grpc.StatusCode, details: str) -> str:
    """Why a stream ended or never began, in few words."""
    for sign, words in (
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
    return details if details.startswith("it ") else "the connection was closed"
