"""What a real server's /metrics says as jobs come and go."""

import subprocess

import pytest

import rdzv
from rdzv_proto.v1.types_pb2 import Elastic
from tests.monitoring.fetching import fetch, scrape
from tests.support import program, until
from tests.support.etcd import Etcd


def once(server, condition):
    """The first scrape of which the condition is true."""
    return until(lambda: condition(now := scrape(server)) and now, "the metrics to change")


def test_members_are_counted_by_state(start_server, swarm):
    server = start_server(grace=600)
    job = swarm(server, "job", 6)
    job.leave([0])
    job.stall([1])
    job.drop([2])
    expected = {"alive": 3, "stalled": 1, "away": 1, "left": 1, "dead": 0}
    now = once(server, lambda s: all(s.job("members", state=k) == n for k, n in expected.items()))
    assert {state: now("rdzv_members", state=state) for state in expected} == expected
    assert now.job("heartbeat_age_seconds") >= 2 * server.lease / 3
    assert now.job("state", state="running") == now("rdzv_jobs", state="running") == 1
    job.fail(3, "ValueError: bad batch")
    now = once(server, lambda s: s.job("members", state="dead") == 1)
    assert now.job("state", state="failed") == now.job("recent_failures") == 1
    assert now.job("state", state="running") is None


def test_a_gathering_has_an_age_and_a_seal_a_duration(server, background):
    first = background(server.join, 0, 2)
    waiting = once(server, lambda s: (s.job("gathering_seconds") or 0) > 0.3)
    assert waiting.job("joiners") == waiting("rdzv_joiners") == 1
    assert waiting("rdzv_seal_seconds_count") == 0
    server.join(1, 2), first.result()
    sealed = once(server, lambda s: s.job("generation") == 1)
    assert sealed.job("gathering_seconds") == sealed.job("joiners") == 0
    assert sealed("rdzv_seal_seconds_count") == 1
    assert sealed("rdzv_seal_seconds_sum") >= waiting.job("gathering_seconds")
    assert sealed("rdzv_seal_seconds_bucket", le="0.25") == 0


def test_a_spare_node_is_no_stuck_gathering(server, swarm):
    terms = {"elastic": Elastic(min_size=2, max_size=2)}
    swarm(server, "job", 2, **terms)
    swarm(server, "job", 2, ranks=[0], host="spare", **terms)
    swarm(server, "other", 2, ranks=[0], **terms)
    now = once(
        server, lambda s: s.job("joiners") and (s.job("gathering_seconds", "other") or 0) > 0.3
    )
    assert now.job("gathering_seconds") == 0


def test_the_oldest_wait_grows_until_it_is_satisfied(server, background):
    reader, writer = server.world(2)
    value = background(reader.get, "seed")
    blocked = once(server, lambda s: (s.job("oldest_wait_seconds") or 0) > 0.3)
    assert blocked.job("blocked_members") == 1
    writer.set("seed", "7")
    assert value.result() == b"7"
    after = once(server, lambda s: s.job("oldest_wait_seconds") == 0)
    assert after("rdzv_requests_total", call="set") == after("rdzv_requests_total", call="get") == 1
    assert after("rdzv_message_seconds_count") > blocked("rdzv_message_seconds_count")
    for name in ("journal_commit_seconds_sum", "journal_commit_bytes_sum", "journal_bytes"):
        assert after(f"rdzv_{name}") > blocked(f"rdzv_{name}")


def test_progress_has_series_only_for_a_job_that_reports_it(server, swarm):
    job = swarm(server, "job", 3)
    assert once(server, lambda s: s.job("generation")).job("progress_age_seconds") is None
    job.progress([0, 1], 120)
    job.progress([2], 117)
    still = once(server, lambda s: s.job("step_lag") == 3 and s.job("progress_age_seconds") > 1)
    assert still.job("step") == 117
    job.progress([2], 120)
    assert once(server, lambda s: s.job("step") == 120).job("step_lag") == 0


def test_endings_are_counted_by_outcome_and_cause(server, swarm):
    assert scrape(server)("rdzv_generations_ended_total", outcome="failed", cause="closed") == 0
    swarm(server, "job", 2).fail(1, "ValueError: bad batch")
    swarm(server, "job", 2).drop([1])
    once(server, lambda s: s.job("recent_failures") == 2)
    fenced = server.join(0, 1)
    rerun = swarm(server, "job", 1, takeover=True)
    with pytest.raises(rdzv.FencedError):
        fenced.get("never")
    rerun.leave([0])
    now = once(server, lambda s: s.job("state", state="finished"))
    ended = [s for s in now.samples if s.name == "rdzv_generations_ended_total" and s.value]
    assert {(s.labels["outcome"], s.labels["cause"], s.value) for s in ended} == {
        ("failed", "reported", 1),
        ("failed", "closed", 1),
        ("fenced", "superseded", 1),
        ("finished", "none", 1),
    }
    # The survivors of the two failed generations were fenced too.
    assert now("rdzv_errors_total", code="fenced") == 3
    server.restart()
    assert scrape(server).job("recent_failures") == 2


def test_a_paused_server_shows_as_event_loop_lag(server):
    before = scrape(server)("rdzv_event_loop_lag_seconds_sum")
    server.child.freeze()
    with pytest.raises(subprocess.TimeoutExpired):
        server.child.wait(0.7)
    server.child.thaw()
    assert once(server, lambda s: s("rdzv_event_loop_lag_seconds_sum") > before + 0.5)


def test_a_collected_job_leaves_no_series(start_server):
    server = start_server("--retention", "200ms")
    group = server.join(0, 1)
    once(server, lambda s: s.labelled == {"job"})
    group.close()
    assert once(server, lambda s: not s.labelled)("rdzv_jobs", state="finished") == 0


@pytest.mark.slow
def test_promtool_accepts_a_scrape_with_hostile_job_names(server, swarm):
    names = ['a"} 1\nrdzv_active 7\n#', "a\n", "a\\n", "\x1b[2J", "模型"]
    for name in names:
        swarm(server, name, 1).progress([0], 1)
    now = once(server, lambda s: sum(one.name == "rdzv_job_step" for one in s.samples) == 5)
    assert len(now.labelled) == 5 and all(label.isprintable() for label in now.labelled)
    assert now("rdzv_active") == 1
    assert not any({"job", "instance"} & set(sample.labels) for sample in now.samples)
    lint = subprocess.run(
        [program("promtool"), "check", "metrics"], input=now.text, capture_output=True, text=True
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")


@pytest.mark.slow
def test_a_standby_reports_no_jobs_and_is_not_ready_until_it_takes_over(processes, start_server):
    state = Etcd(processes).url()
    active = start_server(state=state)
    until(lambda: fetch(active.http, "/readyz").status == 200, "the first server to be active")
    standby = start_server(state=state)
    active.join(0, 1)
    assert once(active, lambda s: s.labelled == {"job"})("rdzv_active") == 1
    idle = once(standby, lambda s: s("rdzv_journal_bytes") > 0)
    assert idle("rdzv_active") == 0
    assert not [s for s in idle.samples if s.name.startswith(("rdzv_job", "rdzv_members"))]
    assert fetch(standby.http, "/healthz").status == 200
    assert fetch(standby.http, "/readyz").status == 503
    refusal = fetch(standby.http, "/api/jobs")
    assert refusal.status == 503 and "standing by" in refusal.text
    active.kill()
    until(lambda: fetch(standby.http, "/readyz").status == 200, "the standby to take over")
    assert once(standby, lambda s: s("rdzv_active")).job("generation") == 1
