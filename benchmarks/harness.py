"""Servers at their defaults, worker processes, and what a process has cost."""

import contextlib
import io
import multiprocessing.connection
import re
import resource
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import psutil

from rdzv_server.core import Timing
from tests.support import Processes, Server

OUT = Path(__file__).parent / "out"
LEASE, GRACE = Timing.lease_ttl, Timing.reconnect_grace
PATIENCE = timedelta(minutes=10)
_TCPSTORE = """
import datetime, resource, torch.distributed as dist
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
store = dist.TCPStore("127.0.0.1", 0, None, True, datetime.timedelta(minutes=10), use_libuv=True)
print("port", store.port)
input()
"""


@contextlib.contextmanager
def rig():
    """Processes in a folder on the checkout's disk: /tmp may be memory, where fsync is free."""
    OUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=OUT) as folder:
        processes = Processes(folder)
        try:
            yield processes
        except BaseException:
            processes.close()
            raise
        with contextlib.redirect_stdout(io.StringIO()):
            processes.close()


def default_server(processes, *flags):
    return Server(processes, *flags, lease=LEASE, grace=GRACE)


def tcpstore_server(processes):
    """Returns the process and its port."""
    child = processes.python(_TCPSTORE)
    return child, int(child.expect(r"port (\d+)")[1])


def tcpstore_client(port):
    import torch.distributed as dist

    return dist.TCPStore("127.0.0.1", port, None, False, PATIENCE)


def cpu_seconds(child):
    times = psutil.Process(child.pid).cpu_times()
    return times.user + times.system


def memory_mb(child, field="VmHWM"):
    """The peak resident size, or with "VmRSS" the present one."""
    status = Path(f"/proc/{child.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


class Crew:
    """Processes that each hold one `kind(index, count)`. Calling a method calls it on them all."""

    def __init__(self, kind, count, preload=()):
        """With modules to `preload` they are forked, so that hundreds can share one torch."""
        context = multiprocessing.get_context("forkserver" if preload else "spawn")
        context.set_forkserver_preload(list(preload))
        self._pipes, self._processes = [], []
        for index in range(count):
            ours, theirs = context.Pipe()
            self._processes.append(context.Process(target=_work, args=(theirs, kind, index, count)))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()
        self._results()

    def __getattr__(self, method):
        def call(*args):
            for pipe in self._pipes:
                pipe.send((method, args))
            return self._results()

        return call

    def _results(self):
        results = {}
        while waiting := [pipe for pipe in self._pipes if pipe not in results]:
            # In any order, since the others may wait for ever for one that has failed.
            for pipe in multiprocessing.connection.wait(waiting):
                failure, results[pipe] = pipe.recv()
                if failure:
                    raise RuntimeError(f"a worker failed:\n{failure}")
        return [results[pipe] for pipe in self._pipes]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.join()


def _work(pipe, kind, index, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    worker = kind(index, count)
    pipe.send((None, None))
    while True:
        method, args = pipe.recv()
        try:
            pipe.send((None, getattr(worker, method)(*args)))
        except Exception:
            pipe.send((traceback.format_exc(), None))
