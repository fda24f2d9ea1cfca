"""A child survives whatever calls its parent had open."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support import until

pytestmark = pytest.mark.slow

FORKS = """
import os, resource, sys, time, rdzv
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def statuses():
    for _ in range(40):
        if not os.fork():
            time.sleep(0.02)  # gRPC's threads do their harm meanwhile.
            os._exit(0)
        yield os.wait()[1]
"""

MEMBERS = """
groups = [rdzv.join(sys.argv[1], f"job{n}", 0, 1) for n in range(8)]
print(set(statuses()), {group.add("n", 1) for group in groups})
"""

PROBES = """
from threading import Thread
from rdzv._protocol.reconnect import Target
from rdzv._transport.channel import Server
from rdzv_proto.address import Address

address = Address("127.0.0.1", int(sys.argv[1]))
server, target = Server((address,)), Target(address, address)
channels = [server.channel(target) for _ in range(8)]
probes = [Thread(target=server.probe, args=[own, target, True, 10**5]) for own in channels]
for probe in probes:
    probe.start()
while not os.path.exists("asked"):
    time.sleep(0.01)
print(set(statuses()), all(probe.is_alive() for probe in probes))
for own, probe in zip(channels, probes):
    own.close()
    probe.join()
"""

QUIET = {"PYTHONWARNINGS": "ignore:This process"}


@pytest.mark.parametrize("support", [{}, {"GRPC_ENABLE_FORK_SUPPORT": 0}], ids=["", "support off"])
def test_the_children_of_a_member_of_several_jobs_survive(server, processes, support):
    child = processes.python(FORKS + MEMBERS, server.endpoint, **QUIET, **support)
    assert (child.wait(), child.out, child.err) == (0, "{0} {1}\n", "")


class Silent(grpc.GenericRpcHandler):
    """Notes each call, and answers none."""

    def __init__(self):
        self.methods = []

    def service(self, details):
        self.methods.append(details.method)
        return grpc.stream_stream_rpc_method_handler(self._hold)

    def _hold(self, requests, context):
        until(lambda: not context.is_active(), "the client to hang up")
        yield from ()


def test_children_survive_unanswered_probes_and_the_server_sees_nothing_of_a_fork(processes):
    silent = Silent()
    with ThreadPoolExecutor(16) as threads:
        server = grpc.server(threads, [silent])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            child = processes.python(FORKS + PROBES, port, **QUIET)
            until(lambda: len(silent.methods) == 8, "the probes")
            (processes.folder / "asked").touch()
            assert (child.wait(), child.out, child.err) == (0, "{0} True\n", "")
        finally:
            server.stop(0).wait()
    assert silent.methods == ["/rdzv.v1.Admin/Info"] * 8
