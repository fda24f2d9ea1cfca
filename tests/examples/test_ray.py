import importlib.util
import re
import tempfile
import textwrap

import pytest

from tests.examples.inside import isolated
from tests.support.processes import ROOT, missing

pytestmark = pytest.mark.long

PRELUDE = """
import os, ray
ray.init(
    address="local", include_dashboard=False, _node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0,
    resources={"TPU": 0}, object_store_memory=80 * 2**20, _temp_dir=os.environ["SCRATCH"],
)
"""


@pytest.fixture(autouse=True)
def _needs_ray():
    if importlib.util.find_spec("ray") is None:
        missing("ray is not installed")


def drive(processes, server, source):
    # Without this file Ray asks cloud metadata addresses where it runs.
    (processes.folder / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory() as scratch:  # Short, since Ray puts Unix sockets there.
        driver = processes.python(
            PRELUDE + textwrap.dedent(source),
            HOME=processes.folder,
            SCRATCH=scratch,
            RAY_USAGE_STATS_ENABLED=0,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
            RDZV_ENDPOINT=server.endpoint,
        )
        assert driver.wait(200) == 0, driver.err
    return driver.out


@isolated
def test_the_example_trains_again_after_a_finish_a_crash_and_a_kill(processes, server):
    example = str(ROOT / "examples" / "ray_rerun.py")
    out = drive(
        processes, server, f"import runpy; runpy.run_path({example!r}, run_name='__main__')"
    )
    assert "first run: generation 1, the sum is 3.0" in out
    assert re.search(r"rank 1 crashes: rank 1 \(.* failed with ValueError: bad batch", out)
    assert "the same actors: generation 3, the sum is 3.0" in out
    assert re.search(r"rank 1 is killed: rank 1 \(.* closed its connection", out)
    assert "a new actor: generation 5, the sum is 3.0" in out


@isolated
def test_every_call_works_and_groups_that_nobody_destroyed_are_replaced(processes, server):
    source = """
        import numpy as np, ray.util.collective as col
        from ray.util.collective.types import ReduceOp

        @ray.remote(num_cpus=0)
        class Actor:
            def init(self, rank, name="default", size=2):
                from rdzv.adapters.ray import init_collective_group
                self.rank = rank
                self.store = init_collective_group(size, rank, group_name=name, job="j")
                return self.store.generation

            def total(self, name="default"):
                one = np.ones(1)
                col.allreduce(one, name)
                return one.item()

            def counters(self):
                self.store._member.inspect()  # It takes a fresh sample.
                groups = self.store._member.progress().groups
                return [(one.group, one.completed) for one in groups]

            def calls(self):
                import torch
                def own():
                    return np.array([self.rank + 2.0])
                most, reduced, sent, got, part = own(), own(), own(), own(), own()
                shared, gathered = torch.tensor(own()), [own(), own()]
                col.allreduce(most, op=ReduceOp.MAX)
                col.reduce(reduced, 1, op=ReduceOp.PRODUCT)
                col.broadcast(shared, 1)
                col.allgather(gathered, own())
                col.reducescatter(part, [own(), 10 * own()])
                col.send(sent, 1) if self.rank == 0 else col.recv(got, 0)
                col.barrier()
                return [one.item() for one in (most, reduced, shared, *gathered, part, got)]

        def each(actors, method, *args):
            return ray.get([getattr(actor, method).remote(*args) for actor in actors])

        def init(actors, *args):
            return ray.get([actor.init.remote(rank, *args) for rank, actor in enumerate(actors)])

        a, b = old = [Actor.remote(), Actor.remote()]
        assert init(old) == [1, 1]
        assert each(old, "calls") == [[3, 2, 3, 2, 3, 5, 2], [3, 6, 3, 2, 3, 50, 2]]

        # A second group, with other ranks, beside the first.
        assert init([b, a], "other") == [1, 1]
        assert each(old, "total", "other") == each(old, "total") == [2, 2]
        assert each(old, "counters") == [[("other", 1)]] * 2

        # b gave the run up, unseen. a is blocked in it until b starts the next one.
        stuck = a.total.remote()
        assert init(old) == [2, 2]
        try:
            print("not released:", ray.get(stuck))
        except RuntimeError:
            print("released")
        assert each(old, "total") == [2, 2]

        # The old actors live on, idle.
        new = [Actor.remote(), Actor.remote()]
        assert init(new) == [3, 3]
        assert each(new, "total") == [2, 2]
    """
    assert re.search("^released", drive(processes, server, source), re.M)
