"""deploy/helm/rdzv, with no cluster."""

import json
import re

import click
import pytest
import yaml

from rdzv_server import main
from rdzv_server.journal.etcd import read_settings
from tests.deploy import images
from tests.deploy.manifests import (
    CHART,
    EVERY_OPTION,
    by_kind,
    helm_template,
    kustomized,
    run,
    templated,
)
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("values", [{}, EVERY_OPTION], ids=["defaults", "every-option"])
def test_it_passes_the_strict_lint(values, tmp_path):
    (file := tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    done = run("helm", "lint", "--strict", CHART, "--values", file)
    assert done.returncode == 0, done.stdout + done.stderr


def container(objects):
    (server,) = by_kind(objects)["Deployment"]["spec"]["template"]["spec"]["containers"]
    return server


def variables(objects):
    return {each["name"]: each.get("value") for each in container(objects)["env"]}


def comparable(objects):
    """Each object's name and spec, without what only Helm adds and without arbitrary orders."""

    def plain(value, key=None):
        if isinstance(value, dict):
            helms = ("app.kubernetes.io/instance", "imagePullPolicy")
            return {k: plain(v, k) for k, v in value.items() if k not in helms}
        if key in ("env", "volumes", "volumeMounts"):
            return {each["name"]: plain(each) for each in value}
        return [plain(each) for each in value] if isinstance(value, list) else value

    return {(each["kind"], each["metadata"]["name"]): plain(each.get("spec")) for each in objects}


def test_one_server_is_the_same_as_by_kustomize():
    chart = templated({"monitoring": {"serviceMonitor": True}})
    assert comparable(chart) == comparable(kustomized("server") + kustomized("monitoring"))


def test_several_servers_are_the_same_as_by_kustomize():
    overlay = kustomized("replicated")
    overlay.remove(state := by_kind(overlay)["ConfigMap"])  # The chart needs none for the URL.
    (entry,) = [each for each in container(overlay)["env"] if each.pop("valueFrom", None)]
    entry["value"] = state["data"]["url"]
    endpoints, prefix = entry["value"].removeprefix("etcd://").split("/")
    etcd = {"endpoints": endpoints.split(","), "prefix": prefix, "tlsSecret": "rdzv-etcd-client"}
    assert comparable(templated({"etcd": etcd})) == comparable(overlay)


def test_the_chart_the_manifests_and_the_manual_name_one_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    files = [*(ROOT / "deploy").rglob("*.yaml"), *(ROOT / "docs").glob("*.md")]
    text = "".join(file.read_text() for file in files) + images.SERVER + images.TRAINER
    tags = set(re.findall(r"\b(?:rdzv|trainer):(\d+\.\d+\.\d+)", text))
    assert tags == {chart["version"]} == {chart["appVersion"]}


def test_a_packaged_chart_holds_the_alerts_and_the_dashboard(tmp_path):
    assert run("helm", "package", CHART, "--destination", tmp_path).returncode == 0
    (package,) = tmp_path.glob("*.tgz")
    objects, deploy = by_kind(templated(EVERY_OPTION, chart=package)), ROOT / "deploy"
    alerts = yaml.safe_load((deploy / "prometheus/alerts.yml").read_text())
    assert objects["PrometheusRule"]["spec"] == alerts
    dashboard = json.loads((deploy / "grafana/dashboards/rdzv.json").read_text())
    assert json.loads(objects["ConfigMap"]["data"]["rdzv.json"]) == dashboard
    assert objects["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    for kind in ("PrometheusRule", "ServiceMonitor"):
        assert objects[kind]["metadata"]["labels"]["a"] == "b"


def test_settings_reach_the_server_as_they_were_written():
    settings = {"RDZV_MAX_JOBS": 10**6, "RDZV_LEASE_TTL": 7.5, "RDZV_LOG_FORMAT": "text"}
    got = variables(templated({"settings": settings}))
    assert [got[name] for name in settings] == ["1000000", "7.5", "text"]


def test_the_schema_allows_every_flag_of_the_server():
    schema = json.loads((ROOT / "deploy/helm/rdzv/values.schema.json").read_text())
    allowed = schema["properties"]["settings"]["propertyNames"]["enum"]
    (command,) = (each for each in vars(main).values() if isinstance(each, click.Command))
    flags = {flag.envvar for flag in command.params if flag.envvar}
    assert {name for name in allowed if not name.startswith("RDZV_ETCD_")} == flags


def test_two_releases_on_one_etcd_have_a_journal_each():
    def prefix(release):
        objects = templated({"etcd": {"endpoints": ["etcd"]}}, release=release)
        return read_settings(variables(objects)["RDZV_STATE"], {}).prefix

    assert [prefix("rdzv"), prefix("store")] == ["rdzv.default", "store-rdzv.default"]


def test_what_the_user_brings_is_used_and_not_made():
    values = {
        "token": {"existingSecret": "our-token"},
        "tls": {"enabled": True, "existingSecret": "our-tls"},
        "persistence": {"existingClaim": "our-disk"},
    }
    objects = by_kind(templated(values))
    assert objects.keys() == {"Deployment", "Service", "NetworkPolicy"}
    volumes = objects["Deployment"]["spec"]["template"]["spec"]["volumes"]
    assert re.findall(r"our-\w+", str(volumes)) == ["our-disk", "our-token", "our-tls"]


def test_a_map_of_values_may_be_set_to_null():
    """As is usual on OpenShift, which chooses the user itself."""
    monitoring = {**EVERY_OPTION["monitoring"], "labels": None, "dashboardLabels": None}
    values = dict.fromkeys(("podSecurityContext", "podLabels", "resources", "settings"))
    objects = by_kind(templated({**values, "monitoring": monitoring}))
    assert not objects["Deployment"]["spec"]["template"]["spec"]["securityContext"]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"replicas": 3}, "Set etcd.endpoints"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"tls": {"enable": True}}, "enable"),
        ({"tls": {"existingSecret": "ours"}}, "Set tls.enabled=true"),
        ({"etcd": {"endpoints": ["https://etcd:2379"]}}, "endpoints"),
        ({"etcd": {"endpoints": ["etcd"], "user": "rdzv"}}, "go together"),
        ({"persistence": {"size": "10GB"}}, "size"),
        ({"settings": {"RDZV_LEASE_TLL": 30}}, "RDZV_LEASE_TLL"),
        ({"resources": {"limit": {"memory": "1Gi"}}}, "limit"),
        ({"image": {"repository": "registry:5000/rdzv:0.2.0"}}, "repository"),
        ({"etcd": {"tlsSecret": "ours"}}, "Set etcd.endpoints"),
        ({"settings": {"lease-ttl": 30}}, "lease-ttl"),
        ({"settings": {"RDZV_STATE": "memory"}}, "The chart sets RDZV_STATE"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, said):
    done = helm_template(values)
    assert done.returncode != 0
    assert said in done.stderr.partition("Error:")[2]
