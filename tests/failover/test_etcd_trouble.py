"""etcd itself is slow, away, full or guarded."""

import json

import pytest

import rdzv
from tests.failover.replicas import Replicas, await_active, fetch
from tests.security.certificates import Pki
from tests.support import free_port
from tests.support.etcd import Etcd

pytestmark = pytest.mark.slow
SERVER = ("rdzv-server", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--state")


@pytest.mark.long
def test_losing_any_one_member_of_etcd_costs_no_leadership(processes, start_server):
    etcd = Etcd(processes, 3)
    # Room for a split vote on a starved machine. An endpoint that is waited for would use it up.
    replicas = Replicas(start_server, etcd.url(), RDZV_ETCD_LEASE_TTL=8)
    group, total = replicas.join(0, 1), 0
    for member in etcd.members:  # So the one in use is among them, and so is etcd's leader.
        member.child.freeze()
        total += 1
        assert group.add("n", 1) == total
        with pytest.raises(rdzv.WaitTimeoutError):
            group.get("missing", timeout=10 if total == 1 else 0.5)
        member.child.thaw()
        etcd.await_quorum()
    etcd.leader().child.kill()
    assert group.add("n", 1) == total + 1
    assert "No longer active" not in replicas.first.log
    assert "Active on state" not in replicas.second.log


@pytest.mark.long
def test_without_a_quorum_calls_wait_or_fail_clearly(processes, start_server, background):
    etcd = Etcd(processes, 3)
    replicas = Replicas(start_server, etcd.url())
    zero, one = replicas.world(2)
    for member in etcd.members[:2]:
        member.child.kill()
    patient = background(zero.add, "n", 1)
    for server in (replicas.first, replicas.second):
        server.child.expect(r"standing by \(The server cannot reach a quorum")
        assert fetch(server, "/readyz")[0] == 503
    with pytest.raises(rdzv.UnavailableError, match="cannot reach a quorum of etcd"):
        one.check(["n"], timeout=3)
    assert not patient.done()
    etcd.members[0].start()
    assert (patient.result(60), one.add("n", 1)) == (1, 2)


def test_a_server_waits_for_an_etcd_that_starts_late(processes, start_server):
    etcd = Etcd(processes)
    etcd.members[0].child.kill()
    server = start_server(state=etcd.url())
    server.child.expect(f"WARNING.*{etcd.endpoints}: connection refused")
    etcd.members[0].start()
    server.child.expect(f"Active on state .* in {server.state}, which is new")
    assert server.join(0, 1).add("n", 1) == 1


def test_a_full_etcd_holds_writes_up_until_it_is_mended(processes, start_server, background):
    etcd = Etcd(processes, flags=["--quota-backend-bytes", 3 * 2**20])
    server = start_server(state=etcd.url(), lease=15, RDZV_ETCD_LEASE_TTL=8)
    group = server.join(0, 1)
    group.set("before", "safe")
    while "NOSPACE" not in etcd.ctl("alarm", "list"):  # Somebody else's doing.
        for _ in range(8):
            etcd.ctl("put", "/theirs", "x" * 120_000, check=False)
    held_up = background(group.add, "n", 1)
    server.child.expect("etcd, which is full")
    with pytest.raises(rdzv.UnavailableError, match=r"which is full.*alarm disarm"):
        group.set("other", "x", timeout=3)
    etcd.compact()
    etcd.ctl("alarm", "disarm")
    assert (held_up.result(60), group.get("before")) == (1, b"safe")


def test_a_long_load_stays_bounded_and_compacts_nothing(start_server, etcd):
    etcd.ctl("put", "/theirs", "old")
    revision = etcd.status(etcd.members[0])["header"]["revision"]
    etcd.ctl("put", "/theirs", "new")
    group = start_server(state=etcd.url("load"), lease=15).join(0, 1)
    for number in range(150):  # 37 MiB in all.
        group.set("k", bytes([number]) * 2**18)
    items = json.loads(etcd.ctl("get", "--prefix", "/load/", "-w", "json"))["kvs"]
    assert sum(len(item["value"]) * 3 // 4 for item in items) < 6 * 2**20
    assert "old" in etcd.ctl("get", "/theirs", "--rev", revision)


def test_endpoints_of_two_clusters_are_not_mixed(processes, start_server):
    ours, theirs = Etcd(processes), Etcd(processes)
    server = start_server(state=f"etcd://{ours.endpoints},{theirs.endpoints}/x")
    await_active(server)
    ours.members[0].child.kill()
    assert server.child.wait() == 1
    assert "is not of the cluster" in server.log and "Traceback" not in server.log


def test_what_is_no_etcd_is_named(processes, server):
    child = processes.start(*SERVER, f"etcd://{server.endpoint},127.0.0.1:{free_port()}/x")
    child.expect("what listens there is not etcd.*connection refused")


def test_mutual_tls(processes, start_server, tmp_path):
    pki = Pki(tmp_path)
    flags = ["--cert-file", pki.server.cert, "--key-file", pki.server.key]
    flags += ["--client-cert-auth", "--trusted-ca-file", pki.ca]
    ctl_flags = ["--cacert", pki.ca, "--cert", pki.client.cert, "--key", pki.client.key]
    url = Etcd(processes, flags=flags, ctl_flags=ctl_flags, scheme="https").url()
    ours = {"RDZV_ETCD_CERT": pki.client.cert, "RDZV_ETCD_KEY": pki.client.key}
    wrong = [
        (processes.start(*SERVER, url), "may want TLS"),
        (processes.start(*SERVER, url, RDZV_ETCD_CA=pki.other_ca, **ours), "TLS failed"),
        (processes.start(*SERVER, url, RDZV_ETCD_CA=pki.ca), "TLS"),
    ]
    for child, says in wrong:
        child.expect(says)
        assert "Active" not in child.err
    assert start_server(state=url, RDZV_ETCD_CA=pki.ca, **ours).join(0, 1).add("n", 1) == 1


def test_a_user_with_rights_to_its_prefix_alone(processes, start_server):
    etcd = Etcd(processes, flags=["--bcrypt-cost", "4"])
    for command in (
        "user add root:root",
        "user grant-role root root",
        "user add rdzv:hunter2",
        "role add rdzv",
        "role grant-permission rdzv --prefix readwrite /ours/",
        "user grant-role rdzv rdzv",
        "auth enable",
    ):
        etcd.ctl(*command.split())
    login = {"RDZV_ETCD_USER": "rdzv", "RDZV_ETCD_PASSWORD": "hunter2"}
    for prefix, variables, says in (
        ("ours", {}, "etcd wants a user"),
        ("ours", {**login, "RDZV_ETCD_PASSWORD": "hunter3"}, "refused the user rdzv"),
        ("theirs", login, "grant-permission ROLE --prefix readwrite /theirs/"),
    ):
        child = processes.run(*SERVER, etcd.url(prefix), **variables)
        assert child.popen.returncode == 1 and says in child.err
        assert "Traceback" not in child.err and "hunter" not in child.err
    group = start_server(state=etcd.url("ours"), lease=15, **login).join(0, 1)
    group.set("large", bytes(5 * 2**20))  # Brings a snapshot on.
    assert group.add("n", 1) == 1
    etcd.members[0].child.kill()  # etcd forgets its tokens.
    etcd.members[0].start()
    assert group.add("n", 1) == 2
