"""Three servers on etcd, by the chart and by kustomize, through the loss of the active one."""

import shutil
import subprocess
import time

import pytest

from tests.deploy.pods.cluster import ADDRESS
from tests.deploy.pods.docs import Manual, blocks
from tests.deploy.pods.training import Training
from tests.support import free_port, program

pytestmark = [pytest.mark.pods, pytest.mark.timeout(1500)]


@pytest.fixture
def etcd(cluster, processes):
    """On the node, with mutual TLS. Gives the variables that the manual asks for."""
    folder, endpoint = processes.folder, f"{ADDRESS}:{free_port()}"
    certificates = blocks("security.md", "TLS")[0].replace("127.0.0.1", ADDRESS)
    subprocess.run(["sh", "-ec", certificates], cwd=folder, check=True, capture_output=True)
    for ending in ("crt", "key"):
        shutil.copy(folder / f"client.{ending}", folder / f"tls.{ending}")
    processes.start(
        *(*cluster.on, program("etcd"), f"--data-dir=/var/lib/etcd-{folder.name}"),
        *(
            f"--listen-client-urls=https://{endpoint}",
            f"--advertise-client-urls=https://{endpoint}",
        ),
        *(f"--listen-peer-urls=http://127.0.0.1:{free_port()}", "--client-cert-auth"),
        *(f"--cert-file={folder}/server.crt", f"--key-file={folder}/server.key"),
        f"--trusted-ca-file={folder}/ca.crt",
    ).expect("ready to serve client requests")
    return {"ETCD": endpoint, "CERTS": folder}


def active(namespace, since=0.0):
    return namespace.expect("Active on state", since)[-1].pod


def test_the_chart_through_a_deleted_pod_a_dead_one_and_a_rollout(namespace, etcd):
    Manual(namespace).pushed().follow("Several servers", **etcd)
    job = Training(namespace, "elastic").start()
    worker, began = job.worker(job.trains()[0].pod), time.time()

    first = active(namespace)
    namespace.kubectl("delete", "pod", first)
    second = active(namespace, began)
    job.trains_on(began)

    (server,) = namespace.processes_of(second, "rdzv-server")
    frozen = time.time()
    server.suspend()  # As on a node that has lost its power: no connection is closed.
    assert active(namespace, frozen) not in (first, second)
    job.trains_on(began)
    namespace.kubectl("delete", "pod", second, "--grace-period=1")

    before = namespace.pods("app.kubernetes.io/name=rdzv")
    upgrade = "helm upgrade rdzv deploy/helm/rdzv --reuse-values"
    namespace.sh(f"{upgrade} --set settings.RDZV_RETENTION=3d")
    namespace.sh("kubectl rollout status deployment/rdzv")
    assert not before.keys() & namespace.pods("app.kubernetes.io/name=rdzv").keys()
    job.trains_on(began)

    killed = time.time()
    worker.kill()
    job.resumes(killed)


def test_the_overlay_through_a_killed_server(namespace, etcd):
    manual = Manual(namespace).pushed()
    overlay = manual.clone / "deploy/kubernetes/replicated/kustomization.yaml"
    placeholder = "etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379"
    overlay.write_text(overlay.read_text().replace(placeholder, etcd["ETCD"]))
    secret = blocks("kubernetes.md", "Several servers")[0].partition("helm")[0]
    steps = blocks("kubernetes.md", "Without Helm")[0]
    steps = steps.replace("apply -k deploy/kubernetes/server", f"apply -k {overlay.parent}")
    manual.run(secret + steps, **etcd)
    job = Training(namespace, "indexed").start()
    worker, began = job.worker(job.trains()[0].pod), time.time()

    (server,) = namespace.processes_of(active(namespace), "rdzv-server")
    server.kill()
    active(namespace, began)
    job.trains_on(began)

    killed = time.time()
    worker.kill()
    job.resumes(killed)
