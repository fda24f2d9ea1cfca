"""MASTER_ADDR and MASTER_PORT for the workers of a generation of nodes.

The address is the one from which rank 0's node reaches the server. A host name would do only where
every node can resolve it, and in containers they often cannot.
"""

import contextlib
import ipaddress
import json
import socket
from collections.abc import Iterable

import rdzv


def agree(group: rdzv.Group, local_addr: str | None) -> tuple[str, int]:
    """Every node calls this. `local_addr` is torchrun's --local-addr."""
    host = socket.gethostname()
    own = local_addr or _towards_server(group) or host
    port = _free_port(own) if group.rank == 0 else 0
    offers = group.all_gather("rdzv/addresses", json.dumps([own, port, bool(local_addr), host]))
    address, port, chosen, first_host = json.loads(offers[0])
    if chosen or not _is_loopback(address):
        return address, port
    # Rank 0 shares its host with the server. Its way to the other nodes is what counts.
    nodes = [json.loads(offer) for offer in offers]
    if remote := [node[0] for node in nodes if not _is_loopback(node[0])]:
        found = (_source_address(remote) or host) if group.rank == 0 else None
        return group.broadcast("rdzv/master", found).decode(), port
    # Nodes that all see the server on loopback are on one host, or reach it through tunnels.
    return address if all(node[3] == first_host for node in nodes) else first_host, port


def _towards_server(group: rdzv.Group) -> str | None:
    try:
        targets = group._connection.server.resolve()
    except OSError:
        return None
    return _source_address(target.address.host for target in targets)


def _source_address(destinations: Iterable[str]) -> str | None:
    """The kernel's choice for the first that has a route, and not over loopback if there is one."""
    fallback = None
    for destination in destinations:
        with contextlib.suppress(OSError):
            family, kind, *_, where = socket.getaddrinfo(destination, 9, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(where)  # This picks a route, and sends nothing.
                source: str = probe.getsockname()[0]
            if not _is_loopback(source):
                return source
            fallback = fallback or source
    return fallback


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _free_port(address: str) -> int:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
