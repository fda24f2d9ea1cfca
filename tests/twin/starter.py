"""Starts the processes of one version of rdzv, by forking where that is allowed."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import Child, Processes
from tests.support.processes import environment
from tests.twin import nursery

_SERVICES = [
    "rdzv",
    "rdzv_cli.main",
    "rdzv._relay",
    "rdzv_agent.serve",
    "rdzv_server.main",
    "rdzv_server.serve",
]
_TORCH = [
    *("torch", "torch._dynamo", "torch.distributed.launcher.api", "grpc.experimental"),
    *("rdzv", "rdzv_torch._store"),
]


class Starter:
    def __init__(self, python, fork=True):
        self.python, self._nurseries, self._popens = str(python), {}, []
        if fork:
            self._nurseries = {"services": self._open(_SERVICES), "torch": self._open(_TORCH)}
            for each in self._nurseries.values():  # Returns once its imports are done.
                each.start([os.devnull], {}, "/").wait()

    def _open(self, modules):
        ours, theirs = socket.socketpair()
        with theirs:
            popen = subprocess.Popen(
                [self.python, nursery.__file__, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment(TORCH_DEVICE_BACKEND_AUTOLOAD=0),
            )
        self._popens.append(popen)
        return nursery.Nursery(ours)

    def nursery_for(self, command):
        if command[0] != self.python:
            return None
        service = command[1] == "-m" and command[2].startswith("rdzv")
        return self._nurseries.get("services" if service else "torch")

    def close(self):
        for popen in self._popens:
            popen.kill()
            popen.wait()


class _ForkedChild(Child):
    def __init__(self, source, command, stem, env, cwd):
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        self._out.touch()
        self._err.touch()
        self.popen = source.start(command[1:], env, str(cwd), str(self._out), str(self._err))
        self.popen.stdin = open(os.devnull)  # noqa: SIM115  `kill` closes it.
        self.pid = self.popen.pid


class CheapProcesses(Processes):
    def __init__(self, folder, starter):
        super().__init__(folder)
        self._starter = starter

    def start(self, *command, cwd=None, fork=True, **env):
        """This interpreter stands for that of the version under test."""
        command = [self._starter.python if w == sys.executable else str(w) for w in command]
        if not (source := fork and self._starter.nursery_for(command)):
            return super().start(*command, cwd=cwd, **env)
        stem = self.folder / f"process-{len(self.children)}"
        child = _ForkedChild(source, command, stem, environment(**env), cwd or self.folder)
        self.children.append(child)
        return child

    def close(self):
        """The output stays in the folder."""
        for child in reversed(self.children):
            child.kill()
