"""What a real torchrun sees of its workers."""

import pytest

from tests.cli.conftest import Cli
from tests.launch.nodes import torchrun, training
from tests.support import until

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_each_restart_has_its_signal_or_status(processes, start_server, script):
    server = start_server(lease=60, grace=30)  # No death here may wait for either.
    path = script(
        """
        dist.init_process_group("gloo"); total()
        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        if attempt < 2 and rank == 1:
            os.kill(os.getpid(), [signal.SIGKILL, signal.SIGSEGV][attempt])
        total()
        dist.destroy_process_group()
        sys.exit(attempt == 2)
        """
    )
    flags = ("--nproc-per-node", 2, "--max-restarts", 3)
    node = torchrun(processes, server.endpoint, 1, *flags, script=path, SLURMD_NODENAME="n07")
    assert node.wait() == 0
    cli = Cli(server)
    status = until(lambda: (status := server.status()).generation.succeeded and status)
    all_exited, crashed, killed = (one.cause for one in status.history)
    assert (killed.rank, killed.exit_status, crashed.rank, crashed.exit_status) == (1, -9, 1, -11)
    assert "out-of-memory" in killed.summary and "exited with status 1" in all_exited.summary
    assert server.status("job/nodes").generation.succeeded
    text = cli("status", "job")
    assert "generation 4: finished" in text and "In 4 generations, of which 3 failed" in text
    assert "\nnodes" not in text and status.spent.startup > status.spent.training
    (host,) = cli.json("hosts")["hosts"]
    assert (host["faults"], host["others"]) == (1, 2)
    assert cli("hosts", "--exclude", "--at-least", 1) == "n07\n"


def test_workers_that_fail_before_they_join_are_in_the_timeline(processes, server, cli, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module")
    node = torchrun(
        processes, server.endpoint, 1, "--max-restarts", 1, script=tmp_path / "broken.py"
    )
    assert node.wait() == 1
    assert cli("status", "job").count("its worker of rank 0 exited with status 1") == 2


@pytest.mark.long
def test_a_scale_up_is_no_failure(processes, server, cli, tmp_path):
    def node():
        return torchrun(processes, server.endpoint, "1:2", "--rdzv-conf", "last_call=0.1")

    nodes = [node()]
    training(nodes[0], 1)
    nodes.append(node())
    assert training(nodes[0], 2)["world"] == 2
    (tmp_path / "stop").touch()
    assert [each.wait() for each in nodes] == [0, 0]
    status = cli.json("status", "job")
    assert status["history"][0]["state"] == "reformed" and status["history"][0]["cause"]["planned"]
    assert status["spent"]["failures"] == status["launchers"]["spent"]["failures"] == 0
    assert not cli.json("hosts")["hosts"]
