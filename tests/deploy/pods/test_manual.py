"""docs/kubernetes.md word for word, and the chart on a real cluster."""

import json
import secrets
import time

import pytest

from tests.deploy.pods.cluster import NODE
from tests.deploy.pods.docs import Manual, first_job
from tests.deploy.pods.training import Training

pytestmark = [pytest.mark.pods, pytest.mark.timeout(1500)]

HELLO = "[b'hello from rank 0', b'hello from rank 1']"


def test_install_train_upgrade_and_remove(namespace):
    manual, job = Manual(namespace), Training(namespace, "elastic")
    output = namespace.sh(first_job(manual.follow("Install the server")))
    assert HELLO in output and "hello, generation 1" in output
    namespace.kubectl("delete", "job", "hello", "--cascade=foreground")

    manual.follow("Train")
    job.trains()
    token, began = namespace.get("secret", "rdzv-token")["data"], time.time()
    upgrade = "helm upgrade rdzv deploy/helm/rdzv --reuse-values --wait"
    namespace.sh(f"{upgrade} --set settings.RDZV_LEASE_TTL=30s")
    namespace.expect("Active on state", began)
    job.trains_on(began)
    assert namespace.get("secret", "rdzv-token")["data"] == token

    deleted = time.time()
    assert NODE in manual.follow("Train", 1)
    job.completes()
    job.lost_no_step(deleted)
    assert job.status()["lease_ttl"] == 30

    namespace.kubectl("delete", "job", "elastic", "--cascade=foreground")
    manual.follow("The chart's values")
    left = namespace.get("all,secrets,pvc,networkpolicies")["items"]
    assert [each["metadata"]["name"] for each in left] == ["example-checkpoints"]


def test_tls_and_a_rotated_token_outlive_a_rollback_and_a_new_install(namespace):
    def generated():
        return [namespace.get("secret", f"store-rdzv-{name}")["data"] for name in ("token", "tls")]

    install = "helm upgrade --install store deploy/helm/rdzv --set tls.enabled=true --wait"
    notes = namespace.sh(install)
    token = json.dumps({"stringData": {"token": secrets.token_hex(32)}})
    namespace.kubectl("patch", "secret", "store-rdzv-token", "--patch", token)
    before = generated()

    namespace.sh(f"{install} --set settings.RDZV_LEASE_TTL=20")
    namespace.sh("helm rollback store 1 --wait")
    namespace.sh("helm uninstall store --wait")
    namespace.sh(install)

    assert generated() == before
    assert HELLO in namespace.sh(first_job(notes))
    assert len(namespace.logged("Active on state")) == 4
    assert len(namespace.logged("Active on state .* which is new")) == 1
    plain = namespace.attempt("kubectl exec deployment/store-rdzv -- rdzv jobs --no-tls")
    assert "speaks TLS" in plain.err


def test_an_existing_secret_is_used_and_left_alone(namespace):
    namespace.sh("kubectl create secret generic ours --from-literal=token=a-token-of-our-own")
    notes = namespace.sh(
        "helm install rdzv deploy/helm/rdzv --set token.existingSecret=ours --wait"
    )
    assert HELLO in namespace.sh(first_job(notes))
    namespace.sh("kubectl exec deployment/rdzv -- rdzv jobs --token a-token-of-our-own")
    namespace.sh("helm uninstall rdzv --wait")
    assert namespace.kubectl("get", "secrets", "--output=name") == "secret/ours\n"


def test_kustomize_and_the_sidecar(namespace):
    manual, job = Manual(namespace).pushed(), Training(namespace, "indexed").load()
    manual.follow("Without Helm")
    namespace.sh("kubectl apply -k deploy/kubernetes/server", cwd=manual.clone)  # The token stays.
    manual.follow("On Kubernetes", page="sidecar.md")
    job.trains()
    job.completes()
    assert job.restarts() == [0, 0]
    assert job.status()["generation"]["state"] == "finished"
