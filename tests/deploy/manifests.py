"""The objects of the kustomize folders and of the chart."""

import subprocess

import yaml

from tests.support import program
from tests.support.processes import ROOT

MANIFESTS = ROOT / "deploy" / "kubernetes"
CHART = ROOT / "deploy" / "helm" / "rdzv"
EVERY_OPTION = {
    "image": {"repository": "registry.test/rdzv", "tag": "next", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "registry"}],
    "settings": {"RDZV_LEASE_TTL": "30s", "RDZV_LOG_FORMAT": "text"},
    "tls": {"enabled": True},
    "etcd": {"endpoints": ["a:1", "b"], "tlsSecret": "c", "user": "d", "passwordSecret": "e"},
    "replicas": 2,
    "networkPolicy": {"extraClients": [{"ipBlock": {"cidr": "10.0.0.0/16"}}]},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}},
    "podLabels": {"team": "nlp"},
    "podAnnotations": {"note": "1"},
    "priorityClassName": "high",
    "nodeSelector": {"pool": "head"},
    "tolerations": [{"key": "head", "operator": "Exists"}],
}


def run(name, *words, stdin=""):
    return subprocess.run([program(name), *words], input=stdin, capture_output=True, text=True)


def kustomized(folder):
    build = run("kustomize", "build", MANIFESTS / folder)
    assert (build.returncode, build.stderr) == (0, "")
    return list(yaml.safe_load_all(build.stdout))


def helm_template(values, release="rdzv", chart=CHART):
    return run("helm", "template", release, chart, "--values=-", stdin=yaml.safe_dump(values))


def templated(values, **options):
    done = helm_template(values, **options)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def by_kind(objects):
    return {each["kind"]: each for each in objects}


def pod_templates(objects):
    """Of Jobs and Deployments. A Pod is its own."""
    kinds = ("Job", "Deployment", "Pod")
    return [each["spec"].get("template", each) for each in objects if each["kind"] in kinds]
