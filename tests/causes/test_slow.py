"""A slow rank among real gloo ranks, and jobs that only look uneven."""

import pytest

from tests.support import until

pytestmark = pytest.mark.slow

# One set of processes plays each of these in turn, until a file of that name appears.
TRAIN = """
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))

    def even(step):
        time.sleep(0.1)
        model(torch.ones(2, 64)).sum().backward()

    def logging(step):
        time.sleep(1.0 * (rank == 0 and step % 10 == 0))
        even(step)

    def slow(step):
        time.sleep(0.5 * (rank == 2))
        even(step)

    def pipeline(step):
        if rank:
            dist.recv(torch.ones(1), rank - 1)
        time.sleep([0.02, 0.05, 0.4][rank])
        if rank < 2:
            dist.send(torch.ones(1), rank + 1)

    for phase in os.environ["PHASES"].split():
        for step in range(10**6):
            globals()[phase](step)
            dist.all_reduce(over := torch.tensor([float(os.path.exists(phase))]))
            print(phase, step)
            if over:
                break
    """


def steps_of(rank, phase):
    return rank.out.count(f"{phase} ")


@pytest.mark.parametrize(("phase", "steps"), [("even", 70), ("logging", 50), ("pipeline", 20)])
@pytest.mark.long
def test_no_false_alarm(phase, steps, launch, cli):
    zero, *_ = launch(TRAIN, 3, PHASES=phase)
    zero.expect(f"{phase} 0")
    while steps_of(zero, phase) < steps:
        seen = steps_of(zero, phase)
        why = cli.json("why", "job")
        assert not why["slow"] and (phase == "logging" or not why["suspects"]), why["verdict"]
        until(lambda seen=seen: steps_of(zero, phase) > seen + 2)
    assert not cli.json("hosts")["hosts"]


@pytest.mark.long
def test_a_slow_rank_is_found_with_nobody_asking(launch, server, cli, tmp_path):
    zero, *_ = launch(TRAIN, 3, PHASES="even slow even")
    zero.expect("even 10")
    (tmp_path / "even").touch()
    zero.expect("slow 0")
    (slow,) = until(lambda: server.status().generation.slow, "the server to notice")
    assert (slow.host, list(slow.ranks)) == ("gpu-2", [2])
    why = until(lambda: (why := cli.json("why", "job"))["slow"] and why)
    assert (why["kind"], why["suspects"]) == ("moving", [2])
    assert why["slow"][0]["delay"] == pytest.approx(0.5, abs=0.2)
    assert "rank 2 (gpu-2) is slow: the others wait" in why["verdict"]
    until(lambda: "running, slow" in cli("jobs"))
    assert cli("hosts", "--exclude", "--at-least", 1) == "gpu-2\n"
