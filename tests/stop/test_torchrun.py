"""Real launchers, whose workers save before each planned restart."""

import signal
from pathlib import Path

import pytest

from tests.cli.conftest import Cli
from tests.launch.nodes import torchrun, training

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_a_scale_up_a_drain_and_a_sigterm_cost_no_step_and_no_restart(processes, server, tmp_path):
    def node(host):
        script, flags = Path(__file__).with_name("saving.py"), ("--rdzv-conf", "last_call=0.1")
        return torchrun(
            processes, server.endpoint, "1:2", *flags, script=script, RDZV_HOST_NAME=host
        )

    cli, a = Cli(server), node("a")
    training(a, 1)
    b = node("b")
    assert (training(a, 2)["rank"], training(b, 1)["world"]) == (0, 2)
    assert "Going on without it: job." in cli("drain", "a")
    assert (training(b, 2)["rank"], training(b, 2)["world"]) == (0, 1)
    cli("resume", "a")
    assert (training(b, 3)["rank"], training(a, 3)["rank"]) == (0, 1)
    b.signal(signal.SIGTERM)
    assert (training(a, 4)["world"], b.wait()) == (1, 1)
    cli("stop", "job")
    assert a.wait() == 0
    steps = list(map(int, (tmp_path / "steps").read_text().split()))
    assert steps == list(range(1, int((tmp_path / "checkpoint").read_text()) + 1))
    status = cli.json("status", "job")
    assert status["spent"]["failures"] == status["launchers"]["spent"]["failures"] == 0
    causes = " ".join(one["cause"]["summary"] for one in status["history"])
    assert "got SIGTERM" in causes and "a is drained" in causes and "new nodes" in causes
