from pathlib import Path

import pytest

from tests.deploy import images
from tests.deploy.pods.cluster import Cluster
from tests.deploy.pods.namespace import Namespace
from tests.support import Processes


def machines_state():
    """What a kubelet, its runtime and kube-proxy change on a machine that is theirs."""
    names = """kernel/hostname kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys
        vm/overcommit_memory vm/panic_on_oom net/ipv4/ip_forward net/netfilter/nf_conntrack_max"""
    files = [Path("/proc/sys", name) for name in names.split()]
    groups = [
        *Path("/sys/fs/cgroup").glob("**/kubepods*"),
        *Path("/sys/fs/cgroup").glob("**/k8s.io"),
    ]
    return {file: file.read_text() for file in files if file.exists()}, sorted(groups)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    before, processes = machines_state(), Processes(tmp_path_factory.mktemp("cluster"))
    try:
        cluster = Cluster(processes)
        cluster.load(images.SERVER)
        yield cluster
        assert machines_state() == before
    finally:
        processes.close()


@pytest.fixture
def namespace(request, cluster, processes):
    """At the pod security level `restricted`, unless the test's parameter names another."""
    namespace = Namespace(cluster, processes, getattr(request, "param", "restricted"))
    yield namespace
    namespace.close()
