"""An example's job on the cluster, and what can be done to it."""

import json
import re
import secrets
import time
from itertools import groupby

from tests.deploy import images
from tests.deploy.controllers import as_env, runnable
from tests.deploy.manifests import kustomized, pod_templates

_FOR_EVER = 10**6


def start_server(namespace):
    namespace.apply(kustomized("server"))
    token = json.dumps({"stringData": {"token": secrets.token_hex(32)}})
    namespace.kubectl("patch", "secret", "rdzv-token", "--patch", token)
    namespace.kubectl("rollout", "status", "deployment/rdzv", "--timeout=5m")


class Training:
    def __init__(self, namespace, example):
        self.namespace, self.name = namespace, example
        self.size = 3 if example == "elastic" else 2

    def load(self):
        self.namespace.cluster.load(images.TORCH if self.name == "indexed" else images.TRAINER)
        return self

    def start(self, steps=_FOR_EVER, change=lambda objects: None, **variables):
        """`change` may edit the example's objects first."""
        self.load()
        objects = runnable(self.name)
        for template in pod_templates(objects):
            template["spec"]["containers"][0]["env"] += as_env(STEPS=steps, **variables)
        change(objects)
        self.namespace.apply(objects)
        return self

    def trains(self, since=0.0, size=None):
        """Waits until all ranks have started since then and saved. Gives their starts, by rank."""
        size = size or self.size

        def started():
            lines = self.namespace.logged(r"rank \d+ of \d+ starts", since)[-size:]
            lines.sort(key=lambda line: line.text)
            ranks = [line.text.partition(" starts")[0] for line in lines]
            whole = ranks == [f"rank {rank} of {size}" for rank in range(size)]
            return whole and self.namespace.logged("saved step", max(lines).at) and lines

        return self.namespace.until(started, f"{size} ranks to train")

    def resumes(self, since, size=None):
        """The same, and all have started at the step that was saved last."""
        lines = self.trains(since, size)
        saved = [line for line in self.namespace.logged("saved step") if line < min(lines)]
        # Rank 0 can be ended between its save and the line that tells of it.
        (first,) = {step(line) for line in lines}
        assert 0 <= first - step(saved[-1]) <= 10
        return lines

    def trains_on(self, since):
        """No worker has been restarted since then, and the server knows that all are alive."""
        self.namespace.expect("saved step", time.time())

        def all_alive():
            states = [member["state"] for member in self.status()["members"]]
            return states and set(states) == {"alive"}

        self.namespace.until(all_alive, "every member to be in contact")
        assert not self.namespace.logged("starts at step", since)

    def lost_no_step(self, since):
        """Since then every rank that ran has stopped at a step, and the next have started at it."""
        lines = self.namespace.logged(r"(starts|stops) at step", since)
        rounds = [list(each) for _, each in groupby(lines, lambda line: "stops" in line.text)]
        assert rounds and "stops" in rounds[0][0].text
        running = self.size
        for stops, starts in zip(rounds[::2], rounds[1::2], strict=True):
            assert len(stops) == running
            assert len({step(line) for line in stops + starts}) == 1
            running = len(starts)

    def worker(self, pod):
        (process,) = self.namespace.processes_of(pod, r"python\S* -u /example/train.py")
        return process

    def restarts(self):
        """How often the kubelet has restarted the trainer of each pod."""
        pods = self.namespace.pods("rdzv-client").values()
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods]

    def rdzv(self, *words):
        return self.namespace.kubectl("exec", "deployment/rdzv", "--", "rdzv", *words)

    def status(self):
        return json.loads(self.rdzv("status", self.name, "--json"))

    def completes(self):
        def phases():
            return {pod["status"]["phase"] for pod in self.namespace.pods("rdzv-client").values()}

        self.namespace.until(lambda: phases() == {"Succeeded"}, "every pod to succeed", pause=1)
        assert len(self.namespace.logged("is done")) >= self.size


def step(line):
    return int(re.search(r"step (\d+)", line.text)[1])
