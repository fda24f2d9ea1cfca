"""Several launches under one setting, and launches from unusual places."""

import importlib.util

from tests.support.processes import missing
from tests.twin.scenario import Limit, plays

SCRIPT = "train.py sleeping"
BY_NAME = ("store", "url")
# Two launches that are given one name may be refused. They may never mix.
ONE_NAME = Limit("{launch}", "docs/launchers.md")


def name(stage):
    return "job-{launch}" if stage.raised else "job"


def interleave(stage, script=SCRIPT, **options):
    """Rank 0 of one launch and rank 1 of the other come first, and would make a world."""
    first, second = (stage.job(script, **options).hold_back(0, 1).start() for _ in range(2))
    for job, rank in ((first, 0), (second, 1), (second, 0), (first, 1)):
        job.let_join(rank)
    first.await_window()
    second.await_window()


def beside_a_live_job(stage, first_env=None, second_env=None, **options):
    with stage.job("train.py counting", name="", env=first_env).start().window():
        stage.await_end(stage.job(SCRIPT, name="", env=second_env, **options).start())


@plays(ways=BY_NAME, limit=ONE_NAME)
def two_trials_by_master_port(stage):
    interleave(stage, name=name(stage))


@plays(ways=("url",), limit=ONE_NAME)
def two_trials_by_standalone(stage):
    interleave(stage, name=name(stage), launcher="standalone")


@plays(ways=("url",), limit=ONE_NAME)
def two_trials_by_spawn(stage):
    interleave(stage, "spawn.py", name=name(stage), launcher="spawn")


@plays(ways=("url",))
def sweep_by_master_port(stage):
    interleave(stage, name="")


@plays(ways=("url",))
def sweep_by_standalone(stage):
    interleave(stage, name="", launcher="standalone")


@plays(ways=("url",))
def sweep_by_static_torchrun(stage):
    interleave(stage, name="", launcher="static")


@plays(ways=("url",))
def sweep_by_spawn(stage):
    interleave(stage, "spawn.py", name="", launcher="spawn")


@plays(ways=("url",))
def debug_run_beside_a_live_job(stage):
    beside_a_live_job(stage, nodes=1)


def batch_script(job_id, **more):
    """What sbatch gives a script. Without srun there is no step."""
    sizes = {"SLURM_NTASKS": 2, "SLURM_NNODES": 1, "SLURM_NODEID": 0, "SLURM_LOCALID": 0}
    return {"SLURM_JOB_ID": job_id, "SLURM_PROCID": 0, **sizes, **more}


@plays(ways=("url",))
def job_array(stage):
    tasks = (batch_script(70 + n, SLURM_ARRAY_JOB_ID=70, SLURM_ARRAY_TASK_ID=n) for n in range(2))
    beside_a_live_job(stage, *tasks)


@plays(ways=("url",))
def two_launches_in_one_allocation(stage):
    interleave(stage, name="", env=batch_script(70))


@plays()
def sbatch_without_srun(stage):
    stage.job(SCRIPT, env=batch_script(70)).start()


@plays(ways=BY_NAME)
def master_addr_is_spelt_in_two_ways(stage):
    job = stage.job(SCRIPT, name="" if stage.way == "url" else "job")
    job.start(0, MASTER_ADDR="localhost").start(1)


@plays()
def run_twice_in_a_row(stage):
    stage.await_end(stage.job(SCRIPT).start())
    stage.job(SCRIPT).start()


@plays(statuses=(0, -9))
def run_again_after_a_kill(stage):
    for node in stage.job(SCRIPT).start().await_window().nodes:
        node.main.kill()
    stage.job(SCRIPT).start()


@plays(limit=Limit("init_gevent", "docs/troubleshooting.md", (("TWIN_INIT_GEVENT", "1"),)))
def under_gevent(stage):
    if importlib.util.find_spec("gevent") is None:
        missing("gevent is not installed")
    stage.job("with_gevent.py").start()
