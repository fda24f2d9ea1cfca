"""Finding the socket behind an address that gloo has published."""

import os
import socket

import pytest

from rdzv_proto.address import Address
from rdzv_torch import _gloo


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_it_is_the_listener_and_not_a_connection_at_its_address(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:
        address = Address(*listener.getsockname()[:2])
        with socket.create_connection(address), listener.accept()[0]:
            assert _gloo._listening(address) == os.fstat(listener.fileno()).st_ino
    assert _gloo._listening(address) is None


def test_looking_leaves_other_sockets_blocking_under_a_default_time_out():
    with socket.socket() as other:
        socket.setdefaulttimeout(5)
        try:
            _gloo._listening(Address("127.0.0.1", 1))
        finally:
            socket.setdefaulttimeout(None)
        assert os.get_blocking(other.fileno())
