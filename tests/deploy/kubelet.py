"""Runs a Pod's containers as local processes, with its commands, variables, volumes and probes.

Each pod is a host of a private network. Where a kubelet would mount a volume or resolve a Service,
the path or the name is replaced in the command and the variables.
"""

import base64
import re
import subprocess
import time

from tests.support import program, until


class Container:
    def __init__(self, pod, spec):
        self.pod, self.spec = pod, spec
        self.runs, self._failures, self._probed = [], 0, 0.0
        variables = dict(pod.injected)
        for entry in spec.get("env", ()):
            variables[entry["name"]] = entry.get("value") or pod.field(entry["valueFrom"])
        self._variables = {name: self._local(value) for name, value in variables.items()}
        self._command = [
            self._local(re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], word))
            for word in spec["command"] + spec.get("args", [])
        ]

    def _local(self, text):
        for mount in self.spec.get("volumeMounts", ()):
            if text.startswith(f"{mount['mountPath']}/"):
                return text.replace(mount["mountPath"], str(self.pod.volumes[mount["name"]]), 1)
        for name, address in self.pod.node.services.items():
            text = re.sub(rf"\b{name}$", address, text)
        return text

    @property
    def child(self):
        return self.runs[-1]

    def start(self):
        variables = {**self.pod.node.variables, **self._variables}
        self.runs.append(self.pod.node.processes.start(*self.pod.on, *self._command, **variables))
        self._failures = 0
        for kind in ("startupProbe", "readinessProbe"):
            if kind in self.spec:
                until(lambda kind=kind: not self.child.running or self.passes(kind), kind)
                assert self.child.running, self.child.err

    def passes(self, kind):
        get = self.spec[kind]["httpGet"]
        url = f"http://{self.pod.address}:{self.port(get['port'])}{get['path']}"
        curl = [program("curl"), "--fail", "--noproxy", "*", "--max-time", "60", url]
        return subprocess.run([*self.pod.node.on, *curl], capture_output=True).returncode == 0

    def port(self, name):
        named = {port["name"]: port["containerPort"] for port in self.spec.get("ports", ())}
        return name if isinstance(name, int) else named[name]

    def tend(self):
        """One look, with restartPolicy OnFailure and no back-off."""
        probe = self.spec.get("livenessProbe")
        if self.child.running and probe and time.monotonic() > self._probed:
            self._probed = time.monotonic() + probe["periodSeconds"]
            self._failures = 0 if self.passes("livenessProbe") else self._failures + 1
            if self._failures >= probe["failureThreshold"]:
                self.child.kill()
        if not self.child.running and self.child.wait() != 0:
            self.child.kill()  # A container's other processes end with its first.
            self.start()


class Pod:
    def __init__(self, node, manifest):
        self.node, self.metadata, spec = node, manifest["metadata"], manifest["spec"]
        host = f"pod{len(node.network.addresses)}"
        self.address, self.on = node.network.add(host), node.network.on(host)
        self.volumes = {volume["name"]: node.volume(volume) for volume in spec["volumes"]}
        self.injected = node.injected()
        specs = spec.get("initContainers", []) + spec["containers"]
        *self.sidecars, self.main = [Container(self, each) for each in specs]
        for container in (*self.sidecars, self.main):
            container.start()

    def field(self, source):
        path = source["fieldRef"]["fieldPath"]
        if path == "status.podIP":
            return self.address
        kind, name = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
        return self.metadata[kind][name]


class Node:
    def __init__(self, cluster, namespace, network, processes, **variables):
        self.cluster, self.namespace = cluster, namespace
        self.network, self.processes = network, processes
        self.variables = {"GLOO_SOCKET_IFNAME": "eth0", **variables}
        self.services = {}
        network.add("kubelet")
        self.on = network.on("kubelet")

    def run(self, selector, count):
        return [Pod(self, pod) for pod in self.cluster.pods(self.namespace, selector, count)]

    def serve(self, name):
        """Runs the pod that the Service selects, and routes the Service's ports to it."""
        spec = self.cluster.get(self.namespace, "service", name)["spec"]
        (pod,) = self.run(",".join(map("=".join, spec["selector"].items())), 1)
        for port in spec["ports"]:
            target = pod.main.port(port["targetPort"])
            self.services[f"{name}:{port['port']}"] = f"{pod.address}:{target}"
        return pod

    def injected(self):
        """What a kubelet sets for each Service of the namespace."""
        variables = {}
        for service in self.cluster.get(self.namespace, "services")["items"]:
            name = service["metadata"]["name"].upper().replace("-", "_")
            host, ports = service["spec"]["clusterIP"], service["spec"]["ports"]
            variables[f"{name}_SERVICE_HOST"] = host
            variables[f"{name}_SERVICE_PORT"] = str(ports[0]["port"])
            variables[f"{name}_PORT"] = f"tcp://{host}:{ports[0]['port']}"
            for port in ports:
                variables[f"{name}_SERVICE_PORT_{port['name'].upper()}"] = str(port["port"])
                variables[f"{name}_PORT_{port['port']}_TCP"] = f"tcp://{host}:{port['port']}"
        return variables

    def volume(self, volume):
        if secret := volume.get("secret"):
            name = secret["secretName"]
            data = self.cluster.get(self.namespace, "secret", name)["data"]
            files = {key: base64.b64decode(value).decode() for key, value in data.items()}
        elif "configMap" in volume:
            name = volume["configMap"]["name"]
            files = self.cluster.get(self.namespace, "configmap", name)["data"]
        else:
            name, files = volume["persistentVolumeClaim"]["claimName"], {}
            self.cluster.get(self.namespace, "pvc", name)
        folder = self.processes.folder / name
        if not folder.exists():
            folder.mkdir()
            for file, text in files.items():
                (folder / file).write_text(text)
        return folder
