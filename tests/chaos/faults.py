"""The faults. Each is a context manager: it strikes on entry, and is mended on exit.

A job that waits in the store for a rank that is away for a lease is rightly failed. So faults on a
single node strike alone, and the long ones have runs of their own, with jobs made to outlast them.
"""

import contextlib
import itertools
import os
import resource
import shutil
import signal
from collections.abc import Callable
from typing import NamedTuple

from tests.chaos.cluster import PORT
from tests.support.processes import until


class Scene:
    """The cluster as it stands before an episode, and the dice."""

    def __init__(self, cluster, random):
        self.cluster, self.random = cluster, random
        self.active = until(cluster.active, "an active server")
        self.servers = [server.name for server in cluster.servers]
        self.standbys = [server for server in cluster.servers if server is not self.active]
        self.node = random.randrange(len(cluster.nodes))
        self.members = []  # Of etcd, its leader first.
        if cluster.etcd:
            leader = cluster.etcd.leader()
            self.members = sorted(cluster.etcd.members, key=lambda member: member is not leader)
        self.etcd = [member.name for member in self.members]


@contextlib.contextmanager
def _killed(*hosts, number=signal.SIGKILL):
    for host in hosts:
        host.child.signal(number)
    yield
    for host in hosts:
        host.child.kill()
        host.start()


@contextlib.contextmanager
def _frozen(*children):
    for child in children:
        child.signal(signal.SIGSTOP)
    yield
    for child in children:
        child.signal(signal.SIGCONT)


_chains = itertools.count()


@contextlib.contextmanager
def _rules(scene, rules):
    """By host. In a chain of their own, so that faults which overlap are mended apart."""
    chain = f"ip chaos fault{next(_chains)}"
    for host, rule in rules.items():
        hook = "{ type filter hook input priority 0; }"
        scene.cluster.firewall(host, f"add chain {chain} {hook}\nadd rule {chain} {rule}\n")
    yield
    for host in rules:
        scene.cluster.firewall(host, f"flush chain {chain}\ndelete chain {chain}\n")


def _from(scene, hosts):
    return f"ip saddr {{ {', '.join(scene.cluster.network.addresses[host] for host in hosts)} }}"


def _cut(scene, near, far, ways=None):
    """Packets vanish on their way there, on their way back, or both."""
    ways = ways or scene.random.choice(["there", "back"])
    rules = {}
    if ways != "back":
        rules |= dict.fromkeys(far, f"{_from(scene, near)} drop")
    if ways != "there":
        rules |= dict.fromkeys(near, f"{_from(scene, far)} drop")
    return _rules(scene, rules)


def _reset(scene, sources, targets, ports):
    """Every packet that arrives is answered with a reset. The other end is told nothing."""
    rule = f"{_from(scene, sources)} tcp {ports} reject with tcp reset"
    return _rules(scene, dict.fromkeys(targets, rule))


def _freeze_node(scene):
    """With its relay, or without, so that the relay must see it."""
    clients, relay = scene.cluster.clients, scene.cluster.relays.get(*_node(scene))
    relays = [relay.child] if relay and scene.random.random() < 0.5 else []
    names = (f"{role}{scene.node}" for role in ("steady", "gloo", "trainer"))
    return _frozen(*relays, *(clients[name] for name in names if name in clients))


@contextlib.contextmanager
def _disk_full(scene):
    disk = scene.cluster.disk
    usage = shutil.disk_usage(disk.outside)
    disk.resize(usage.used + 2**25)  # To fill all of it would take seconds.
    disk.fill()
    yield
    disk.free()
    disk.resize(usage.total)


@contextlib.contextmanager
def _writes_fail(scene):
    """All but those to the start of a file, which leaves the server its log."""
    pid, most = scene.active.child.pid, len(scene.active.child.err) + 2**15
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def _state(scene):
    return scene.cluster.disk.outside / "state"


@contextlib.contextmanager
def _deleted(scene):
    """The server must mend this itself, as it must the next."""
    shutil.rmtree(_state(scene), ignore_errors=True)
    yield


@contextlib.contextmanager
def _cut_short(scene):
    file = _state(scene) / scene.random.choice(["journal.db", "journal.db-wal"])
    os.truncate(file, int(file.stat().st_size * scene.random.choice([0, 0.5])))
    yield


@contextlib.contextmanager
def _log_lost(scene):
    """If the server then refuses to start, the write-ahead log is found again."""
    server, log = scene.active, _state(scene) / "journal.db-wal"
    server.child.kill()
    aside = log.rename(log.parent.with_name("aside"))
    server.start()
    yield
    until(lambda: "listening" in server.child.out or not server.child.running, "a verdict")
    if "is damaged" in server.child.err:
        aside.replace(log)
        server.start()
    aside.unlink(missing_ok=True)


class Fault(NamedTuple):
    strike: Callable
    seconds: tuple[float, float] = (0.5, 6.0)  # Some are over before a failover, some after.
    journal: str = ""  # The only one on which it can strike.
    alone: bool = False
    # Two faults on the processes of one kind would mend each other's victims.
    victims: str = ""


def _server(strike, **more):
    return Fault(strike, victims="servers", **more)


def _etcd(strike, victims="", **more):
    return Fault(strike, journal="etcd", victims=victims, **more)


def _disk(strike, victims="servers", **more):
    return Fault(strike, journal="sqlite", victims=victims, **more)


def _node(scene):
    return [scene.cluster.nodes[scene.node]]


def _relay(scene):
    """Always the same, since its members stay away from it afterwards."""
    return scene.cluster.relays[scene.cluster.nodes[-1]]


def _active(scene):
    return [scene.active.name]


FAULTS = {
    "kill the active server": _server(lambda s: _killed(s.active)),
    "stop the active server": _server(
        lambda s: _killed(s.active, number=signal.SIGTERM), seconds=(0.5, 2.0)
    ),
    "freeze the active server": _server(lambda s: _frozen(s.active.child)),
    "freeze it for over a lease": _server(lambda s: _frozen(s.active.child), seconds=(16, 20)),
    "kill every server": _etcd(lambda s: _killed(*s.cluster.servers), "servers"),
    "freeze a standby": _etcd(lambda s: _frozen(s.standbys[0].child), "servers"),
    "cut the server from the nodes": Fault(lambda s: _cut(s, _active(s), s.cluster.nodes, "both")),
    "cut the server from the nodes one way": Fault(lambda s: _cut(s, _active(s), s.cluster.nodes)),
    "reset requests": Fault(
        lambda s: _reset(s, s.cluster.nodes, s.servers, f"dport {PORT}"), (0.2, 0.6)
    ),
    "reset replies": Fault(
        lambda s: _reset(s, s.servers, s.cluster.nodes, f"sport {PORT}"), (0.2, 0.6)
    ),
    "freeze a node": Fault(_freeze_node, (0.5, 5.0), alone=True),
    "cut a node off": Fault(lambda s: _cut(s, _node(s), s.servers, "both"), (0.5, 3), alone=True),
    "cut a node off one way": Fault(lambda s: _cut(s, _node(s), s.servers), (0.5, 3), alone=True),
    "kill a relay": Fault(lambda s: _killed(_relay(s)), (0.2, 2.0), victims="relays"),
    "freeze a relay": Fault(lambda s: _frozen(_relay(s).child), victims="relays"),
    "cut the server from etcd": _etcd(lambda s: _cut(s, _active(s), s.etcd, "both")),
    "cut the server from etcd one way": _etcd(lambda s: _cut(s, _active(s), s.etcd)),
    "reset etcd's replies": _etcd(
        lambda s: _reset(s, s.etcd, s.servers, "sport 2379"), seconds=(0.2, 2.0)
    ),
    "kill etcd's leader": _etcd(lambda s: _killed(s.members[0]), "etcd"),
    "freeze etcd's leader": _etcd(lambda s: _frozen(s.members[0].child), "etcd"),
    "freeze an etcd follower": _etcd(lambda s: _frozen(s.members[1].child), "etcd"),
    "kill etcd's quorum": _etcd(lambda s: _killed(*s.random.sample(s.members, 2)), "etcd"),
    "cut etcd's leader from its peers": _etcd(lambda s: _cut(s, s.etcd[:1], s.etcd[1:], "both")),
    "cut etcd's leader from its peers one way": _etcd(lambda s: _cut(s, s.etcd[:1], s.etcd[1:])),
    "fill the disk": _disk(_disk_full, "disk"),
    "fail writes to the disk": _disk(_writes_fail),
    "delete the state folder": _disk(_deleted, seconds=(0.2, 1.0)),
    "cut a state file short": _disk(_cut_short, seconds=(0.2, 1.0)),
    "kill the server and lose its write-ahead log": _disk(_log_lost, seconds=(0.5, 2.0)),
}
# Longer than the lease. Ranks that wait in a collective for a frozen one are released after two.
LONG_FAULTS = {
    "freeze a node for over a lease": Fault(_freeze_node, (19, 26), alone=True),
    "cut a node off for over a lease": Fault(
        lambda s: _cut(s, _node(s), s.servers, "both"), (19, 45), alone=True
    ),
    "cut a node off one way for over a lease": Fault(
        lambda s: _cut(s, _node(s), s.servers), (19, 45), alone=True
    ),
}
EVERY_FAULT = FAULTS | LONG_FAULTS
_WEIGHTS = {
    "kill the active server": 3,
    "freeze the active server": 3,
    "freeze it for over a lease": 0.3,
}


def episodes(random, journal, count, names=()):
    """The schedule: lists of one or two (name, start, end), `count` faults in all."""
    names = [n for n in names or FAULTS if EVERY_FAULT[n].journal in ("", journal)]
    weights = [_WEIGHTS.get(name, 1) for name in names]
    while count:
        chosen = random.choices(names, weights, k=min(count, random.choice([1, 2, 2])))
        faults = [EVERY_FAULT[name] for name in chosen]
        clash = faults[0].victims and faults[0].victims == faults[-1].victims
        if clash or any(fault.alone for fault in faults):
            chosen = chosen[:1]
        episode, start = [], 0.0
        for name in chosen:
            end = start + random.uniform(*EVERY_FAULT[name].seconds)
            episode.append((name, start, end))
            start = random.uniform(start, end)
        count -= len(episode)
        yield episode
