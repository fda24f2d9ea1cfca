"""The commands in docs/security.md, run as they are printed."""

import re
from pathlib import Path

import pytest

from tests.support import program

pytestmark = pytest.mark.slow
MANUAL = (Path(__file__).parents[2] / "docs/security.md").read_text()
TLS = ("--tls-cert", "server.crt", "--tls-key", "server.key")


def commands(containing):
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


@pytest.fixture
def folder(processes):
    program("openssl")
    assert processes.run("sh", "-ec", commands("subjectAltName")).wait() == 0
    return processes.folder


def test_the_certificates_serve_for_mutual_tls(folder, start_server):
    server = start_server(*TLS, "--tls-client-ca", "ca.crt")
    client = {"tls_cert": folder / "client.crt", "tls_key": folder / "client.key"}
    assert server.join(0, 1, tls_ca=folder / "ca.crt", **client).generation == 1


def test_the_health_check_needs_no_token(folder, start_server, processes):
    (folder / "tokens").write_text("secret")
    server = start_server(*TLS, "--token-file", "tokens")
    script = commands("health.proto").replace("head:29600", server.endpoint)
    assert server.endpoint in script
    script = script.replace("grpcurl", str(program("grpcurl")))
    assert '"SERVING"' in processes.run("sh", "-ec", script).out
