"""Processes that are no plain script: patched by gevent or eventlet, or a notebook."""

from importlib.util import find_spec

import pytest

from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.support import free_port
from tests.support.processes import missing

pytestmark = pytest.mark.slow

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


def patched(name, source):
    if find_spec(name) is None:
        missing(f"{name} is not installed")
    return f"{PATCHES[name]}\n{source}"


@pytest.mark.parametrize("name", PATCHES)
def test_a_join_on_green_threads_fails_at_once(processes, name):
    source = patched(name, f"import rdzv; rdzv.join('127.0.0.1:{free_port()}', 'job', 0, 1)")
    processes.python(source).expect(f"JoinError: {name} has monkey-patched")


def test_grpcs_own_support_for_gevent_is_not_refused(processes, server):
    hook = "import grpc.experimental.gevent as support; support.init_gevent()"
    source = f"{hook}\nimport rdzv; print(rdzv.join('{server.endpoint}', 'job', 0, 1).add('n', 7))"
    child = processes.python(patched("gevent", source))
    assert (child.wait(), child.out) == (0, "7\n")


@pytest.mark.long
def test_an_unedited_script_on_green_threads_runs_on_torchs_store(processes):
    child = processes.python(
        patched("gevent", "import torch.distributed as d; d.init_process_group('gloo')"),
        RDZV_URL=f'"rdzv://127.0.0.1:{free_port()}/job"',
        RANK=0,
        WORLD_SIZE=1,
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=free_port(),
    )
    assert child.wait() == 0
    assert "RDZV_URL has no effect" in child.err and "gevent" in child.err


def test_a_cell_that_is_run_again_leaves_the_working_group_alone(processes, server):
    source = """
        import torch, torch.distributed as dist
        from rdzv_torch import RobustStore

        def init():
            place = {"rank": store.rank, "world_size": store.world_size}
            dist.init_process_group("gloo", store=store, **place)

        def show():
            total = torch.ones(1)
            dist.all_reduce(total, group=dist.new_group())
            print(store.generation, int(total), store.check(["key"]))

        store = RobustStore(job="job", timeout=20)
        init()
        store.set("key", "value")
        for again in range(2 - store.rank):  # The ranks need not do so alike.
            try:
                with RobustStore(job="job", timeout=20, takeover=True) as store:
                    init()
            except ValueError as error:
                assert "twice" in str(error)
        show()
        # A store that was made too early still serves the next group.
        dist.destroy_process_group()
        init()
        show()
    """
    env = {"RDZV_ENDPOINT": server.endpoint, "WORLD_SIZE": 2}
    for child in [processes.python(source, RANK=rank, **env) for rank in range(2)]:
        assert (child.wait(), child.out, child.err) == (0, "1 2 True\n2 2 False\n", "")
    assert [one.state for one in server.status().history] == [GenerationSummary.FINISHED]
