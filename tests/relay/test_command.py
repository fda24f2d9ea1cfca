"""`rdzv relay COMMAND`, as a launcher runs it for each task."""

import secrets
import subprocess
import sys

import psutil
import pytest

from rdzv._relay import connect
from tests.support import until
from tests.support.processes import PATIENCE, environment, program
from tests.support.puppet import Puppet
from tests.support.relay import ended, watchdog_of
from tests.support.stalls import connections

RELAY = (sys.executable, "-m", "rdzv_cli", "relay")
_RANK = """
import os, rdzv, sys
group = rdzv.join(sys.argv[1], "job", int(sys.argv[2]), 2)
print("joined")
input()
group.close()
try:
    os.wait()
except ChildProcessError:
    sys.exit(int(sys.argv[2]) + 40)
"""


def relay_to(server):
    port = int(server.endpoint.rpartition(":")[2])
    holders = [c.pid for c in psutil.net_connections("tcp") if c.raddr and c.raddr.port == port]
    (relay,) = (psutil.Process(pid) for pid in holders if pid)
    return relay


def test_tasks_share_a_relay_that_ends_with_the_last_of_them(server, processes):
    marks = {"SLURM_JOB_ID": secrets.token_hex(4), "SLURM_STEP_ID": 0, "RDZV_RUN_ID": ""}
    command = [*RELAY, sys.executable, "-c", _RANK, server.endpoint]
    tasks = [processes.start(*command, rank, **marks) for rank in range(2)]
    for task in tasks:
        task.expect("joined")
        assert not connections(task.pid, server.endpoint)
    assert [member.process.pid for member in server.status().members] == [t.pid for t in tasks]
    status = processes.run(*RELAY[:3], "status", "job", "-e", server.endpoint)
    assert "2 ranks, 2 through a relay" in status.out
    relay = relay_to(server)
    watchdog = watchdog_of(relay.pid)
    for process in (relay, watchdog):
        process.terminate()  # As a scheduler does to all the processes of a job.
    watchdog.suspend()
    for rank, task in enumerate(tasks):
        assert connections(relay.pid, server.endpoint)
        task.tell()
        assert (task.wait(), task.err) == (40 + rank, "")
    until(lambda: ended(relay) and ended(watchdog), "the relay and its watchdog to end")


def test_the_output_of_the_first_task_ends_with_it(processes):
    name, pipe = secrets.token_hex(8), subprocess.PIPE
    command = [*RELAY, "--name", name, "sh", "-c", "echo started; read line"]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment()
    ) as first:
        assert first.stdout.readline() == b"started\n"
        processes.start(*command).expect("started")
        assert first.communicate(b"\n", PATIENCE) == (b"", b"")
    connect(name).close()  # The relay is still there.


def test_ranks_watch_the_relay_and_not_the_task_that_started_it(start_server, processes):
    server = start_server(lease=6000)  # Its heartbeats are then too rare to tell.
    command = [*RELAY, "--name", name := secrets.token_hex(8), "sh", "-c", "echo up; read line"]
    first = processes.start(*command)
    first.expect("up")
    rank = Puppet(processes, RDZV_RELAY=name).join(server.endpoint, 0, 1)
    assert rank.result() == 1
    first.tell()
    first.wait()
    assert rank.ask("group.get('never', timeout=2)").startswith("WaitTimeoutError")
    assert not connections(rank.pid, server.endpoint)
    relay = relay_to(server)
    try:
        relay.suspend()
        until(lambda: connections(rank.pid, server.endpoint), "the rank to connect by itself")
    finally:
        relay.resume()


def test_it_imports_nothing_from_the_tasks_folder(server, processes, tmp_path):
    (tmp_path / "grpc.py").write_text("raise ImportError")
    (script := tmp_path / "src" / "rank.py").parent.mkdir()
    script.write_text(_RANK)
    command = [program("rdzv"), "relay", sys.executable, script, server.endpoint]
    marks = {"SLURM_JOB_ID": secrets.token_hex(4), "SLURM_STEP_ID": 0}
    for task in [processes.start(*command, rank, **marks) for rank in range(2)]:
        task.expect("joined")
        assert not connections(task.pid, server.endpoint)


def test_the_commands_own_flags_are_left_alone(processes):
    child = processes.run(*RELAY, "echo", "--name", "-h", RDZV_RELAY="off")
    assert (child.wait(), child.out) == (0, "--name -h\n")


@pytest.mark.parametrize(
    ("word", "why"),
    [("pyhton", "no such program"), ("train.py", "put `python` before"), ("RANK=0", "go before")],
)
def test_what_cannot_be_run_is_named(processes, tmp_path, word, why):
    (tmp_path / "train.py").touch()
    child = processes.run(*RELAY, word)
    assert child.wait() == 127 and f"'{word}'" in child.err and why in child.err


def test_a_second_relay_of_one_name_says_so(relay, processes):
    child = processes.run(*RELAY, "--name", relay.name)
    assert child.wait() == 1 and "another has that name" in child.err
