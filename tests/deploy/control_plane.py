"""A real Kubernetes API server on etcd, and kubectl for it."""

import json
import subprocess

import yaml

from tests.support import free_port, program, until
from tests.support.processes import environment

_ADMIN = "the-test-clusters-admin"


class ControlPlane:
    """`on` is a command prefix, for the namespaces that it runs in."""

    def __init__(self, processes, on=(), flags=()):
        self.processes, self.folder, self.on = processes, processes.folder, list(on)
        self.port, self.config = free_port(), self.folder / "kubeconfig"
        self.key, self.authority = self.folder / "accounts.key", self.folder / "apiserver.crt"
        generate = [program("openssl"), "genrsa", "-out", self.key, "2048"]
        subprocess.run(generate, check=True, capture_output=True)
        (self.folder / "users.csv").write_text(f"{_ADMIN},admin,1,system:masters\n")
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.start(
            *("etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(
                f"--listen-peer-urls={peer}",
                f"--data-dir={self.folder / 'etcd'}",
                "--unsafe-no-fsync",
            ),
        )
        server = self.start(
            *("kube-apiserver", f"--etcd-servers={etcd}", f"--secure-port={self.port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--cert-dir={self.folder}", f"--token-auth-file={self.folder / 'users.csv'}"),
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-account-issuer=https://127.0.0.1",
            *flags,
        )
        self.write_config(self.config, "default")

        def ready():
            assert server.running, server.err
            return self.authority.exists() and self.run("get", "--raw=/readyz").returncode == 0

        until(ready, "the API server")

    def start(self, name, *flags):
        return self.processes.start(*self.on, program(name), *flags, TZ="UTC")

    def write_config(self, path, namespace):
        where = {"server": f"https://127.0.0.1:{self.port}"}
        where["certificate-authority"] = str(self.authority)
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "clusters": [{"name": "test", "cluster": where}],
            "users": [{"name": "test", "user": {"token": _ADMIN}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))

    def run(self, *words, stdin=""):
        command = [*self.on, program("kubectl"), "--warnings-as-errors", *map(str, words)]
        env = environment(KUBECONFIG=self.config, HOME=self.folder)
        return subprocess.run(command, input=stdin, capture_output=True, text=True, env=env)

    def kubectl(self, *words, stdin=""):
        done = self.run(*words, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, *objects):
        self.kubectl("create", "-f-", stdin="\n".join(map(json.dumps, objects)))

    def add_namespace(self, name, level="restricted"):
        """A workload that is not of this pod security level is an error in it."""
        labels = {f"pod-security.kubernetes.io/{how}": level for how in ("enforce", "warn")}
        self.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )

    def define(self, kind, api_version):
        """Stands in for an operator's definition, which is not ours to ship. It takes any field."""
        (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        self.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
                },
            }
        )
        until(lambda: self.run("get", plural).returncode == 0, f"the definition of {kind}")
