"""Real gloo ranks that go wrong in the usual ways."""

import textwrap

import pytest

from tests.support import until

pytestmark = pytest.mark.slow

WAYS = {
    "finally": (
        "ValueError: NaN loss",
        """
        try:
            if rank == 1:
                raise ValueError("NaN loss")
            total()
        finally:
            dist.destroy_process_group()
            time.sleep(0.3 * rank)
        """,
    ),
    "exit": ("left while others still needed it", "sys.exit(1) if rank == 1 else total()"),
    "wrapped": (
        "left while others still needed it",
        """
        try:
            sys.exit(1) if rank == 1 else total()
        except RuntimeError as error:
            raise OSError("the step failed") from error
        """,
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.long
def test_the_rank_that_went_wrong_is_blamed(way, launch, cli):
    words, source = WAYS[way]
    ranks = launch('dist.init_process_group("gloo"); total()\n' + textwrap.dedent(source), 2)
    assert [rank.wait() for rank in ranks] == [1, 1]
    why = until(lambda: words in (why := cli.json("why", "job"))["verdict"] and why, words)
    assert why["suspects"] == [1] and "Rank 0 then stopped as a consequence." in why["details"]
    assert [host["host"] for host in cli.json("hosts")["hosts"]] == ["gpu-1"]


@pytest.mark.long
def test_a_rank_that_times_out_is_not_blamed_and_the_hang_is_told_after_a_rerun_and_a_restart(
    launch, server, cli
):
    source = """
        def reading_a_bad_shard():
            time.sleep(999)

        dist.init_process_group("gloo")
        total(impatient := dist.new_group(timeout=timedelta(seconds=12)))
        reading_a_bad_shard() if rank == 1 else total(impatient)
        """
    zero, one = launch(source, 2)
    assert zero.wait() == 1
    one.kill()
    server.world(1)
    server.restart()
    why = cli.json("why", "job", "--generation", 1)
    assert (why["kind"], why["suspects"]) == ("failed", [1])
    assert not any(" ago" in saved["verdict"] + "".join(saved["details"]) for saved in why["saved"])
    text = cli("why", "job", "--generation", 1)
    assert "Rank 0 is not to blame" in text and "has not entered all_reduce 2" in text
    assert "in reading_a_bad_shard: time.sleep(999)" in text
    assert not cli.json("hosts")["hosts"]
    assert "It hung: rank 1 (gpu-1) has not entered" in cli("status", "job")
    unknown = cli.run("why", "job", "--generation", 9)
    assert unknown.code == 3 and "remembers 1 to 2" in unknown.err
