"""The manifests, before a real API server, and their pods as local processes."""

import json
import re

import pytest
import yaml

from tests.deploy.cluster import MANIFESTS, Cluster, render
from tests.deploy.kubelet import Node
from tests.support import Processes, until
from tests.support.namespaces import Network

pytestmark = pytest.mark.slow

FOLDERS = sorted(path.parent for path in MANIFESTS.rglob("kustomization.yaml"))
TOKEN = json.dumps({"stringData": {"token": "a-token-for-the-kubernetes-tests"}})

# Stands in for the Prometheus Operator's definition, which is not ours to ship.
SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("cluster"))
    try:
        cluster = Cluster(processes)
        cluster.kubectl("create", "-f-", stdin=SERVICE_MONITOR)
        until(lambda: cluster.run("get", "servicemonitors").returncode == 0, "the definition")
        cluster.restricted("dry")
        yield cluster
    finally:
        processes.close()


def dry_run(cluster, manifests):
    return cluster.run("apply", "-n", "dry", "--dry-run=server", "-f-", stdin=manifests)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_it_passes_a_dry_run_at_the_restricted_level(cluster, folder):
    done = dry_run(cluster, render(folder))
    assert (done.returncode, done.stderr) == (0, "")


def test_the_dry_run_refuses_privileges_and_misspelt_fields(cluster):
    manifests = render(MANIFESTS / "examples" / "indexed")
    as_root = dry_run(cluster, manifests.replace("runAsNonRoot: true", "runAsNonRoot: false"))
    assert as_root.returncode != 0
    assert "would violate PodSecurity" in as_root.stderr
    misspelt = dry_run(cluster, manifests.replace("livenessProbe", "livelinessProbe"))
    assert misspelt.returncode != 0
    assert "unknown field" in misspelt.stderr


def test_the_policy_and_the_monitor_select_what_they_are_meant_to():
    def objects(folder):
        return {each["kind"]: each for each in yaml.safe_load_all(render(MANIFESTS / folder))}

    def selects(selector, thing):
        return selector["matchLabels"].items() <= thing["metadata"]["labels"].items()

    server, monitor = objects("server"), objects("monitoring")["ServiceMonitor"]["spec"]
    policy, service = server["NetworkPolicy"]["spec"], server["Service"]
    assert selects(policy["podSelector"], server["Deployment"]["spec"]["template"])
    (clients,) = [rule for rule in policy["ingress"] if rule["ports"] == [{"port": "grpc"}]]
    for example in ("indexed", "elastic"):
        pod = objects(f"examples/{example}")["Job"]["spec"]["template"]
        assert selects(clients["from"][0]["podSelector"], pod)
    assert selects(monitor["selector"], service)
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


@pytest.fixture
def deploy(cluster, processes):
    """Follows docs/deployment.md. Gives the server's pod and the example's."""
    with Network() as network:

        def run(example, pods):
            namespace = cluster.restricted(example)
            cluster.kubectl("apply", "-n", namespace, "-k", MANIFESTS / "server")
            cluster.kubectl("patch", "-n", namespace, "secret", "rdzv-token", "-p", TOKEN)
            cluster.kubectl("apply", "-n", namespace, "-k", MANIFESTS / "server")  # It stays.
            cluster.kubectl("apply", "-n", namespace, "-k", MANIFESTS / "examples" / example)
            # The grace is for jobs of several phases. Here it would only be a wait.
            node = Node(cluster, namespace, network, processes, STEPS=100, RDZV_REJOIN_GRACE=1)
            return node.serve("rdzv"), node.run(f"job-name={example}", pods)

        yield run


def tend(pods, condition, what):
    def look():
        for pod in pods:
            pod.main.tend()
        return condition()

    until(look, what, timeout=200)


def output(pods):
    return "".join(pod.main.child.out for pod in pods)


def complete(pods):
    return all(not pod.main.child.running and pod.main.child.wait() == 0 for pod in pods)


def test_the_indexed_job_converges_after_a_trainer_is_killed(deploy):
    server, pods = deploy("indexed", 2)
    tend(pods, lambda: "saved step" in output(pods), "a checkpoint")
    assert [len(pod.main.runs) for pod in pods] == [1, 1]

    # gloo would crash by itself. Frozen, the survivor is like NCCL: only the probe can end it.
    pods[0].main.child.freeze()
    pods[1].main.child.kill()
    tend(pods, lambda: complete(pods), "the job to complete")

    assert [len(pod.main.runs) for pod in pods] == [2, 2]
    assert len(re.findall(r"of 2 starts at step [1-9]", output(pods))) == 2
    uid = pods[0].metadata["labels"]["batch.kubernetes.io/controller-uid"]
    assert re.search(f"indexed, generation 2, sealed .*{uid}", server.main.child.err)
    assert server.main.passes("livenessProbe")
    for pod in pods:
        pod.sidecars[0].child.popen.terminate()
        assert pod.sidecars[0].child.wait() == 0


def test_the_elastic_job_converges_after_a_trainer_is_killed(deploy):
    _, pods = deploy("elastic", 3)
    tend(pods, lambda: "saved step" in output(pods), "a checkpoint")
    (first,) = [pod for pod in pods if "saved step" in pod.main.child.out]
    first.main.child.kill()
    survivors = [pod for pod in pods if pod is not first]
    tend(survivors, lambda: complete(survivors), "the job to complete")
    assert [len(pod.main.runs) for pod in survivors] == [1, 1]
    assert len(re.findall(r"of 2 starts at step [1-9]", output(survivors))) >= 2
    assert output(survivors).count("is done") == 2
