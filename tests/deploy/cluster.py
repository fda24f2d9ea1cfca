"""A real control plane with no node: the API server on etcd, and the controllers that make pods."""

import json
import subprocess

import yaml

from tests.support import free_port, program, until
from tests.support.etcd import Etcd
from tests.support.processes import ROOT, environment

MANIFESTS = ROOT / "deploy" / "kubernetes"
_ADMIN = "the-test-clusters-admin"
_CONTROLLERS = "deployment,replicaset,job,serviceaccount"


def render(folder):
    build = subprocess.run([program("kustomize"), "build", folder], capture_output=True, text=True)
    assert (build.returncode, build.stderr) == (0, "")
    return build.stdout


class Cluster:
    def __init__(self, processes):
        self._folder = folder = processes.folder
        port, key, self._config = free_port(), folder / "accounts.key", folder / "kubeconfig"
        subprocess.run([program("openssl"), "genrsa", "-out", key, "2048"], check=True)
        (folder / "users.csv").write_text(f"{_ADMIN},admin,1,system:masters\n")
        server = processes.start(
            *(program("kube-apiserver"), f"--etcd-servers=http://{Etcd(processes).endpoints}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--cert-dir={folder}", f"--token-auth-file={folder / 'users.csv'}"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://127.0.0.1",
        )
        where = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(folder / "apiserver.crt"),
        }
        config = {
            "clusters": [{"name": "test", "cluster": where}],
            "users": [{"name": "test", "user": {"token": _ADMIN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.write_text(yaml.safe_dump(config))

        def ready():
            assert server.running, server.err
            if (folder / "apiserver.crt").exists():
                return self.run("get", "--raw=/readyz").returncode == 0
            return False

        until(ready, "the API server")
        processes.start(
            *(program("kube-controller-manager"), f"--kubeconfig={self._config}"),
            *(f"--controllers={_CONTROLLERS}", "--leader-elect=false", "--secure-port=0"),
        )

    def run(self, *words, stdin=""):
        command = [program("kubectl"), "--kubeconfig", self._config, "--warnings-as-errors"]
        command += ["--cache-dir", self._folder / "cache", *words]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=environment()
        )

    def kubectl(self, *words, stdin=""):
        done = self.run(*words, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, namespace, *words):
        return json.loads(self.kubectl("get", "-n", namespace, "-o", "json", *words))

    def restricted(self, namespace):
        """A new namespace, in which a workload that is not `restricted` is an error."""
        levels = {f"pod-security.kubernetes.io/{how}": "restricted" for how in ("enforce", "warn")}
        metadata = {"name": namespace, "labels": levels}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.kubectl("create", "-f-", stdin=json.dumps(manifest))
        return namespace

    def pods(self, namespace, selector, count):
        def made():
            pods = self.get(namespace, "pods", "-l", selector)["items"]
            return len(pods) == count and sorted(pods, key=lambda pod: pod["metadata"]["name"])

        return until(made, f"{count} pods of {selector}")
