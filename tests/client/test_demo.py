"""`rdzv demo`, from start to end and cut short."""

import contextlib
import re
import signal

import psutil
import pytest

from tests.support import until

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(processes, tmp_path):
    """Gives a demo that has got as far as training, and checks that it leaves nothing behind."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    child = processes.start(
        "rdzv", "demo", TMPDIR=scratch, COLUMNS=120, RDZV_LEASE_TTL="the user's own setting"
    )
    until(lambda: len(child.family()) >= 8 or not child.running, "both stores and four ranks")
    family = child.family()
    yield child
    until(lambda: not any(map(alive, family)), "its processes to end")
    assert list(scratch.iterdir()) == []


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.long
def test_it_names_the_dead_rank_and_reruns(demo):
    assert (demo.wait(200), demo.err) == (0, "")
    rows = re.findall(r"^│(.*)│(.*)│$", demo.out, re.MULTILINE)
    ours, theirs = (" ".join(" ".join(column).split()) for column in zip(*rows, strict=True))
    killed = re.search(r"kill -9 (\d+)", ours)[1]
    assert re.search(rf"PeerFailedError: rank 1 .*pid {killed}\).*'eval-score'", ours)
    assert re.search(r"generation 2.*which is alive.*The rerun has trained\.", ours)
    assert re.search(r"rank 0 is a spare that takes over from step [89],.*No step was lost", ours)
    killed = re.search(r"kill -9 (\d+)", theirs)[1]
    assert f"pid {killed}, which is dead" in theirs


def test_ctrl_c_ends_it(demo):
    demo.signal(signal.SIGINT)
    assert (demo.wait(), demo.err.strip()) == (1, "Aborted!")
