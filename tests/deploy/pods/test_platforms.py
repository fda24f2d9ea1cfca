"""The pods that JobSet and Kubeflow would make of their examples, and pods with hostNetwork."""

import time

import pytest

from tests.deploy.manifests import pod_templates
from tests.deploy.pods.cluster import NODE
from tests.deploy.pods.training import Training, start_server

pytestmark = [pytest.mark.pods, pytest.mark.timeout(1500)]


@pytest.mark.parametrize("example", ["jobset", "trainjob", "pytorchjob"])
def test_it_completes_after_a_worker_is_killed(namespace, example):
    start_server(namespace)
    job = Training(namespace, example).start(steps=200)
    pod = job.trains()[1].pod
    assert [member["process"]["host"] for member in job.status()["members"]] == [NODE, NODE]
    kilobytes = namespace.kubectl("exec", pod, "--", "df", "--output=size", "/dev/shm").split()[-1]
    assert int(kilobytes) > 64 * 1024

    killed = time.time()
    job.worker(pod).kill()
    job.resumes(killed)
    job.completes()
    assert job.restarts() == [0, 0]


def on_the_hosts_network(**fields):
    def change(objects):
        for template in pod_templates(objects):
            template["spec"] |= {"hostNetwork": True, **fields}

    return change


@pytest.mark.parametrize("namespace", ["privileged"], indirect=True)
def test_pods_on_the_hosts_network_need_the_clusters_dns(namespace):
    start_server(namespace)
    job = Training(namespace, "jobset").start(change=on_the_hosts_network())
    namespace.expect("the name rdzv does not resolve")
    namespace.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    assert not namespace.logged("is gathering")

    job.start(steps=30, change=on_the_hosts_network(dnsPolicy="ClusterFirstWithHostNet"))
    job.completes()
