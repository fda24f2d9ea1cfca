"""Real gloo ranks that stop at one step."""

import signal

import pytest

import rdzv
from tests.cli.conftest import Cli
from tests.support import until
from tests.support.nursery import Nursery

pytestmark = pytest.mark.slow

# Every third step has a collective, so the quick ranks get ahead and then sit in it.
TRAIN = """
def main(every=1):
    assert rdzv_torch.should_stop(0) is False
    dist.init_process_group("gloo")
    for step in range(10**6):
        time.sleep(0.01 * (1 + 2 * dist.get_rank()))
        if step % 3 == 0:
            dist.all_reduce(torch.ones(1))
        cue("step")
        say(step=step)
        if every and step % every == 0 and rdzv_torch.should_stop(step):
            dist.barrier()
            return step
"""
NAMES = ["a", "b", "c"]


@pytest.fixture
def train(processes, server):
    nursery = Nursery(processes, TRAIN, RDZV_URL=f"rdzv://{server.endpoint}/job", WORLD_SIZE=3)

    def start(strides, **env):
        for rank, (name, every) in enumerate(zip(NAMES, strides, strict=True)):
            nursery.start(name, env={"RANK": str(rank), **env}, every=every)
        nursery.first("c", "step", lambda event: event["step"] > 16)
        return nursery

    return start


@pytest.mark.parametrize(
    ("how", "strides", "reason"),
    [
        ("signal", [1, 1, 1], "rank 0 (a, pid"),
        ("command", [4, 4, 4], "`rdzv stop` (maintenance)"),
        ("call", [1, 2, 5], "asked for it: the budget is spent"),
        ("drain", [1, 1, 1], "b is drained"),
    ],
)
@pytest.mark.long
def test_all_stop_at_the_same_step(how, strides, reason, train, server):
    ranks, cli = train(strides, RDZV_STOP_ON=" term, SIGUSR1"), Cli(server)
    if how == "signal":
        ranks.signal("a", signal.SIGTERM)
    elif how == "command":
        assert "All ranks have stopped at step" in cli(
            "stop", "job", "--reason", "maintenance", "--wait"
        )
    elif how == "drain":
        assert "Asked to stop: job." in cli("drain", "b", "--for", "6h")
        assert "6.0 h more" in cli("hosts") and cli("hosts", "--exclude") == "b\n"
    else:
        store = "rdzv_torch._default._store()"
        ranks.cue("b", "step", f"{store}.request_stop('the budget is spent')")
    (step,) = {ranks.result(name) for name in NAMES}
    assert step % max(strides) == 0
    text = until(lambda: "All ranks stopped" in (text := cli("why", "job")) and text)
    assert reason in text


@pytest.mark.long
def test_with_a_rank_that_never_polls_it_trains_on_and_a_signal_takes_its_course(train, server):
    ranks, cli = train([1, 0, 1], RDZV_STOP_ON="TERM", RDZV_STOP_TIMEOUT="1"), Cli(server)
    outcome = cli.run("stop", "job", "--timeout", "1s", "--wait")
    assert outcome.code == 1 and "1 rank of it never called should_stop" in outcome.out
    assert "rank 1 (b, pid" in outcome.err and outcome.err[7:40] in cli("why", "job")
    latest = ranks.events("a", "step")[-1]["step"]
    ranks.first("a", "step", lambda event: event["step"] > latest + 3)
    ranks.signal("c", signal.SIGTERM)
    assert "RuntimeError" in ranks.result("a") and "SIGTERM takes its course" in ranks.child.err
    assert "rank 2 (c, pid" in (cause := server.status().generation.cause.summary)
    assert "SIGTERM: the ranks could not stop together" in cause


@pytest.mark.parametrize("given", ["KILL", "TREM", 0])
def test_a_signal_that_cannot_be_used_is_refused(given, server):
    with pytest.raises(rdzv.JoinError, match="is no signal that can be caught"):
        server.join(0, 1, stop_on=given)


def test_a_token_drains_only_the_jobs_that_it_may_write_to(start_server, tmp_path):
    admin, team, reader = "a" * 32, "t" * 32, "r" * 32
    (tmp_path / "tokens").write_text(f"{admin}\n{team} jobs=nlp-\n{reader} jobs=cv- read-only\n")
    cli = Cli(server := start_server("--token-file", tmp_path / "tokens"))
    host = server.join(0, 1, "nlp-bert", token=admin)._member.request.process.host
    server.join(0, 1, "cv-resnet", token=admin)
    assert cli.run("drain", host, RDZV_TOKEN=reader).code == 5
    assert cli.run("stop", "cv-resnet", RDZV_TOKEN=team).code == 5
    assert cli.json("drain", host, RDZV_TOKEN=team)["stopping"] == ["nlp-bert"]
    assert not cli.json("hosts", RDZV_TOKEN=reader)["hosts"]
    cli("drain", host, RDZV_TOKEN=admin)
    server.restart()
    assert [one["prefixes"] for one in cli.json("resume", host, RDZV_TOKEN=team)["drains"]] == [
        ["nlp-"]
    ]
    assert "has no drain that this token may lift" in cli("resume", host, RDZV_TOKEN=team)
    assert len(cli.json("hosts", RDZV_TOKEN=reader)["hosts"][0]["drains"]) == 1
