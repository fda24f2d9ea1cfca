"""A server goes, and another takes over."""

import json
import random
import signal
import sys
import threading

import pytest

import rdzv
from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.failover.replicas import Replicas, await_active, fetch
from tests.journal.mounts import in_mount_namespace
from tests.support import free_port, until
from tests.support.etcd import Etcd
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow

ENDINGS = {
    "killed": lambda child: child.kill(),
    "frozen": lambda child: child.freeze(),
    "stopped": lambda child: child.signal(signal.SIGTERM),
}


def test_readyz_and_the_metrics_tell_active_from_standby(replicas):
    for server, status, gauge in ((replicas.first, 200, 1), (replicas.second, 503, 0)):
        until(lambda s=server, wanted=status: fetch(s, "/readyz")[0] == wanted)
        assert fetch(server, "/healthz")[0] == 200
        assert f"\nrdzv_active {gauge}" in fetch(server, "/metrics")[1]
    with pytest.raises(rdzv.UnavailableError, match="standing by"):
        replicas.second.join(0, 1, timeout=3)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failover_is_only_a_pause(replicas, background, ending):
    zero, one = replicas.world(2)
    sums, enough = [], threading.Event()

    def count(group):
        while not enough.wait(0.005):
            sums.append(group.add("n", 1))

    def take_lock():
        with one.lock("lock"):
            return one.check(["released"])

    with zero.lock("lock"):
        waiting = [background(one.get, "later"), background(one.barrier), background(take_lock)]
        until(lambda: len(replicas.first.status().members[1].waits) == 3)
        early = background(replicas.join, 0, 2, "gathering")
        replicas.first.await_joiners(1, "gathering")
        counters = [background(count, group) for group in (zero, one, zero, one)]
        until(lambda: len(sums) > 20)

        ENDINGS[ending](replicas.first.child)
        await_active(replicas.second)
        until(lambda: len(replicas.second.status().members[1].waits) == 3)
        enough.set()
        assert not any(future.done() for future in waiting)
        zero.set("released", "")

    zero.set("later", "here")
    zero.barrier()
    assert [future.result(60) for future in waiting] == [b"here", None, True]
    assert replicas.join(1, 2, "gathering").generation == early.result(60).generation
    for counter in counters:
        counter.result(60)
    assert sorted(sums) == list(range(1, zero.add("n", 0) + 1))
    assert "closed its connection" not in replicas.second.log


def test_a_thawed_leader_serves_nothing_and_stands_by(replicas, background):
    old, new = replicas.first, replicas.second
    loyal = background(old.join, 1, 2)  # It knows only the first server.
    moved = replicas.join(0, 2)
    loyal = loyal.result(60)
    moved.add("n", 1)
    old.child.freeze()
    calls = [background(loyal.get, "n", 8), background(loyal.add, "n", 100, 8)]
    assert moved.add("n", 1) == 2
    old.child.thaw()
    old.child.expect("No longer active")
    for call in calls:
        with pytest.raises(rdzv.UnavailableError):
            call.result(60)
    assert moved.get("n") == b"2"
    assert (fetch(old, "/readyz")[0], "did not come back" in old.log) == (503, False)
    new.child.signal(signal.SIGTERM)
    await_active(old)


def test_a_leader_cut_off_from_etcd_gives_way(start_server, etcd):
    with Proxy(etcd.endpoints) as proxy:
        old = start_server(state=f"etcd://{proxy.endpoint}/cut", lease=15)
        await_active(old)
        new = start_server(state=etcd.url("cut"), lease=15)
        zero, one = old.world(2, endpoint=f"{old.endpoint},{new.endpoint}")
        zero.add("n", 1)
    assert one.add("n", 1) == 2
    assert new.status().generation.state == GenerationSummary.RUNNING
    old.child.expect("cannot reach a quorum of etcd")


def test_a_rolling_upgrade_keeps_the_largest_values(replicas):
    group = replicas.join(0, 1)
    values = {f"big{n}": random.Random(n).randbytes(8 * 2**20) for n in range(2)}
    for key, server in zip(values, (replicas.first, replicas.second), strict=True):
        group.set(key, values[key])
        server.child.signal(signal.SIGTERM)
        assert server.child.wait() == 0
        server.start()
    assert group.multi_get(values) == list(values.values())
    assert "Traceback" not in replicas.first.log + replicas.second.log


def test_the_command_finds_the_active_server(replicas, processes):
    replicas.join(0, 1, "findable")
    replicas.first.child.signal(signal.SIGTERM)
    await_active(replicas.second)
    replicas.first.child.wait()
    replicas.first.start()
    both = f"{replicas.first.endpoint},{replicas.second.endpoint}"
    child = processes.run("rdzv", "jobs", "--json", "--endpoint", both)
    assert child.popen.returncode == 0 and "findable" in json.dumps(json.loads(child.out))


def test_a_list_that_spans_two_journals_is_refused(replicas, start_server, etcd):
    other = start_server(state=etcd.url())
    await_active(other)
    with pytest.raises(rdzv.JoinError, match="different states"):
        other.join(0, 1, endpoint=f"{replicas.endpoint},{other.endpoint}")


def test_one_name_with_several_addresses(processes, etcd, tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.2 heads\n127.0.0.3 heads\n")
    prefix = in_mount_namespace("mount --bind hosts /etc/hosts")
    state, port, servers = etcd.url(), free_port(), []
    for host in ("127.0.0.3", "127.0.0.2"):
        flags = ("--state", state, "--listen", f"{host}:{port}", "--http", f"{host}:0")
        servers.append(processes.start("rdzv-server", *flags))
        servers[-1].expect("listening" if servers[1:] else "Active on state")
    source = (
        f"import rdzv; group = rdzv.join('heads:{port}', 'job', 0, 1)\n"
        "while True: print('sum', group.add('n', 1)); input()"
    )
    client = processes.start(*prefix, sys.executable, "-c", source)
    client.expect("sum 1")
    servers[0].freeze()
    client.tell()
    client.expect("sum 2")


def test_a_restored_backup_serves_new_runs_and_tells_old_ones(processes, start_server, tmp_path):
    etcd = Etcd(processes)
    replicas = Replicas(start_server, etcd.url())
    group = replicas.join(0, 1)
    etcd.ctl("snapshot", "save", tmp_path / "backup.db")
    group.set("after", "the backup")
    for server in (replicas.second, replicas.first):
        server.kill()
    (member,) = etcd.members
    member.child.kill()
    member.data = tmp_path / "restored"
    etcd.ctl(
        *("snapshot", "restore", tmp_path / "backup.db", "--data-dir", member.data),
        *("--name", member.name, "--initial-cluster", etcd.peers),
        *("--initial-advertise-peer-urls", member.peer),
    )
    member.start()
    replicas.first.start()
    with pytest.raises(rdzv.UnavailableError, match="an older copy of its state"):
        group.get("after")
    assert replicas.join(0, 1).generation == group.generation + 1
