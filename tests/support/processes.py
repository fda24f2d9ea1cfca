"""Child processes that are watched, and ended by id when the test is over."""

import contextlib
import importlib.metadata
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = float(os.environ.get("RDZV_TEST_PATIENCE", 120))
_PORTS = range(20_000, 29_000)  # Below those that the kernel hands out, and below our defaults.
_CLAIMS = 200
_claims = []
_GLOO_CHATTER = re.compile(r"\[Gloo\] Rank \d+ is connected to .*\n")
_LAUNCHER_VARIABLES = re.compile(
    r"RDZV_|TORCH_(NCCL|FR)_|SLURM_|OMPI_|PMIX?_|MASTER_|RANK$|WORLD_SIZE$"
)


def until(condition, what="the condition", timeout=PATIENCE):
    """Polls until the condition is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    """One that stays free while its program starts or restarts, with other tests running."""
    while True:
        port, claim = secrets.choice(_PORTS), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0rdzv-test-port-{port}")  # A name that only one process can hold.
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _CLAIMS:
            _claims.pop(0).close()
        return port


def search_path():
    folders = [
        Path(sys.executable).parent,
        ROOT / ".tools" / "bin",
        os.environ["PATH"],
        "/usr/sbin",
    ]
    return os.pathsep.join(map(str, folders))


def program(name):
    """The path of an outside program. Without it the test skips, or fails under CI."""
    return shutil.which(name, path=search_path()) or missing(f"{name} is not installed")


def torch_version():
    return tuple(int(part) for part in importlib.metadata.version("torch").split(".")[:2])


def missing(reason):
    (pytest.fail if os.environ.get("RDZV_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not _LAUNCHER_VARIABLES.match(k)}
    inherited.pop("GRPC_VERBOSITY", None)  # Importing rdzv here has set it.
    base = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    return {**inherited, **base, "PATH": search_path(), **{k: str(v) for k, v in extra.items()}}


class Child:
    def __init__(self, command, stem, env, cwd=None):
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def out(self):
        """Without the line that gloo prints for each group on some versions of torch."""
        return _GLOO_CHATTER.sub("", self._out.read_text(errors="replace"))

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def expect(self, pattern, timeout=PATIENCE):
        """Waits for a regular expression on stdout or stderr, and returns the match."""

        def found():
            running = self.running
            match = re.search(pattern, self.out + self.err, re.MULTILINE)
            assert match or running, f"exited with {self.popen.returncode} before {pattern!r}"
            return match

        return until(found, f"{pattern!r} from process {self.pid}", timeout)

    def tell(self, line=""):
        """Lets a child that waits in input() go on."""
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()

    def wait(self, timeout=PATIENCE):
        return self.popen.wait(timeout)

    def signal(self, number):
        self.popen.send_signal(number)

    def family(self):
        """It and its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.running:
                process = psutil.Process(self.pid)
                return [process, *process.children(recursive=True)]
        return []

    def freeze(self):
        family = self.family()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        until(lambda: family[0].status() == psutil.STATUS_STOPPED, "the process to stop")

    def thaw(self):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()

    def kill(self):
        """SIGKILL for it and all that it started."""
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        # Once the child is reaped, a process with its id is a stranger, and so is that group.
        if self.popen.returncode is None or not psutil.pid_exists(self.pid):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # Orphans of a child that has exited.
        self.popen.wait()
        with contextlib.suppress(OSError):
            self.popen.stdin.close()


class Processes:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.children = []

    def start(self, *command, cwd=None, **env):
        stem = self.folder / f"process-{len(self.children)}"
        self.children.append(Child(command, stem, environment(**env), cwd or self.folder))
        return self.children[-1]

    def python(self, source, *args, **env):
        """Runs the source from a file, so that tracebacks and multiprocessing's spawn work."""
        script = self.folder / f"script_{len(self.children)}.py"
        script.write_text(textwrap.dedent(source))
        return self.start(sys.executable, script, *args, **env)

    def run(self, *command, **env):
        child = self.start(*command, **env)
        child.wait()
        return child

    def close(self):
        for child in reversed(self.children):
            child.kill()
        for child in self.children:  # pytest shows this when the test has failed.
            print(f"--- {' '.join(child.popen.args)[-200:]} (pid {child.pid})")
            print(child.out[-3000:], child.err[-6000:], sep="")
