"""A victim's error may be all that the server knows yet. No message takes it for the cause."""

import re

import pytest

import rdzv
from tests.launch.nodes import torchrun

BROKEN = "[gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:3483"


@pytest.mark.parametrize(("text", "victim"), [(BROKEN, True), ("no data", False)])
def test_an_error_about_a_peer_is_marked_in_errors_and_at_the_exit(server, caplog, text, victim):
    zero, one, _ = server.world(3)
    with pytest.raises(RuntimeError), one:
        raise RuntimeError(text)
    with pytest.raises(rdzv.PeerFailedError) as failed:
        zero.get("never")
    with pytest.raises(RuntimeError), zero:
        raise RuntimeError(BROKEN)
    for said in (str(failed.value), caplog.text):
        assert text in said and "See `rdzv why job`." in said
        assert ("rank 1 may be a victim too" in said) == victim


_SLOW_TO_EXIT = """
import atexit, os, time
if os.environ["RANK"] == "1":
    atexit.register(time.sleep, {seconds})  # After it has reported its error.
import rdzv
group = rdzv.join()
if group.rank == 1:
    raise ValueError("no data")
group.get("data")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "named"), [(1, "1"), (600, "0")])
def test_torchrun_sees_the_cause_exit_first_unless_that_hangs(
    server, processes, tmp_path, seconds, named
):
    (script := tmp_path / "worker.py").write_text(_SLOW_TO_EXIT.format(seconds=seconds))
    node = torchrun(processes, server.endpoint, 1, "--nproc-per-node", 2, script=script)
    assert node.wait() == 1 and "PeerFailedError: rank 1" in node.err
    assert re.search(r"Root Cause.*?rank +: (\d)", node.err, re.DOTALL)[1] == named
