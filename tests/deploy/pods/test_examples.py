"""The sidecar and the elastic example, through each disturbance."""

import base64
import json
import time

import pytest

from tests.deploy.manifests import pod_templates
from tests.deploy.pods.cluster import NODE
from tests.deploy.pods.docs import Manual
from tests.deploy.pods.training import Training, start_server

pytestmark = [pytest.mark.pods, pytest.mark.timeout(1500)]


@pytest.fixture(params=["indexed", "elastic"])
def job(request, namespace):
    start_server(namespace)
    return Training(namespace, request.param).start()


@pytest.mark.long
def test_the_probe_restarts_a_trainer_that_hangs_on_a_killed_peer(namespace):
    start_server(namespace)
    job = Training(namespace, "indexed").start(steps=150)
    first, second = (job.worker(line.pod) for line in job.trains())

    # gloo would crash by itself. Frozen, the survivor is like NCCL: only the probe can end it.
    first.suspend()
    killed = time.time()
    second.kill()

    job.resumes(killed)
    job.completes()
    assert job.restarts() == [1, 1]
    assert "failed liveness probe" in namespace.kubectl("get", "events")
    assert namespace.logged(rf"rank 1 \({NODE}, pid 1\) waits for the members")
    uid = namespace.get("job", "indexed")["metadata"]["uid"]
    assert namespace.logged(f"indexed, generation 2, sealed .*{uid}")
    assert job.status()["generation"]["state"] == "finished"


def test_a_killed_worker(job):
    worker = job.worker(job.trains()[1].pod)
    killed = time.time()
    worker.kill()

    job.resumes(killed)
    assert {member["process"]["host"] for member in job.status()["members"]} == {NODE}
    if job.name == "elastic":
        assert job.restarts() == [0, 0, 0]
        (host,) = json.loads(job.rdzv("hosts", "--json"))["hosts"]
        assert (host["host"], host["faults"]) == (NODE, 1)


def test_the_deleted_pod_of_rank_0(job):
    pod = job.trains()[0].pod
    deleted = time.time()
    for process in job.namespace.processes_of(pod, "train.py|rdzv agent"):
        process.suspend()  # So it goes without a word, unlike an evicted one.
    job.namespace.kubectl("delete", "pod", pod, "--grace-period=1")
    assert pod not in [line.pod for line in job.resumes(deleted)]


def test_a_rolling_restart_of_the_server(job):
    job.trains()
    before, began = job.status()["generation"]["number"], time.time()
    job.namespace.kubectl("rollout", "restart", "deployment/rdzv")
    job.namespace.kubectl("rollout", "status", "deployment/rdzv", "--timeout=5m")

    job.namespace.expect("Active on state", began)
    job.trains_on(began)
    assert job.status()["generation"]["number"] == before


def test_a_rotated_token(job):
    namespace, worker = job.namespace, job.worker(job.trains()[0].pod)
    old = base64.b64decode(namespace.get("secret", "rdzv-token")["data"]["token"]).decode()
    began = time.time()
    Manual(namespace).follow("Rotate the token")

    def refused():
        ask = namespace.attempt(f"kubectl exec deployment/rdzv -- rdzv jobs --token {old}")
        return "refused this client" in ask.err

    namespace.until(refused, "the old token to be refused", pause=5)
    job.trains_on(began)
    killed = time.time()
    worker.kill()  # The next generation needs the new token.
    job.resumes(killed)


def test_an_evicted_pod_loses_no_step(namespace):
    start_server(namespace)
    job = Training(namespace, "elastic").start()
    pod, evicted = job.trains()[0].pod, time.time()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    url = f"/api/v1/namespaces/{namespace.name}/pods/{pod}/eviction"
    namespace.kubectl("create", "--raw", url, "-f-", stdin=json.dumps(eviction))

    job.resumes(evicted)  # With the pod that takes its place.
    job.lost_no_step(evicted)
    assert job.restarts() == [0, 0, 0]
    assert {each["state"] for each in job.status()["history"]} <= {"reformed", "finished"}


def test_a_pod_that_starts_after_the_end_does_not_fail_the_elastic_job(namespace):
    def gated(objects):
        (template,) = pod_templates(objects)
        template["spec"]["schedulingGates"] = [{"name": "test/no-free-node"}]

    def schedule(*pods):
        ungate = '[{"op": "remove", "path": "/spec/schedulingGates"}]'
        namespace.kubectl("patch", "pods", *pods, "--type=json", "--patch", ungate)

    start_server(namespace)
    Training(namespace, "elastic").start(steps=10, change=gated, RDZV_TIMEOUT=40)
    namespace.until(lambda: len(namespace.pods("rdzv-client")) == 3, "the pods")
    *early, late = namespace.pods("rdzv-client")
    schedule(*early)
    namespace.sh("kubectl wait --timeout=5m '--for=jsonpath={.status.succeeded}=2' job/elastic")
    schedule(late)
    namespace.sh("kubectl wait --timeout=5m --for=condition=Complete job/elastic")


def test_a_pod_that_is_deleted_while_torch_loads_never_joins(namespace):
    def slow_start(objects):
        (trainer,) = pod_templates(objects)[0]["spec"]["containers"]
        script = "import os, sys, time; print('loading', flush=True); time.sleep(20)"
        trainer["command"][:0] = ["python3", "-c", f"{script}; os.execvp('torchrun', sys.argv[1:])"]

    start_server(namespace)
    Training(namespace, "elastic").start(change=slow_start)
    namespace.expect("loading", count=3)
    namespace.sh("kubectl delete job elastic --cascade=foreground --timeout=2m")
    assert not namespace.logged("is gathering")
