"""The manifests, the chart and the examples before a real API server, with no pod."""

import json

import pytest

from tests.deploy.control_plane import ControlPlane
from tests.deploy.controllers import EXAMPLES, runnable
from tests.deploy.manifests import (
    EVERY_OPTION,
    MANIFESTS,
    by_kind,
    kustomized,
    pod_templates,
    templated,
)
from tests.support import Processes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("api"))
    try:
        api = ControlPlane(processes)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            api.define(kind, "monitoring.coreos.com/v1")
        api.add_namespace("dry")
        api.kubectl("create", "serviceaccount", "default", "--namespace=dry")
        yield api
    finally:
        processes.close()


def as_text(objects):
    for each in objects:
        each["metadata"].pop("namespace", None)
    return "\n".join(map(json.dumps, objects))


def dry_run(api, text):
    return api.run("create", "--namespace=dry", "--dry-run=server", "-f-", stdin=text)


@pytest.mark.long
def test_all_pass_a_dry_run_at_the_restricted_level(api):
    objects = [*kustomized("server"), *kustomized("replicated"), *kustomized("monitoring")]
    objects += templated({}) + templated(EVERY_OPTION, release="store")
    objects += [each for example in EXAMPLES for each in runnable(example)]
    done = dry_run(api, as_text(objects))
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) == len(objects)


def test_the_dry_run_refuses_privileges_and_misspelt_fields(api):
    text = as_text(runnable("indexed"))
    as_root = dry_run(api, text.replace('"runAsNonRoot": true', '"runAsNonRoot": false'))
    assert as_root.returncode != 0
    assert "would violate PodSecurity" in as_root.stderr
    misspelt = dry_run(api, text.replace("livenessProbe", "livelinessProbe"))
    assert misspelt.returncode != 0
    assert "unknown field" in misspelt.stderr


def selects(selector, thing):
    return selector["matchLabels"].items() <= thing["metadata"]["labels"].items()


def test_the_policy_and_the_monitor_select_the_server():
    server = by_kind(kustomized("server") + kustomized("monitoring"))
    pod, monitor = server["Deployment"]["spec"]["template"], server["ServiceMonitor"]["spec"]
    assert selects(server["NetworkPolicy"]["spec"]["podSelector"], pod)
    assert selects(monitor["selector"], server["Service"])
    ports = [port["name"] for port in server["Service"]["spec"]["ports"]]
    assert monitor["endpoints"][0]["port"] in ports


def test_every_example_is_admitted_names_its_node_and_has_shared_memory():
    assert {path.name for path in (MANIFESTS / "examples").iterdir()} == {*EXAMPLES, "trainer"}
    rules = by_kind(kustomized("server"))["NetworkPolicy"]["spec"]["ingress"]
    (clients,) = [rule["from"][0] for rule in rules if rule["ports"] == [{"port": "grpc"}]]
    node = {"name": "RDZV_HOST_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    for example in EXAMPLES:
        template = pod_templates(runnable(example))[0]
        pod = template["spec"]
        (trainer,) = pod["containers"]
        (member,) = pod.get("initContainers", [trainer])
        assert selects(clients["podSelector"], template), example
        assert node in member["env"], example
        mounts = {mount["mountPath"]: mount["name"] for mount in trainer["volumeMounts"]}
        assert {"name": mounts["/dev/shm"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]
