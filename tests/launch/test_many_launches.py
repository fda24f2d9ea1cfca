"""Several launches of an unedited script under one RDZV_URL."""

import re
import sys

import pytest

from rdzv_proto.v1.admin_pb2 import ListJobsRequest
from tests.support import free_port, until

pytestmark = pytest.mark.slow

# Each rank joins when a file of its name appears, and stays until the file "end" does.
TRIAL = """
import os, sys, time
import torch, torch.distributed as dist

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)

def work(rank, value):
    await_file(f"{value}.{rank}")
    try:
        dist.init_process_group("gloo", rank=rank, world_size=2)
    except dist.DistStoreError as error:
        sys.stdout.write(f"{error}\\n")
        return
    total = torch.tensor(value)
    dist.all_reduce(total)
    sys.stdout.write(f"sum {total}\\n")
    await_file("end")

if __name__ == "__main__":
    if "RANK" in os.environ:
        work(int(os.environ["RANK"]), int(sys.argv[1]))
    else:
        torch.multiprocessing.start_processes(work, [int(sys.argv[1])], 2, start_method="fork")
"""


def start(processes, launcher, value, url, port=None):
    script = processes.folder / f"trial_{value}.py"
    script.write_text(TRIAL)
    if launcher == "spawn":
        master = {"MASTER_ADDR": "localhost", "MASTER_PORT": port or free_port()}
        return processes.start(sys.executable, script, value, RDZV_URL=url, **master)
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    return processes.start(sys.executable, *torchrun.split(), script, value, RDZV_URL=url)


def jobs(server):
    with server.admin() as admin:
        return admin.ListJobs(ListJobsRequest(), timeout=30).jobs


def cross(processes, server, first, second):
    """Rank 0 of the first and rank 1 of the second wait together. Then the second is complete."""
    for name in ("1.0", "100.1"):
        (processes.folder / name).touch()
    until(lambda: first.out or sum(job.joiners for job in jobs(server)) == 2, "two joiners")
    (processes.folder / "100.0").touch()
    second.expect(r"(sum \d+\n){2}")
    (processes.folder / "1.1").touch()
    until(lambda: first.out.count("\n") == 2, "both of its ranks' results")


@pytest.mark.parametrize("launcher", ["spawn", "torchrun"])
@pytest.mark.long
def test_two_trials_of_one_job_never_mix(processes, server, launcher):
    url = f"rdzv://{server.endpoint}/job"
    first, second = (start(processes, launcher, value, url) for value in (1, 100))
    cross(processes, server, first, second)
    assert second.out == "sum 200\n" * 2
    refusal = (
        r"job is still running .* from RDZV_URL\. .* leave the job out of RDZV_URL.*rdzv abort"
    )
    assert len(re.findall(refusal, first.out)) == 2


@pytest.mark.long
def test_without_a_job_each_trial_is_one(processes, server):
    url = f"rdzv://{server.endpoint}"
    first, second = (start(processes, "spawn", value, url) for value in (1, 100))
    cross(processes, server, first, second)
    assert (first.out, second.out) == ("sum 2\n" * 2, "sum 200\n" * 2)
    assert [job.connected for job in jobs(server)] == [2, 2]
    (processes.folder / "end").touch()
    assert [(trial.wait(), trial.err) for trial in (first, second)] == [(0, "")] * 2


@pytest.mark.long
def test_two_spawns_on_one_port_do_not_mix(processes, server):
    url, port = f"rdzv://{server.endpoint}", free_port()
    first, second = (start(processes, "spawn", value, url, port) for value in (1, 100))
    cross(processes, server, first, second)
    assert (first.out, second.out) == ("sum 2\n" * 2, "sum 200\n" * 2)
    assert f"MASTER_PORT {port} is taken" in first.err


@pytest.mark.long
def test_two_spawns_that_make_one_world_meet_at_once(processes, server):
    source = """
        import sys, torch, torch.distributed as dist

        def work(index):
            dist.init_process_group("gloo", rank=2 * int(sys.argv[1]) + index, world_size=4)
            dist.barrier()

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """
    env = {"RDZV_URL": f"rdzv://{server.endpoint}?timeout=50", "MASTER_ADDR": "localhost"}
    env["MASTER_PORT"] = free_port()
    nodes = [processes.python(source, node, **env) for node in range(2)]
    assert [(node.wait(), node.err) for node in nodes] == [(0, "")] * 2


@pytest.mark.parametrize(
    ("job", "remedy"),
    [("job", "from RDZV_JOB. To run beside it, put {launch}"), ("{launch}", "another MASTER_PORT")],
)
def test_a_refusal_leads_with_running_beside(server, processes, job, remedy):
    source = "import rdzv; group = rdzv.join(rank=0, world_size=1); print('in'); input()"
    env = {"RDZV_ENDPOINT": server.endpoint, "RDZV_JOB": job}
    env |= {"MASTER_ADDR": "localhost", "MASTER_PORT": 1}
    processes.python(source, **env).expect("^in$")
    error = processes.python(source, **env).expect("JoinError: (.*)")[1]
    assert error.index(remedy) < error.index("rdzv abort")


def test_the_wait_for_the_last_resort_can_be_set(start_server, processes):
    server = start_server("--merge-after", "200ms")
    source = "import rdzv; rdzv.join(job='job', world_size=2, timeout=30).barrier()"
    ranks = [
        processes.python(source, RDZV_ENDPOINT=server.endpoint, RANK=rank, MASTER_PORT=7000 + rank)
        for rank in range(2)
    ]
    for rank in ranks:
        assert rank.wait() == 0
        assert re.search("different launches.*7000.*7001", rank.err)
