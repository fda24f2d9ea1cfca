"""What happens on a node's way to the rdzv server. The ranks still reach each other."""

from tests.twin.scenario import disturbs_rdzv
from tests.twin.scenarios.limits import (
    LONG,
    LONGER_GRACE,
    LONGER_LEASE,
    NEARLY,
    NOBODY_VOUCHES,
    PAST_THE_LEASE,
)


def linked(stage):
    stage.linked = True


def linked_with_a_grace_to_raise(stage):
    stage.linked = True
    if stage.raised:
        stage.start_server(lease=2 * LONG, grace=2 * LONG)


def linked_by_name(stage):
    stage.linked, stage.host = True, "localhost"
    stage.node_env.update(stage.quirky("nodes"))


def linked_and_impatient(stage):
    stage.linked = True
    stage.shorten_exit_barrier()


def linked_with(lease):
    """With the default grace, for what depends on pings: gRPC sends at most one a second."""

    def before(stage):
        stage.linked = True
        stage.start_server(lease=lease, grace=3)

    return before


def on_the_way(script, before=linked, **options):
    return disturbs_rdzv(script, before=before, **options)


def cut(stage, job, seconds, rank=1):
    with job.node(rank).link.silent():
        stage.wait(seconds)


@on_the_way("train.py training_and_writing")
def cut_off(stage, job):
    cut(stage, job, LONG)
    stage.wait(2)


@on_the_way("train.py training", launcher="static", ways=("url",))
def cut_off_under_static_torchrun(stage, job):
    cut(stage, job, LONG)


@on_the_way("train.py training", limit=LONGER_LEASE._replace(ways=NOBODY_VOUCHES))
def cut_off_until_the_store_is_needed(stage, job):
    """Rank 0's node, which is still away when the others begin `new_group`."""
    with job.node(0).link.silent():
        stage.wait(LONG)
        job.close_window()
        stage.wait(1)


@on_the_way("train.py training")
def cut_off_twice(stage, job):
    for rank in (1, 0):
        cut(stage, job, PAST_THE_LEASE, rank)


@on_the_way("train.py training")
def cut_off_across_a_restart(stage, job):
    with job.node(1).link.silent():
        stage.wait(PAST_THE_LEASE)
        stage.server.restart()
        stage.wait(PAST_THE_LEASE)


@on_the_way("phases.py no_more_store", before=linked_and_impatient)
def cut_off_to_the_end(stage, job):
    with job.node(1).link.silent():
        stage.wait(LONG)
        stage.await_end()


@on_the_way("train.py checkpointing", limit=LONGER_LEASE)
def cut_off_during_a_checkpoint(stage, job):
    cut(stage, job, LONG)


@on_the_way("train.py waiting_in_the_store", limit=LONGER_LEASE)
def cut_off_during_a_store_wait(stage, job):
    cut(stage, job, PAST_THE_LEASE)


@on_the_way("train.py training")
def all_are_cut_off(stage, job):
    with job.node(0).link.silent():
        cut(stage, job, LONG)


@on_the_way(
    "train.py training_and_writing", before=linked_with_a_grace_to_raise, limit=LONGER_GRACE
)
def refused(stage, job):
    with job.node(1).link.refusing():
        stage.wait(LONG)


@on_the_way("train.py waiting_in_the_store", before=linked_with(lease=15))
def silent_for_nearly_a_lease(stage, job):
    for _ in range(2):
        cut(stage, job, NEARLY * stage.server.lease)
        stage.wait(1.5 * stage.server.grace)


@on_the_way("train.py checkpointing")
def refused_for_nearly_a_lease(stage, job):
    with job.node(1).link.refusing():
        stage.wait(NEARLY * stage.server.lease)
    stage.wait(PAST_THE_LEASE)


@on_the_way("train.py counting")
def resets_during_store_calls(stage, job):
    for turn in range(12):
        job.node(turn % 2).link.reset()
        stage.wait(0.33)


@on_the_way("train.py holding_the_gil")
def reset_during_gil_hold(stage, job):
    job.node(1).link.reset()
    stage.wait(LONG)


@on_the_way("train.py waiting_in_the_store", before=linked_with(lease=30))
def reset_on_the_servers_side_only(stage, job):
    for _ in range(3):
        job.node(1).link.reset_server_side()
        stage.wait(2.3 * stage.server.grace)


@on_the_way("train.py waiting_in_the_store")
def firewall_forgets_the_connection(stage, job):
    job.node(1).link.forget()
    stage.wait(LONG)


@on_the_way("train.py waiting_in_the_store", before=linked_by_name)
def reset_with_slow_dns(stage, job):
    stage.set_quirk("nodes", "look-up", 5)
    job.node(1).link.reset()
    stage.wait(PAST_THE_LEASE)


@on_the_way("train.py counting")
def slow_link(stage, job):
    job.node(1).link.delay = 0.3
    stage.wait(PAST_THE_LEASE)
    job.node(1).link.delay = 0
