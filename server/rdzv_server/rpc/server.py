"""The gRPC server, set up for a cluster's control plane rather than a public web service."""

import grpc

from rdzv_proto import limits
from rdzv_proto.address import Address
from rdzv_proto.v1 import admin_pb2_grpc, diagnosis_pb2_grpc
from rdzv_server.access import Guard, Tls
from rdzv_server.core import Timing
from rdzv_server.engine import Engine
from rdzv_server.rpc import standard
from rdzv_server.rpc.admin import AdminService
from rdzv_server.rpc.files import Files
from rdzv_server.rpc.gate import Gate
from rdzv_server.rpc.member import MemberService
from rdzv_server.rpc.presence import Presences

_SERVICES = ("rdzv.v1.Rendezvous", "rdzv.v1.Admin", "rdzv.v1.Diagnostics", "rdzv.v1.Relay")
_BURST = 2**20  # A whole job connects at once, and none of it may be turned away.


def options(timing: Timing, files: Files) -> list[tuple[str, int]]:
    keepalive, lease = limits.milliseconds(timing.keepalive), limits.milliseconds(timing.lease_ttl)
    return [
        # With this on, a second server would silently share the port.
        ("grpc.so_reuseport", 0),
        # The transport answers pings without the GIL. That is what tells stalled from frozen.
        ("grpc.keepalive_time_ms", keepalive),
        ("grpc.http2.ping_timeout_ms", keepalive),
        # This is also how long TCP may go unacknowledged, which starts with an outage.
        ("grpc.keepalive_timeout_ms", lease),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        # Clients ping to notice a frozen server. By default that gets them disconnected.
        ("grpc.http2.min_ping_interval_without_data_ms", 100),
        ("grpc.http2.max_ping_strikes", 0),
        # Bandwidth probes are a ping for nearly every small message, and grow the read buffers.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.server.max_pending_requests", _BURST),
        ("grpc.server.max_pending_requests_hard_limit", _BURST),
        ("grpc.server_max_unrequested_time_in_server", 300),
        # Connections that say nothing must leave the journal its files.
        ("grpc.max_allowed_incoming_connections", files.connections),
        ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
        ("grpc.max_send_message_length", -1),
        ("grpc.enable_channelz", 0),
    ]


async def start(
    engine: Engine, address: Address, guard: Guard, tls: Tls | None, files: Files
) -> tuple[grpc.aio.Server, int]:
    """Returns the running server and its port."""
    gate = Gate(engine, guard)
    server = grpc.aio.server(
        interceptors=[] if guard.open else [gate], options=options(engine.timing, files)
    )
    presences = Presences(engine)
    MemberService(engine, gate, files, presences).add_to(server)
    admin = AdminService(engine, gate)
    admin_pb2_grpc.add_AdminServicer_to_server(admin, server)
    diagnosis_pb2_grpc.add_DiagnosticsServicer_to_server(admin, server)
    standard.add(server, engine, gate, presences, _SERVICES)
    if tls is None:
        port = server.add_insecure_port(str(address))
    else:
        credentials = grpc.ssl_server_credentials(
            [(tls.key, tls.certificate)], tls.client_ca, tls.client_ca is not None
        )
        port = server.add_secure_port(str(address), credentials)
    await server.start()
    return server, port
