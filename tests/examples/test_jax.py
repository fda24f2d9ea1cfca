import importlib.util

import pytest

from rdzv_proto.v1.admin_pb2 import MemberStatus
from tests.examples.inside import isolated
from tests.support.processes import missing, until

pytestmark = pytest.mark.long

CPU = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": 1}


@pytest.fixture(autouse=True)
def _needs_jax():
    if importlib.util.find_spec("jax") is None:
        missing("jax is not installed")


@isolated
def test_a_failure_reaches_the_other_process_and_so_does_a_kill(launch):
    for failing in (1, 0):
        children = launch("jax_first_failure", 2, "--fail", failing, **CPU)
        assert [child.wait(60) for child in children] == [1, 1]
        other = children[1 - failing].err
        assert f"On rank {failing}:\nTraceback" in other
        assert "in set_up_communication" in other
        assert "the CUDA driver is too old" in other

    survivor, victim = launch("jax_first_failure", 2, "--steps", 10**6, **CPU)
    victim.expect("step 1: the sum is 3")
    victim.kill()
    assert survivor.wait(60) != 0
    assert f"pid {victim.pid}" in survivor.err

    for rank, child in enumerate(launch("jax_first_failure", 2, **CPU)):
        assert child.wait() == 0
        assert f"generation 4, rank {rank}, step 2: the sum is 3" in child.out
        assert "rdzv" not in child.err


SCRIPT = """
    import ctypes, sys, numpy as np
    from jax.experimental import multihost_utils
    import rdzv.adapters.jax

    group = rdzv.adapters.jax.initialize(job="jax", cluster_detection_method="deactivate")
    multihost_utils.process_allgather(np.array(1))
    print("ready")
    exec(input())
"""


def start(processes, server):
    env = {"RDZV_ENDPOINT": server.endpoint, "WORLD_SIZE": 2, **CPU}
    children = [processes.python(SCRIPT, RANK=rank, **env) for rank in range(2)]
    for child in children:
        child.expect("^ready")
    return children


@isolated
def test_a_process_that_has_finished_or_waits_in_native_code_hears_of_it(processes, server):
    for first, second in [
        ("ctypes.CDLL(None).pause()", "1 / 0"),
        ("pass", "import time; time.sleep(1); 1 / 0"),
    ]:
        children = start(processes, server)
        children[0].tell(first)
        children[1].tell(second)
        assert [child.wait(60) for child in children] == [1, 1]
        assert "ZeroDivisionError" in children[0].err


@isolated
def test_a_killed_peer_ends_an_idle_process_but_an_absent_server_does_not(processes, server):
    children = start(processes, server)
    children[0].tell("ctypes.CDLL(None).pause()")
    server.kill()
    children[1].tell(f"import time; time.sleep({2 * server.lease}); print('waited'); input()")
    children[1].expect("^waited")
    assert [(child.running, "rdzv" in child.err) for child in children] == [(True, False)] * 2
    server.start()
    until(lambda: [one.state for one in server.status("jax").members] == [MemberStatus.ALIVE] * 2)
    children[1].kill()
    assert children[0].wait(60) == 1
    assert f"pid {children[1].pid}" in children[0].err
