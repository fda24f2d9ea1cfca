"""A one-node Kubernetes that runs real pods, inside the namespaces of the script `machine`.

It has no cgroups of its own, so resource limits do not act, and nothing enforces a NetworkPolicy.
"""

import json
import subprocess
from pathlib import Path

import psutil
import yaml

from tests.deploy import images
from tests.deploy.control_plane import ControlPlane
from tests.support import namespaces, program, until
from tests.support.processes import missing

NODE, ADDRESS, _PODS = "node-1", "10.88.0.1", "10.88.0.0/24"  # As in `machine`.
_PLUGINS = Path("/usr/lib/cni")
_PROGRAMS = """buildah containerd coredns ctr debootstrap etcd helm kube-apiserver
    kube-controller-manager kube-proxy kube-scheduler kubectl kubelet kustomize nft nsenter runc"""

_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/run/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  disable_apparmor = true
  disable_cgroup = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{plugins}"
  conf_dir = "{folder}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  BinaryName = "{folder}/runc"
"""

# With the lifetimes that kubeadm's has.
_COREFILE = """
. {{
    bind {address}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {config} test
        ttl 30
    }}
    cache 30
}}
"""

# Three servers ask for three cores, which the machine may not have.
_NO_REQUESTS = """
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: no-requests}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch: {expression: '[JSONPatch{op: "remove", path: "/spec/containers/0/resources"}]'}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: no-requests}
spec: {policyName: no-requests}
"""
_POLICY_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


def require():
    """Skips, or fails under CI, on a machine that cannot run pods."""
    namespaces.require()
    for name in _PROGRAMS.split():
        program(name)
    if not (_PLUGINS / "bridge").exists():
        missing(f"cannot run pods: {_PLUGINS} has no CNI plug-ins")
    if "overlay" not in Path("/proc/filesystems").read_text():
        missing("cannot run pods: the overlay module is not loaded")
    if not Path("/proc/sys/net/bridge").exists():
        missing("cannot run pods: the br_netfilter module is not loaded")


class Cluster(ControlPlane):
    def __init__(self, processes):
        require()
        machine = processes.start(Path(__file__).with_name("machine"))
        until(lambda: machine.out or not machine.running, "the node's namespaces")
        if not machine.running:
            missing(f"cannot run pods: {machine.err.strip()}")
        (self.init,) = psutil.Process(machine.pid).children()
        self.root, self._loaded = Path(f"/proc/{self.init.pid}/root"), set()
        enter = [program("nsenter"), f"--target={self.init.pid}", "--net", "--mount", "--pid"]
        super().__init__(processes, on=[*enter, "--uts", "--ipc"], flags=_POLICY_FLAGS)
        self.kubectl("create", "-f-", stdin=_NO_REQUESTS)

        as_admin = f"--kubeconfig={self.config}"
        alone = (as_admin, "--leader-elect=false", "--secure-port=0")
        parts = [
            self._start_containerd(),
            self.start(
                *("kube-controller-manager", *alone, f"--root-ca-file={self.authority}"),
                f"--service-account-private-key-file={self.key}",
            ),
            self.start("kube-scheduler", *alone),
            self._start_kubelet(as_admin),
            self.start(
                *("kube-proxy", as_admin, "--proxy-mode=nftables", f"--cluster-cidr={_PODS}"),
                *("--oom-score-adj=0", "--conntrack-max-per-core=0"),
                *("--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"),
            ),
            self.start(
                "coredns",
                "-conf",
                self._write("Corefile", _COREFILE.format(address=ADDRESS, config=self.config)),
            ),
        ]

        def ready():
            for part in parts:
                assert part.running, part.err[-3000:]
            return self.run("wait", "--for=condition=Ready", f"node/{NODE}").returncode == 0

        until(ready, "the node")

    def _write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def _start_containerd(self):
        addresses = {"type": "host-local", "subnet": _PODS, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge | {"ipam": addresses}]}
        self._write("pods.conflist", json.dumps(network))
        # Only so does runc go on without the cgroups that it cannot make.
        self._write("runc", f'#!/bin/sh\nexec {program("runc")} --rootless=true "$@"\n').chmod(
            0o755
        )
        settings = _CONTAINERD.format(pause=images.PAUSE, plugins=_PLUGINS, folder=self.folder)
        child = self.start("containerd", "--config", self._write("containerd.toml", settings))
        child.expect("containerd successfully booted")
        self.load(images.PAUSE)
        return child

    def _start_kubelet(self, as_admin):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "clusterDomain": "cluster.local",
            "clusterDNS": [ADDRESS],
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "volumePluginDir": "/run/volume-plugins",
            # The machine is not this kubelet's to manage.
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "oomScoreAdj": 0,
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
        }
        config = self._write("kubelet.yaml", yaml.safe_dump(settings))
        return self.start("kubelet", as_admin, f"--config={config}", f"--node-ip={ADDRESS}")

    def load(self, *names):
        for name in set(names) - self._loaded:
            command = [*self.on, program("ctr"), "--namespace=k8s.io", "images", "import"]
            subprocess.run([*command, images.archive(name)], check=True, capture_output=True)
            self._loaded.add(name)

    def add_volume(self, name, mode):
        """A PersistentVolume that any claim may take. It is root's, as a new disk would be."""
        (self.root / "var/lib/volumes" / name).mkdir(parents=True)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
        spec = {
            "capacity": {"storage": "100Gi"},
            "accessModes": [mode],
            "local": {"path": f"/var/lib/volumes/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.create(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name},
                "spec": spec,
            }
        )
