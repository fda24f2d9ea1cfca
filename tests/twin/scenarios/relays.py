"""What happens to a node's relay, which a job on stock torch does not have."""

import os
import signal

from tests.twin.scenario import Limit, disturbs_job, disturbs_rdzv
from tests.twin.scenarios.limits import LONG, PAST_THE_LEASE


def to_the_relay(script, **options):
    return disturbs_rdzv(script, ways=("relay",), **options)


def with_a_grace_to_raise(stage):
    if stage.raised:
        stage.start_server(lease=2 * LONG, grace=2 * LONG)


@to_the_relay("train.py counting")
def relay_is_killed(stage, job):
    job.node(1).relay.child.kill()
    stage.wait(PAST_THE_LEASE)


@to_the_relay("train.py counting")
def relay_is_frozen_and_thawed(stage, job):
    job.node(1).relay.child.freeze()
    stage.wait(PAST_THE_LEASE)
    job.node(1).relay.child.thaw()
    stage.wait(1)


@to_the_relay("train.py waiting_in_the_store")
def relays_are_killed_during_a_restart(stage, job):
    stage.server.kill()
    for node in job.nodes:
        node.relay.child.kill()
    stage.server.start()
    stage.wait(PAST_THE_LEASE)


@to_the_relay("train.py holding_the_gil")
def relay_is_killed_during_gil_hold(stage, job):
    job.node(1).relay.child.signal(signal.SIGKILL)
    stage.wait(LONG)


@to_the_relay("train.py all_holding_the_gil")
def relay_is_stopped_during_gil_hold(stage, job):
    job.node(1).relay.child.signal(signal.SIGSTOP)
    stage.wait(LONG)


@disturbs_job("train.py holding_the_gil", ways=("torchrun",))
def launcher_is_stopped_during_gil_hold(stage, job):
    """As by Ctrl-Z, which does not reach the workers."""
    os.killpg(job.node(1).main.pid, signal.SIGSTOP)
    stage.wait(LONG)
    os.killpg(job.node(1).main.pid, signal.SIGCONT)


@to_the_relay(
    "train.py holding_the_gil",
    before=with_a_grace_to_raise,
    limit=Limit("--reconnect-grace", "docs/guarantees.md"),
)
def relay_and_watchdog_are_killed_during_gil_hold(stage, job):
    job.node(1).relay.child.kill()
    stage.wait(LONG)
