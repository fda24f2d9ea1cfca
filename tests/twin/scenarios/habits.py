"""Nothing is disturbed. The script itself does something slow or unusual."""

import signal

from tests.twin.scenario import disturbs_job, plays
from tests.twin.scenarios.limits import LEASE, LONG

# On stock torch, a second group under torchrun reads the first one's keys.
OWN_STORE = ("store", "url", "relay", "sidecar")


def lasting(name, script, seconds, **options):
    def habit(stage, job):
        stage.wait(seconds)

    habit.__name__ = name
    disturbs_job(script, **options)(habit)


def brief(script, **options):
    def habit(stage):
        stage.job(script).start()

    habit.__name__ = script.split()[1]
    plays(**options)(habit)


lasting("long_checkpoint_in_a_barrier", "train.py checkpointing", LONG)
lasting("long_store_wait", "train.py waiting_in_the_store", LONG)
lasting("all_wait_in_the_store_for_a_thread", "train.py waiting_for_a_thread", LONG)
lasting("long_receive", "train.py receiving", LONG)
lasting("all_hold_the_gil", "train.py all_holding_the_gil", LONG)
lasting("data_loader_workers", "train.py loading", LEASE)
lasting("forked_children", "train.py forking", LEASE)

lasting("rank_finishes_early", "phases.py last_rank_finishes_early", LONG, nodes=3)
lasting("hard_exit", "phases.py hard_exit", LONG)
lasting("hard_exit_without_destroy", "phases.py hard_exit_without_destroy", LONG)
lasting(
    "crash_at_exit", "phases.py crash_at_exit", LONG, ways=OWN_STORE, statuses=(0, -signal.SIGKILL)
)
lasting("rank_0_goes_on_alone", "phases.py rank_0_goes_on_alone", 0)
lasting("second_init", "phases.py second_init", LONG, ways=OWN_STORE)
brief("phases.py cell_is_run_again")
brief("phases.py cell_is_run_again_on_one_rank")

# A script that passes a store of its own has none on MASTER_PORT, on stock torch either.
brief("libraries.py dials_master_port", ways=("url", "torchrun", "sidecar"))
brief("libraries.py serves_on_master_port")
brief("libraries.py matches_the_timeout")
brief("libraries.py shares_large_values")
brief("libraries.py uses_monitored_barriers")
brief("libraries.py makes_many_groups")


@plays()
def polls_while_the_interpreter_exits(stage):
    stage.job("libraries.py polls_on_a_daemon_thread", env={"TWIN_WHOLE_EXIT": 1}).start()


@plays(ways=("torchrun",))
def worker_fails_and_is_restarted(stage):
    stage.job("phases.py first_attempt_fails", nodes=1, flags=("--max-restarts", 1)).start()


@plays(ways=("torchrun",))
def node_finishes_and_gives_up_its_exit_barrier(stage):
    stage.shorten_exit_barrier()
    with stage.job("phases.py last_rank_finishes_early", nodes=3).start().window() as job:
        stage.until(lambda: not job.node(2).main.running, "its torchrun to exit")
        stage.wait(LONG)
