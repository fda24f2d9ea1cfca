"""The relay inside torchrun's launcher. Its workers here do without torch, to start quickly."""

import re
import signal

import pytest

from tests.launch.nodes import torchrun
from tests.support import until
from tests.support.relay import ended, watchdog_of
from tests.support.stalls import connections

pytestmark = pytest.mark.slow

_WORKER = """
import os, pathlib, sys, time, rdzv
group = rdzv.join()
sys.stdout.write(f"joined {group.generation} as {os.getpid()}\\n")
while not pathlib.Path("stop").exists():
    group.add("steps", 1)
    time.sleep(0.05)
group.barrier("end")
sys.stdout.write("finished\\n")
"""


@pytest.fixture
def launch(processes, server, tmp_path):
    (script := tmp_path / "worker.py").write_text(_WORKER)

    def start(*flags, **env):
        flags = "--nproc-per-node", 2, "--max-restarts", 1, *flags
        return torchrun(processes, server.endpoint, 1, *flags, script=script, **env)

    return start


def workers(node, generation):
    def joined():
        pids = re.findall(rf"joined {generation} as (\d+)\n", node.out)
        return len(pids) == 2 and list(map(int, pids))

    return until(joined, "the workers to join")


def held(node, server):
    return set().union(*(connections(each.pid, server.endpoint) for each in node.family()))


def test_a_node_holds_one_connection_across_a_restart_of_its_workers(launch, server, tmp_path):
    node = launch()
    first = workers(node, 1)
    assert len(before := held(node, server)) == 1
    next(each for each in node.family() if each.pid == first[1]).kill()
    workers(node, 2)
    assert held(node, server) == before
    assert "was killed by SIGKILL" in server.status().history[-1].cause.summary
    watchdog = watchdog_of(node.pid)
    (tmp_path / "stop").touch()
    assert node.wait() == 0 and "relay" not in node.err and ended(watchdog)


def test_workers_finish_although_their_launcher_is_killed(launch, server, tmp_path):
    node = launch()
    pids, watchdog = workers(node, 1), watchdog_of(node.pid)
    try:
        node.signal(signal.SIGKILL)
        until(lambda: all(connections(pid, server.endpoint) for pid in pids))
        (tmp_path / "stop").touch()
        until(lambda: node.out.count("finished") == 2 and ended(watchdog))
    finally:
        (tmp_path / "stop").touch()


@pytest.mark.parametrize(
    ("flags", "env"), [(("--rdzv-conf", "relay=off"), {}), ((), {"RDZV_RELAY": "Off"})]
)
def test_it_can_be_turned_off(launch, server, flags, env):
    node = launch(*flags, **env)
    assert all(connections(pid, server.endpoint) for pid in workers(node, 1))
