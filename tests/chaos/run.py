"""One run: start everything, go through a schedule of faults, stop, and check the history."""

import random
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.chaos import checks
from tests.chaos.cluster import Cluster
from tests.chaos.faults import EVERY_FAULT, LONG_FAULTS, Scene, episodes
from tests.chaos.history import History, Recorder
from tests.support.namespaces import Network
from tests.support.processes import PATIENCE, Processes

_SIGNS_OF_LIFE = ("met", "step", "rerun")


@dataclass
class Result:
    faults: Counter = field(default_factory=Counter)
    coverage: Counter = field(default_factory=Counter)
    violations: dict = field(default_factory=dict)


class _FailedError(Exception):
    """Something has stopped for good, so further faults would show nothing."""


def run(folder, journal, seed, faults, *, names=(), bug=None, gloo=True, say=lambda text: None):
    """The seed fixes the faults, their order and their lengths. Timing does the rest."""
    folder.mkdir(parents=True, exist_ok=True)
    result, history, record = Result(), History(folder), Recorder(folder, "chaos")
    processes = Processes(folder)
    with Network() as network:
        try:
            long = not LONG_FAULTS.keys().isdisjoint(names)
            cluster = Cluster(processes, network, journal, seed, bug, gloo, long)
            try:
                _await_progress(cluster, history, cluster.clients)
                steady = [
                    name for name in cluster.clients if name.startswith(("steady", "trainer"))
                ]
                dice = random.Random(f"{seed} targets")
                for episode in episodes(random.Random(seed), journal, faults, names):
                    say(", and ".join(f"{name} ({b - a:.1f} s)" for name, a, b in episode))
                    _play(Scene(cluster, dice), episode, record)
                    result.faults.update(name for name, _, _ in episode)
                    _await_progress(cluster, history, steady)
                (folder / "stop").touch()
                _await(cluster, lambda: not any(c.running for c in cluster.clients.values()))
            except _FailedError as failure:
                record.note("error", text=str(failure))
            lives = [child for server in cluster.servers for child in server.lives]
            result.coverage["takeovers"] = sum(c.err.count("Active on state") for c in lives) - 1
            if cluster.disk:
                result.coverage["rewrites"] = sum(c.err.count("was written anew") for c in lives)
            for child in [*lives, *(relay.child for relay in cluster.relays.values())]:
                if "Traceback" in child.err:
                    record.note("error", text=f"a server or relay logged {child.err[-2000:]}")
        finally:
            for child in reversed(processes.children):
                child.kill()
    result.coverage.update(checks.coverage(history.refresh()))
    result.violations = checks.violations(history.events)
    return result


def _play(scene, episode, record):
    steps = []
    for name, start, end in episode:
        fault = EVERY_FAULT[name].strike(scene)
        steps.append((start, f"strike: {name}", fault.__enter__))
        steps.append((end, f"mend: {name}", lambda fault=fault: fault.__exit__(None, None, None)))
    began = time.monotonic()
    for when, text, step in sorted(steps, key=lambda step: step[0]):
        time.sleep(max(0.0, began + when - time.monotonic()))
        record.note("fault", text=text, active=scene.active.name, unix=time.time())
        step()


def _await_progress(cluster, history, names):
    """Until each has got further, and every server is up."""
    since, seen = time.monotonic(), len(history.refresh())

    def moved():
        recent = (e for e in history.refresh()[seen:] if e["at"] > since)
        alive = {event["by"] for event in recent if event["event"] in _SIGNS_OF_LIFE}
        return alive >= set(names) and all("listening" in s.child.out for s in cluster.servers)

    _await(cluster, moved)


def _await(cluster, condition):
    deadline = time.monotonic() + PATIENCE
    while True:
        done = condition()
        hosts = [*cluster.servers, *(cluster.etcd.members if cluster.etcd else ())]
        for name, child in [*cluster.clients.items(), *((h.name, h.child) for h in hosts)]:
            if child.popen.poll() or not (child.running or name in cluster.clients):
                last_words = child.err.strip().rpartition("\n")[2]
                raise _FailedError(f"{name} exited with {child.popen.returncode}: {last_words}")
        if done:
            return
        if time.monotonic() > deadline:
            raise _FailedError(f"the jobs have not moved in {PATIENCE} s, with every fault mended")
        time.sleep(0.2)
