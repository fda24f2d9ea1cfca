"""Network namespaces: one with loopback alone, or several hosts on a private bridge.

Nothing in them can reach the machine's own network, and nothing is added to that network.
"""

import functools
import os
import secrets
import shutil
import subprocess
from pathlib import Path

from tests.support.processes import missing, search_path

_ISOLATE = Path(__file__).with_name("isolate")


def _tool(name):
    return shutil.which(name, path=search_path())


@functools.cache
def unavailable():
    """Why namespaces cannot be made here, or None."""
    if os.geteuid() != 0:
        return "that needs root"
    if not (_tool("ip") and _tool("unshare")):
        return "that needs `ip` and `unshare`"
    if subprocess.run([_tool("unshare"), "--net", "true"], capture_output=True).returncode:
        return "this kernel or container allows none"
    return None


def require():
    if reason := unavailable():
        missing(f"cannot make a network namespace: {reason}")


def isolated():
    """A command prefix: loopback only, no DNS, and all that the command starts ends with it."""
    require()
    return [str(_ISOLATE)]


class Network:
    """`with Network() as net:` then `net.add("a")` gives an address, and `net.on("a")` a prefix."""

    def __init__(self):
        require()
        self._id = f"rdzv-{secrets.token_hex(4)}"
        self._namespaces = []
        self.addresses = {}

    def __enter__(self):
        self._switch = self._make("switch")
        self._ip(self._switch, "link add bridge0 type bridge")
        self._ip(self._switch, "link set bridge0 up")
        return self

    def _ip(self, namespace, words):
        subprocess.run([_tool("ip"), "-n", namespace, *words.split()], check=True)

    def _make(self, name):
        namespace = f"{self._id}-{name}"
        subprocess.run([_tool("ip"), "netns", "add", namespace], check=True)
        self._namespaces.append(namespace)
        self._ip(namespace, "link set lo up")
        return namespace

    def add(self, host):
        """A host with one interface, eth0, and no route beyond the bridge."""
        namespace, number = self._make(host), len(self.addresses) + 1
        self.addresses[host] = address = f"10.77.0.{number}"
        port = f"port{number}"
        self._ip(self._switch, f"link add {port} type veth peer name eth0 netns {namespace}")
        self._ip(self._switch, f"link set {port} master bridge0 up")
        self._ip(namespace, f"addr add {address}/24 dev eth0")
        self._ip(namespace, "link set eth0 up")
        return address

    def on(self, host):
        return [_tool("ip"), "netns", "exec", f"{self._id}-{host}"]

    def __exit__(self, *_):
        for namespace in self._namespaces:
            subprocess.run([_tool("ip"), "netns", "delete", namespace], check=False)
