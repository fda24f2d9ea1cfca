"""One namespace of the cluster: a user's shell in it, its pods, and all that they have logged."""

import contextlib
import itertools
import json
import re
import shlex
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support import program, until
from tests.support.processes import ROOT

PATIENCE = 400  # The kubelet backs off for minutes, and takes over one to renew a Secret.
_numbers = itertools.count(1)


class Line(NamedTuple):
    at: float
    pod: str
    container: str
    text: str


class Namespace:
    def __init__(self, cluster, processes, level="restricted"):
        self.cluster, self.processes = cluster, processes
        self.name = f"team-{next(_numbers)}"
        self._config = processes.folder / f"{self.name}.kubeconfig"
        self._files, self._lines = {}, []
        cluster.add_namespace(self.name, level)
        cluster.write_config(self._config, self.name)
        cluster.add_volume(f"{self.name}-state", "ReadWriteOnce")
        cluster.add_volume(f"{self.name}-checkpoints", "ReadWriteMany")

    def attempt(self, script, cwd=ROOT, **variables):
        """Gives the shell's process, once it has ended."""
        child = self.processes.start(
            *(*self.cluster.on, program("bash"), "-euo", "pipefail", "-c"),
            f"cd {shlex.quote(str(cwd))}\n{script}",
            **{"KUBECONFIG": self._config, "HOME": self.processes.folder, **variables},
        )
        self.until(lambda: not child.running, script, pause=0.05)
        return child

    def sh(self, script, **options):
        child = self.attempt(script, **options)
        assert child.wait() == 0, f"{script}\n{child.out}{child.err}"
        return child.out

    def kubectl(self, *words, stdin=""):
        return self.cluster.kubectl(f"--namespace={self.name}", *words, stdin=stdin)

    def get(self, *words):
        return json.loads(self.kubectl("get", "--output=json", *words))

    def apply(self, objects):
        self.kubectl("apply", "-f-", stdin="\n".join(map(json.dumps, objects)))

    def pods(self, selector):
        """By name, without those that are being deleted."""
        pods = self.get("pods", "--selector", selector)["items"]
        return {p["metadata"]["name"]: p for p in pods if "deletionTimestamp" not in p["metadata"]}

    def processes_of(self, pod, pattern):
        """Those whose command line matches."""
        uid, found = self.get("pod", pod)["metadata"]["uid"], []
        for process in self.cluster.init.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                hosts = f"{uid}/etc-hosts /etc/hosts "
                if re.search(pattern, " ".join(process.cmdline())):
                    found += [process] * (
                        hosts in Path(f"/proc/{process.pid}/mountinfo").read_text()
                    )
        return found

    def _read_logs(self):
        """The files are kept open, since the kubelet removes them with their pod."""
        for path in (self.cluster.root / "var/log/pods").glob(f"{self.name}_*/*/*.log"):
            if path not in self._files:
                with contextlib.suppress(FileNotFoundError):
                    self._files[path] = path.open(errors="replace")
        for path, file in self._files.items():
            for line in file.readlines():
                stamp, _, _, text = line.rstrip("\n").split(" ", 3)
                whole = datetime.fromisoformat(stamp[:19]).replace(tzinfo=timezone.utc)
                at = whole.timestamp() + float("0" + stamp[19:-1])
                self._lines.append(Line(at, path.parts[-3].split("_")[1], path.parts[-2], text))
        self._lines.sort()

    def logged(self, pattern, since=0.0):
        self._read_logs()
        return [line for line in self._lines if line.at > since and re.search(pattern, line.text)]

    def expect(self, pattern, since=0.0, count=1):
        """Waits for that many such lines, and gives them."""
        self.until(lambda: len(self.logged(pattern, since)) >= count, f"{count} of {pattern!r}")
        return self.logged(pattern, since)

    def until(self, condition, what, pause=0.3):
        def look():
            self._read_logs()
            return condition() or time.sleep(pause)  # The pods need the CPU more than we do.

        return until(look, what, PATIENCE)

    def close(self):
        """Prints what pytest shows of a failed test, and removes the pods."""
        print(self.kubectl("get", "pods,events"))
        for line in self.logged(""):
            print(f"{line.at % 10_000:9.2f} {line.pod}/{line.container}: {line.text}")
        for kinds in ("jobs,deployments", "replicasets"):
            self.kubectl("delete", kinds, "--all", "--cascade=orphan")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")
        for file in self._files.values():
            file.close()
