"""Serves /metrics."""

from prometheus_client import start_http_server

from rdzv_proto.address import Address
from rdzv_server.metrics import Metrics


def start(address: Address, metrics: Metrics) -> int:
    """Returns the port."""
    server, _ = start_http_server(address.port, address.host, metrics.registry)
    return server.server_port
