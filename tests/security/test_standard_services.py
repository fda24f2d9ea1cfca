"""gRPC health and reflection."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import program


def test_health_needs_no_token(start_server, tmp_path):
    (tmp_path / "tokens").write_text("secret")
    server = start_server("--token-file", tmp_path / "tokens")
    with grpc.insecure_channel(server.endpoint) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        for service in ("", "rdzv.v1.Rendezvous"):
            response = health.Check(health_pb2.HealthCheckRequest(service=service))
            assert response.status == response.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health.Check(health_pb2.HealthCheckRequest(service="other"))


@pytest.mark.slow
def test_grpcurl_needs_no_proto_files(start_server, processes, pki, tmp_path):
    (tmp_path / "tokens").write_text("secret")
    server = start_server("--token-file", tmp_path / "tokens", *pki.flags())
    grpcurl = program("grpcurl"), "-cacert", pki.ca, "-H", "authorization: Bearer secret"
    assert "rdzv.v1.Rendezvous" in processes.run(*grpcurl, server.endpoint, "list").out
    assert '"active": true' in processes.run(*grpcurl, server.endpoint, "rdzv.v1.Admin/Info").out


def test_the_server_runs_without_the_extra(start_server, tmp_path):
    for name in ("grpc_health", "grpc_reflection", "uvloop"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    server = start_server(PYTHONPATH=tmp_path)
    assert server.join(0, 1).generation
    with grpc.insecure_channel(server.endpoint) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            check(health_pb2.HealthCheckRequest())
