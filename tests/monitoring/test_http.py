"""The HTTP port: who gets what, and what becomes of bad requests."""

import contextlib
import json
import socket
import ssl

import pytest

from rdzv_proto.address import parse_address
from rdzv_server.web import http
from tests.monitoring.fetching import fetch
from tests.security.certificates import Pki
from tests.support import until
from tests.support.processes import PATIENCE

ADMIN, TEAM = "a" * 32, "t" * 32
DATA = ["/api/jobs", "/api/job", "/api/why"]


def connect(server):
    return socket.create_connection(parse_address(server.http), PATIENCE)


def exchange(server, data):
    with connect(server) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def test_probes_pages_and_methods(server):
    assert fetch(server.http, "/healthz")[:2] == (200, "ok\n")
    assert fetch(server.http, "/readyz")[:2] == (200, "ready\n")
    page, head = fetch(server.http, "/"), fetch(server.http, "/", method="HEAD")
    assert head.headers["Content-Length"] == str(len(page.text.encode()))
    assert exchange(server, b"HEAD / HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\n")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for path in ("/nothing", "/../server.py", "/page/../http.py", "//etc/passwd"):
        assert fetch(server.http, path).status == 404
    for method in ("POST", "DELETE", "CONNECT"):
        assert fetch(server.http, "/api/jobs", method=method).status == 405


def test_bad_requests_get_an_error_and_leave_no_trace(server):
    server.join(0, 1)
    for data, status in [
        (b"\x00\xff nonsense\r\n\r\n", 400),
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHo", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
        (b"GET /" + b"a" * 2 * http.REQUEST_BYTES + b" HTTP/1.0\r\n\r\n", 431),
        (b"POST / HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\nabc", 405),
        (b"GET /api/job?name=%ff%00&&= HTTP/1.0\r\n\r\n", 404),
        (b"GET /api/job?name=job&rank=-1 HTTP/1.0\r\n\r\n", 400),
        (b"GET /api/job?name=job&rank=%C2%B2 HTTP/1.0\r\n\r\n", 400),
        (b"GET /api/job?name=job&rank=5 HTTP/1.0\r\nAuthorization: \xff\r\n\r\n", 200),
    ]:
        assert exchange(server, data).startswith(b"HTTP/1.1 %d " % status), data[:60]
    assert exchange(server, b"") == b""
    assert "Traceback" not in server.log and "ERROR" not in server.log


def test_idle_connections_are_bounded_and_shut_out_no_probe(server):
    (process,) = server.child.family()
    fetch(server.http, "/healthz")  # libuv opens a spare file with its first connection.
    files = process.num_fds()
    with contextlib.ExitStack() as stack:
        for _ in range(http.CONNECTIONS // 32 + 4):
            for _ in range(32):
                stack.enter_context(connect(server))
            assert fetch(server.http, "/healthz").status == 200
            assert process.num_fds() <= files + http.CONNECTIONS + 4
    until(lambda: process.num_fds() <= files, "the connections to close")
    assert "ERROR" not in server.log


def test_without_a_token_a_foreign_name_for_loopback_gets_no_data(server):
    for path in DATA:
        refusal = fetch(server.http, path, headers={"Host": "rebound.invalid:29601"})
        assert refusal.status == 403 and "--token-file" in refusal.text
    for host in ("localhost:8080", "127.0.0.1", "[::1]:29601"):
        assert fetch(server.http, "/api/jobs", headers={"Host": host}).status == 200


def test_a_token_shows_its_own_jobs_and_nothing_of_the_others(start_server, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"{ADMIN}\n{TEAM} jobs=nlp- read-only\n")
    server = start_server("--token-file", tokens)
    for job in ("nlp-bert", "cv-resnet"):
        server.join(0, 1, job, token=ADMIN)
    for path in DATA:
        for token in (None, "wrong"):
            assert fetch(server.http, path, token=token, name="nlp-bert").status == 401
        assert fetch(server.http, f"{path}?name=nlp-bert&token={ADMIN}").status == 401
        assert fetch(server.http, path, token=TEAM, name="nlp-bert").status == 200
    for path in DATA[1:]:
        real, unreal = (fetch(server.http, path, token=TEAM, name=n) for n in ("cv-resnet", "cv-x"))
        assert real.status == unreal.status == 403
    mine = fetch(server.http, "/api/jobs", token=TEAM).json
    assert [job["name"] for job in mine["jobs"]] == ["nlp-bert"]
    assert (mine["states"], mine["matches"]) == ({"running": 1}, 1)
    assert fetch(server.http, "/api/jobs", token=TEAM, search="cv").json["matches"] == 0
    assert fetch(server.http, "/api/jobs", token=ADMIN, search=" CV").json["matches"] == 1
    for path in ("/", "/metrics", "/healthz", "/readyz"):
        answer = fetch(server.http, path)
        assert answer.status == 200 and socket.gethostname() not in answer.text.split('"')
    tokens.write_text(f"{ADMIN}\n")
    until(lambda: fetch(server.http, "/api/jobs", token=TEAM).status == 401, "the revocation")
    assert ADMIN not in server.log and TEAM not in server.log


@pytest.mark.parametrize("mutual", [False, True])
def test_the_port_uses_the_servers_certificate(start_server, tmp_path, mutual):
    pki = Pki(tmp_path)
    server = start_server(*pki.flags(mutual=mutual))
    trusting = ssl.create_default_context(cafile=pki.ca)
    trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(server.http, "/readyz", tls=ssl.create_default_context(cafile=pki.other_ca))
    plain = fetch(server.http, "/metrics")
    assert plain.status == 400 and "https://" in plain.text
    assert fetch(server.http, "/readyz", tls=trusting).status == 200
    assert "rdzv_active 1" in fetch(server.http, "/metrics", tls=trusting).text
    assert "ERROR" not in server.log and "WARNING" not in server.log


def test_ipv6(start_server):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = start_server("--http", "[::1]:0")
    assert server.http.startswith("[::1]:")
    assert fetch(server.http, "/api/jobs").json["jobs"] == []


def test_json_logs_are_one_object_a_line(start_server, swarm):
    server = start_server("--log-format", "json")
    name = 'two\nlines "quoted" \x1b'
    swarm(server, name, 1).fail(0, "ValueError: bad\nbatch")
    server.child.expect('"event": "ended".*\n')
    lines = [json.loads(line) for line in server.log.splitlines()]
    (ended,) = (line for line in lines if line.get("event") == "ended")
    assert (ended["job"], ended["level"]) == (name, "warning")
    assert "ValueError" in ended["message"] and ended["time"].endswith("Z")
    assert "\x1b" not in server.log
