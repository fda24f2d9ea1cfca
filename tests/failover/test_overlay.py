"""deploy/kubernetes/replicated. tests/deploy has a real API server check it too."""

import subprocess

import pytest
import yaml

from rdzv_server.journal.etcd import read_settings
from tests.support.processes import ROOT, program


@pytest.mark.slow
def test_the_overlay_makes_servers_that_share_etcd_and_can_all_be_found():
    built = subprocess.check_output(
        [program("kustomize"), "build", ROOT / "deploy/kubernetes/replicated"]
    )
    objects = {each["kind"]: each for each in yaml.safe_load_all(built)}
    deployment, state = objects["Deployment"]["spec"], objects["ConfigMap"]
    pod = deployment["template"]["spec"]
    (container,) = pod["containers"]
    source = next(each for each in container["env"] if each["name"] == "RDZV_STATE")

    assert "value" not in source
    assert source["valueFrom"]["configMapKeyRef"]["name"] == state["metadata"]["name"]
    assert len(read_settings(state["data"]["url"], {}).endpoints) == 3
    assert "PersistentVolumeClaim" not in objects
    assert {m["name"] for m in container["volumeMounts"]} == {v["name"] for v in pod["volumes"]}
    assert deployment["replicas"] > 1 and objects["Service"]["spec"]["clusterIP"] == "None"
    assert container["readinessProbe"]["httpGet"]["path"] == "/healthz"
