"""python -m benchmarks.pods: how soon each Kubernetes example trains again, on real pods.

The peer is `indexed` without its sidecar: stock torchrun, with its store in pod 0. This is no part
of `make bench`, since it builds images, which needs the package index.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections import defaultdict

from benchmarks.report import spread
from tests.deploy import images
from tests.deploy.manifests import by_kind
from tests.deploy.pods.cluster import Cluster
from tests.deploy.pods.namespace import Namespace
from tests.deploy.pods.training import Training, start_server
from tests.support import Processes

# A rank on gloo crashes when its peer dies. On NCCL it would wait, until a signal ends it.
HANG = "import sys, time\nsys.excepthook = lambda *_: time.sleep(3600)\n"


def without_the_sidecar(objects):
    pod = by_kind(objects)["Job"]["spec"]["template"]["spec"]
    (trainer,) = pod["containers"]
    del pod["initContainers"], trainer["livenessProbe"]
    pod["subdomain"] = "stock"
    variables = {each["name"]: each for each in trainer["env"]}
    variables["MASTER_ADDR"]["value"] = "indexed-0.stock"
    trainer["env"].remove(variables["TORCHELASTIC_USE_AGENT_STORE"])
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
    spec["selector"] = {"job-name": "indexed"}
    objects.append(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "stock"}, "spec": spec}
    )


def kill_a_worker(job, lines):
    worker, began = job.worker(lines[1].pod), time.time()
    worker.kill()
    return began


def delete_a_pod(job, lines):
    began = time.time()
    job.namespace.kubectl("delete", "pod", lines[1].pod, "--wait=false")
    return began


# Each is a new job, which the kubelet and the Job's controller hold nothing against yet.
JOBS = [
    (False, {"a worker is killed": kill_a_worker, "and another, soon after": kill_a_worker}),
    (True, {"a worker is killed, and its peers hang": kill_a_worker}),
    (False, {"a pod is deleted": delete_a_pod}),
]


def measure(cluster, processes, way, hang, faults):
    def change(objects):
        script = by_kind(objects)["ConfigMap"]["data"]
        script["train.py"] = HANG * hang + script["train.py"]
        if way == "stock":
            without_the_sidecar(objects)

    namespace = Namespace(cluster, processes)
    start_server(namespace)
    job = Training(namespace, "elastic" if way == "elastic" else "indexed").start(change=change)
    lines = job.trains()
    for name, fault in faults.items():
        began = fault(job, lines)
        # Two ranks are the least that either example trains with.
        seconds = namespace.expect("starts at step", began, count=2)[1].at - began
        print(f"{way}: {name}: {seconds:.1f} s, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
        yield name, seconds
        lines = job.resumes(began)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        namespace.close()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pods")
    parser.add_argument("--rounds", type=int, default=3)
    ways, samples = ("elastic", "indexed", "stock"), defaultdict(lambda: defaultdict(list))
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(folder)
        try:
            cluster = Cluster(processes)
            cluster.load(images.SERVER)
            for hang, faults in JOBS * rounds:
                for way in ways[:2] if hang else ways:  # Nothing would end stock torch's wait.
                    for name, seconds in measure(cluster, processes, way, hang, faults):
                        samples[name][way].append(seconds)
        finally:
            for child in reversed(processes.children):
                child.kill()
    print("| until it trains again |", " | ".join(ways), "|\n| --- | --- | --- | --- |")
    for name, row in samples.items():
        print(f"| {name} |", " | ".join(spread(row[way], "s") for way in ways), "|")


if __name__ == "__main__":
    main()
