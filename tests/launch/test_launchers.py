"""Unedited scripts under real launchers, each in a namespace with only loopback."""

import re
import sys

import pytest

from tests.launch.nodes import SCRIPTS
from tests.support import namespaces, program

pytestmark = pytest.mark.slow

URL = "rdzv://127.0.0.1:29600/job"
HELLO = (sys.executable, SCRIPTS / "hello.py")
SUMS = ["rank 0 of 2: 3", "rank 1 of 2: 3"]


@pytest.fixture
def launch(processes, tmp_path):
    """Returns the command's lines, and those in which the server says that it sealed."""

    def launch(*command, **env):
        child = processes.run(*namespaces.isolated(), SCRIPTS / "beside_server", *command, **env)
        assert child.wait() == 0
        log = (tmp_path / "server.log").read_text()
        assert "failed" not in log
        return sorted(child.out.splitlines()), re.findall(r"\bjob\S*, generation .* sealed.*", log)

    return launch


@pytest.mark.long
def test_srun(launch):
    for name in ("slurmctld", "slurmd", "munged"):
        program(name)
    lines, seals = launch(SCRIPTS / "in_slurm", program("srun"), "-n2", *HELLO, RDZV_URL=URL)
    assert lines == SUMS
    assert len(seals) == 1
    assert "slurm-1-0.0" in seals[0]


def test_sbatch_without_srun_fails_at_once(processes):
    for name in ("slurmctld", "slurmd", "munged"):
        program(name)
    script = f"{sys.executable} -c 'import rdzv; rdzv.join(timeout=1)'; touch done"
    batch = f'{program("sbatch")} -n2 -o said --wrap "{script}"'
    batch += " && until [ -e done ]; do sleep 0.1; done"
    command = (*namespaces.isolated(), SCRIPTS / "in_slurm", "sh", "-c", batch)
    assert processes.run(*command, RDZV_ENDPOINT="127.0.0.1:29600", RDZV_JOB="job").wait() == 0
    assert "Put `srun` before the command" in (processes.folder / "said").read_text()


@pytest.mark.long
def test_mpirun(launch):
    flags = ("--allow-run-as-root", "--oversubscribe", "-n", 2, "-x", f"RDZV_URL={URL}")
    lines, seals = launch(program("mpirun"), *flags, *HELLO)
    assert lines == SUMS
    assert len(seals) == 1
    assert "pmix-" in seals[0]


@pytest.mark.long
def test_accelerate_launch_with_the_backend(launch):
    """--multi_gpu is what makes it use torchrun. The script itself stays on the CPU."""
    lines, seals = launch(
        *(program("accelerate"), "launch", "--multi_gpu", "--num_processes", 2),
        *("--rdzv_backend", "rdzv", SCRIPTS / "with_accelerate.py"),
        RDZV_ENDPOINT="127.0.0.1:29600",
        RDZV_JOB="job",
    )
    assert lines == ["0 of 2: 0.5", "1 of 2: 0.5"]
    assert [seal.partition(",")[0] for seal in seals] == ["job/nodes", "job"]


@pytest.mark.long
def test_lightning_starts_its_own_ranks(launch):
    lines, seals = launch(sys.executable, SCRIPTS / "with_lightning.py", RDZV_URL=URL)
    assert lines == ["4 steps on 2 ranks"]
    assert len(seals) == 1
