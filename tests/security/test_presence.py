"""Only a member can keep itself in contact, and what that takes of the server is bounded."""

import shutil

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rdzv
from rdzv_proto import presence
from rdzv_proto.v1.admin_pb2 import MemberStatus
from tests.support import until
from tests.support.puppet import Puppet
from tests.support.stalls import connections, goes_on, outwait, stall

pytestmark = pytest.mark.slow


@pytest.fixture
def watch():
    channels = []

    def start(server, name, **options):
        channels.append(grpc.insecure_channel(server.endpoint))
        request = health_pb2.HealthCheckRequest(service=name)
        return health_pb2_grpc.HealthStub(channels[-1]).Watch(request, timeout=60, **options)

    yield start
    for channel in channels:
        channel.close()


@pytest.mark.long
def test_a_stalled_rank_outlives_new_tokens_and_certificates(
    start_server, processes, pki, tmp_path
):
    tokens, ca = tmp_path / "tokens", tmp_path / "ca.pem"
    tokens.write_text("the-first-secret-token")
    shutil.copy(pki.ca, ca)
    server = start_server("--token-file", tokens, *pki.flags(mutual=True))
    options = {**pki.options(), "tls_ca": str(ca), "token": tokens.read_text()}
    rank = Puppet(processes)
    rank.ask("setattr(rdzv._transport.driver, '_REREAD_EVERY', 0.1)")
    rank.join(server.endpoint, 1, 2, **options)
    peer = server.join(0, 2, **options)
    assert rank.result() == 1

    before = until(lambda: len(c := connections(rank.pid, server.endpoint)) == 2 and c)
    shutil.copy(pki.other_ca, tmp_path / "both.pem")
    with (tmp_path / "both.pem").open("a") as both:
        both.write(ca.read_text())
    (tmp_path / "both.pem").rename(ca)
    until(lambda: connections(rank.pid, server.endpoint) - before, "the new file to be used")

    stall(rank)
    tokens.write_text("the-second-secret-token")
    server.flags = ("--token-file", tokens, *pki.flags(pki.stranger, mutual=True))
    server.restart()
    outwait(peer, server.lease + server.grace)
    goes_on(peer, rank)


def test_only_the_secret_id_opens_a_presence(start_server, watch, tmp_path):
    (tmp_path / "tokens").write_text(token := "the-one-secret-token")
    server = start_server("--token-file", tmp_path / "tokens")
    secret = server.join(0, 1, token=token)._member.id
    for name, refusal in {
        presence.service_name("job", bytes(16)): "NOT_FOUND",
        presence.service_name("other", secret): "NOT_FOUND",
        presence.PREFIX + "nonsense": "NOT_FOUND",
        presence.service_name("job" * 1000, secret): "UNAUTHENTICATED",
        "": "UNAUTHENTICATED",
    }.items():
        with pytest.raises(grpc.RpcError, match=refusal):
            next(watch(server, name))
    assert next(watch(server, presence.service_name("job", secret)))
    assert next(watch(server, "", metadata=[("authorization", f"Bearer {token}")])).status == 1


def test_a_member_has_few_presences_and_only_the_newest_counts(start_server, watch):
    server = start_server(lease=60, grace=2)
    peer, victim = server.world(2)
    victim._member._role.presence.close()
    calls = []
    for _ in range(8):
        calls.append(watch(server, presence.service_name("job", victim._member.id)))
        next(calls[-1])
    calls.append(watch(server, presence.service_name("job", victim._member.id)))
    assert list(calls[0]) == []

    victim._member.drop()
    until(lambda: server.status().members[1].state == MemberStatus.STALLED)
    calls[-1].cancel()
    with pytest.raises(rdzv.PeerFailedError, match="closed its connection"):
        peer.get("never")
    assert all(list(call) == [] for call in calls[1:-1])
