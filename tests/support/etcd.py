"""A real etcd cluster, on loopback or on the hosts of a private network."""

import json
import secrets
import subprocess

from tests.support.processes import environment, free_port, program, until


class Member:
    def __init__(self, cluster, name, host, prefix):
        self.cluster, self.name, self.prefix = cluster, name, prefix
        ports = (free_port(), free_port()) if host == "127.0.0.1" else (2379, 2380)
        self.endpoint, self.peer = f"{host}:{ports[0]}", f"http://{host}:{ports[1]}"
        self.data = cluster.folder / name

    def start(self):
        """Also after `child.kill()`, on the same ports and data."""
        cluster = self.cluster
        url = f"{cluster.scheme}://{self.endpoint}"
        self.child = cluster.processes.start(
            *(*self.prefix, program("etcd"), "--name", self.name, "--data-dir", self.data),
            *("--listen-client-urls", url, "--advertise-client-urls", url),
            *("--listen-peer-urls", self.peer, "--initial-advertise-peer-urls", self.peer),
            *("--initial-cluster", cluster.peers, "--logger", "zap", "--log-level", "warn"),
            "--pre-vote",  # The default from 3.5 on.
            *cluster.flags,
        )


class Etcd:
    """`ctl_flags` are what etcdctl needs to get in. With a `network`, each member gets a host."""

    def __init__(self, processes, size=1, flags=(), ctl_flags=(), scheme="http", network=None):
        self.processes, self.flags, self.scheme = processes, flags, scheme
        self.ctl_flags = list(ctl_flags)
        self.folder = processes.folder / f"etcd-{len(processes.children)}"
        self.members = [
            Member(self, name, network.add(name), network.on(name))
            if network
            else Member(self, name, "127.0.0.1", [])
            for name in (f"etcd{number}" for number in range(size))
        ]
        self.peers = ",".join(f"{member.name}={member.peer}" for member in self.members)
        self.endpoints = ",".join(member.endpoint for member in self.members)
        for member in self.members:
            member.start()
        self.await_quorum()

    def url(self, prefix=None):
        """For --state. A prefix that nobody has used, unless one is given."""
        return f"etcd://{self.endpoints}/{prefix or secrets.token_hex(4)}"

    def ctl(self, *words, member=None, check=True):
        urls = ",".join(
            f"{self.scheme}://{m.endpoint}" for m in self.members if member in (m, None)
        )
        command = [*self.members[0].prefix, program("etcdctl"), "--endpoints", urls]
        command += [*self.ctl_flags, "--dial-timeout=10s", "--command-timeout=30s", *words]
        done = subprocess.run(
            list(map(str, command)),
            env=environment(ETCDCTL_API=3),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def await_quorum(self):
        def answers():
            assert any(m.child.running for m in self.members), self.members[0].child.err
            return self.ctl("get", "-w", "json", "--command-timeout=2s", "/", check=False)

        until(answers, "etcd to have a quorum")

    def status(self, member):
        return json.loads(self.ctl("endpoint", "status", "-w", "json", member=member))[0]["Status"]

    def leader(self):
        def leads(member):
            status = self.status(member)
            return status.get("leader") == status["header"]["member_id"]

        return until(lambda: next(filter(leads, self.members), None), "etcd to have a leader")

    def keys(self, prefix):
        return self.ctl("get", "--prefix", "--keys-only", prefix).split()

    def compact(self):
        """What its operator does, and rdzv-server never."""
        self.ctl("compact", "--physical", self.status(self.members[0])["header"]["revision"])
        self.ctl("defrag")
