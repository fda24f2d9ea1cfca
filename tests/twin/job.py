"""One launch of a script, by one way in or on stock torch."""

import contextlib
import fcntl
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.agent.agents import Agent
from tests.support import free_port
from tests.support.relay import Relay

SCRIPTS = Path(__file__).with_name("scripts")
WAYS = ("store", "url", "relay", "torchrun", "sidecar")  # "relay" is "url" through `rdzv relay`.
# The stock launch that each way replaces.
STOCK = {way: "c10d" if way == "torchrun" else "stock" for way in WAYS}
_SETTLE = 1.0  # Lets each rank get from its arrival into what it does in the window.
_PROBE_PERIOD, _PROBE_FAILURES = 0.4, 3  # deploy/'s liveness probe, scaled like the lease.


class Result(NamedTuple):
    statuses: list[int | None]
    reports: dict[str, list[str]]  # By rank.


class Node:
    def __init__(self):
        self.main = None  # The script, or its torchrun.
        self.agent = self.relay = self.link = None
        self._probed, self._failures = 0.0, 0
        self.paused = False

    def pause(self):
        self.paused = True
        for child in self._children():
            child.freeze()

    def resume(self):
        for child in self._children():
            child.thaw()
        self.paused = False

    def _children(self):
        return [self.main, *(each.child for each in (self.agent, self.relay) if each)]

    def probe(self):
        """As the kubelet does. False if it has killed the trainer."""
        if not self.agent or self.paused or time.monotonic() < self._probed + _PROBE_PERIOD:
            return True
        self._probed = time.monotonic()
        self._failures = 0 if self.agent.healthy else self._failures + 1
        if self._failures < _PROBE_FAILURES or not self.main.running:
            return True
        self.main.kill()
        return False


class Job:
    """`launcher` is "standalone", "static" or "spawn" to go through one under RDZV_URL or stock.

    `name` is the job's name on rdzv, if any. `env` goes to the nodes alone.
    """

    def __init__(self, stage, script, *, nodes=2, launcher=None, name="job", flags=(), env=None):
        self._stage, self._launcher, self._name, self._flags = stage, launcher, name, flags
        file, *arguments = script.split()
        self._script = [SCRIPTS / file, *arguments]
        self.folder = stage.folder / f"job-{len(stage.jobs)}"
        self.folder.mkdir()
        self._port = free_port()
        self.env = {"TWIN_SEED": len(stage.jobs), "TWIN_SPARE_PORT": free_port(), **(env or {})}
        self._ranks = 2 if launcher in ("standalone", "spawn") else nodes
        self.nodes = [Node() for _ in range(1 if launcher in ("standalone", "spawn") else nodes)]
        self._window = (self.folder / "window").open("w")
        fcntl.flock(self._window, fcntl.LOCK_EX)
        stage.jobs.append(self)

    def start(self, *numbers, **more):
        """These nodes, or all."""
        for number in numbers or range(len(self.nodes)):
            command, env = self._command(number)
            env = {"TWIN_NODE": number, **self._stage.node_env, **env, **self.env, **more}
            self.nodes[number].main = self._stage.processes.start(
                sys.executable, *command, *self._script, cwd=self.folder, **env
            )
        return self

    def _command(self, number):
        stage, node, size = self._stage, self.nodes[number], len(self.nodes)
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self._port}
        command, env = [], {"RANK": number, "WORLD_SIZE": size, **master}
        torchrun = ["-m", "torch.distributed.run", *self._flags]
        elastic = [*torchrun, "--nnodes", size, "--rdzv-id", self._name]
        elastic += ["--local-addr", "127.0.0.1", "--rdzv-backend"]
        if self._launcher == "standalone":
            command, env = [*torchrun, "--standalone", "--local-addr", "127.0.0.1"], {}
            command += ["--nproc-per-node", 2]
        elif self._launcher == "static":
            command, env = [*torchrun, "--nnodes", size, "--node-rank", number], {}
            command += ["--master-addr", "127.0.0.1", "--master-port", self._port]
        elif self._launcher == "spawn":
            env = {}

        if stage.way == "stock":
            return command, {**env, "TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
        if stage.way == "c10d":
            command = [*elastic, "c10d", "--rdzv-endpoint", f"127.0.0.1:{self._port}"]
            command += ["--rdzv-conf", f"is_host={int(number == 0)}"]
            return command, {"TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
        endpoint = stage.endpoint_for(node)
        if stage.way == "torchrun":
            return [*elastic, "rdzv", "--rdzv-endpoint", endpoint], {}
        if stage.way == "relay":
            node.relay = Relay(stage.processes, **{**stage.node_env, **self.env})
            env["RDZV_RELAY"] = node.relay.name
        if stage.way in ("url", "relay"):
            return command, {**env, "RDZV_URL": f"rdzv://{endpoint}/{self._name}".rstrip("/")}
        if stage.way == "store":
            ours = {"TWIN_STORE": 1, "RDZV_ENDPOINT": endpoint, "RDZV_JOB": self._name}
            return command, {**env, **ours}
        node.agent = Agent(
            *(stage.processes, endpoint, number, size),
            job=self._name,
            **{**stage.node_env, **self.env},
        )
        return command, {**env, **node.agent.variables, "TORCH_DEVICE_BACKEND_AUTOLOAD": 0}

    def hold_back(self, *ranks):
        """They start, and stop short of `init_process_group`."""
        for rank in ranks:
            (self.folder / f"held-back.{rank}").touch()
        return self

    def let_join(self, rank):
        (self.folder / f"held-back.{rank}").unlink()
        self.await_joining(rank)

    def await_joining(self, rank):
        self._stage.until((self.folder / f"joining.{rank}").exists, f"rank {rank} to start")
        self._stage.wait(_SETTLE)

    def await_window(self):
        def arrived():
            return len(list(self.folder.glob("arrived.*"))) >= self._ranks

        self._stage.until(arrived, "all ranks to reach the window")
        self._stage.wait(_SETTLE)
        return self

    def close_window(self):
        self._window.close()

    @contextlib.contextmanager
    def window(self):
        yield self.await_window()
        self.close_window()

    def node(self, rank):
        """torchrun gives ranks to nodes in an order of its own."""
        return self.nodes[int((self.folder / f"arrived.{rank}").read_text())]

    def statuses(self):
        return [node.main and node.main.popen.poll() for node in self.nodes]

    def result(self):
        files = sorted(self.folder.glob("result.*"))
        reports = {file.suffix[1:]: file.read_text().splitlines() for file in files}
        return Result(self.statuses(), reports)
