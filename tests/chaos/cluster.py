"""The hosts of a chaos run, each in a network namespace, and what runs on them."""

import subprocess
import sys

from tests.chaos.clients import GLOO_RANKS, NODES
from tests.journal.mounts import SmallDisk
from tests.support.etcd import Etcd
from tests.support.processes import ROOT, program

PORT = 29600


class ServerHost:
    """At the default lease and grace."""

    def __init__(self, cluster, name, state, bug):
        self.name, self.address = name, cluster.network.add(name)
        self._cluster, self._state, self._bug = cluster, state, bug
        self.lives = []
        self.start()

    def start(self):
        module = ("tests.chaos.bugs", self._bug) if self._bug else ("rdzv_server",)
        flags = ("--state", self._state, "--listen", f"{self.address}:{PORT}", "--insecure")
        self.child = self._cluster.python(self.name, *module, *flags, on=self._cluster.disk)
        self.lives.append(self.child)

    @property
    def active(self):
        log = self.child.err
        return self.child.running and log.rfind("Active on state") > log.rfind("No longer active")


class RelayHost:
    """Its socket is private to its node's network namespace."""

    def __init__(self, cluster, node):
        self._cluster, self.name = cluster, node
        self.start()

    def start(self):
        self.child = self._cluster.python(self.name, "rdzv_cli", "relay")
        self.child.expect("rdzv relay ready")


class Cluster:
    def __init__(self, processes, network, journal, seed, bug=None, gloo=True, long_faults=False):
        self.processes, self.network = processes, network
        self.etcd = Etcd(processes, 3, network=network) if journal == "etcd" else None
        self.disk = None if self.etcd else SmallDisk(processes, "1g")
        state = self.etcd.url("chaos") if self.etcd else self.disk.inside / "state"
        count = 3 if self.etcd else 1
        self.servers = [ServerHost(self, f"server{n}", state, bug) for n in range(count)]
        self.nodes = [f"node{rank}" for rank in range(NODES)]
        for node in self.nodes:
            network.add(node)
        for host in network.addresses:
            self.firewall(host, "add table ip chaos")
        for server in self.servers:
            server.child.expect("listening on")
        self.relays = {node: RelayHost(self, node) for node in self.nodes[1:]}
        endpoint = ",".join(f"{server.address}:{PORT}" for server in self.servers)
        places = [("steady", rank, node) for rank, node in enumerate(self.nodes)]
        if long_faults:
            places += [("trainer", rank, node) for rank, node in enumerate(self.nodes)]
        elif gloo:
            places += [("gloo", rank, self.nodes[rank]) for rank in range(GLOO_RANKS)]
        # The steady ranks wait for each other in the store, so they need a longer lease.
        env = {"steady": {"RDZV_LEASE_TTL": "3m"}} if long_faults else {}
        places += [("reruns", 0, self.nodes[-1])]
        self.clients = {
            f"{role}{rank}": self.python(
                node,
                "tests.chaos.clients",
                role,
                rank,
                endpoint,
                processes.folder,
                seed,
                RDZV_RELAY="default" if node in self.relays else "off",
                **env.get(role, {}),
            )
            for role, rank, node in places
        }

    def python(self, host, *words, on=None, **env):
        command = (*self.network.on(host), *(on.prefix if on else ()), sys.executable, "-m", *words)
        return self.processes.start(*command, cwd=ROOT, GLOO_SOCKET_IFNAME="eth0", **env)

    def firewall(self, host, commands):
        command = [*self.network.on(host), program("nft"), "-f", "-"]
        subprocess.run(command, input=commands, text=True, check=True)

    def active(self):
        return next((server for server in self.servers if server.active), None)
