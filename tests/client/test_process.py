"""Exits and forks. tests/test_packaging.py runs the same children on every Python."""

import sys

import pytest

import rdzv
from rdzv_proto.v1.types_pb2 import GenerationSummary
from tests.support import children

pytestmark = pytest.mark.slow

JOIN = """
import atexit, os, sys, threading, rdzv
{before}
group = rdzv.join(sys.argv[1], "job", 0, 1)
"""


def run(processes, server, after, before="", **env):
    child = processes.python(JOIN.format(before=before) + after, server.endpoint, **env)
    child.wait()
    return child


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "del group; __import__('gc').collect()"),
        ("", "with group: sys.exit(0)"),
        ("", "threading.Thread(target=group.get, args=['never'], daemon=True).start()"),
        ("", "threading.Timer(0.3, group.set, ['k', 'v']).start()"),
        ("atexit.register(lambda: group.set('k', 'v'))", ""),
        ("sys.last_value = ValueError('seen at a prompt, long ago')", ""),
        ("", "os.wait() if os.fork() else sys.exit()"),
    ],
)
def test_a_clean_exit_leaves_quietly(server, processes, before, after):
    child = run(processes, server, after, before, PYTHONWARNINGS="ignore:This process")
    assert (child.popen.returncode, child.err) == (0, "")
    assert server.status().generation.state == GenerationSummary.FINISHED


@pytest.mark.parametrize(
    "before",
    ["sys.excepthook = lambda *_: None", "threading.Timer(0.3, lambda: group.get('x')).start()"],
    ids=["a hook that does not chain", "a thread that waits"],
)
def test_an_uncaught_exception_is_reported(server, processes, before):
    run(processes, server, f"{before}\nraise ValueError('bad batch')")
    cause = server.status().generation.cause
    assert "failed with ValueError: bad batch" in cause.summary
    assert "raise ValueError('bad batch')" in cause.traceback


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_an_exit_does_not_wait_long_for_a_server_that_is_away(server, puppets, fate):
    (rank,) = puppets(server, 1)
    getattr(server.child, fate)()
    assert (rank.send("sys.exit()").child.wait(), rank.child.err) == (0, "")


def test_a_forked_child_never_speaks_for_its_parent(server, processes):
    child = run(
        processes,
        server,
        "for act in (lambda: group.set('k', 'v'), group.close, lambda: 1 / 0):\n"
        "    if not os.fork():\n"
        "        act()\n"
        "        sys.exit()\n"
        "    os.wait()\n"
        "print(group.add('n', 1), group.list_keys())",
    )
    assert child.out == "1 ['n']\n"
    assert f"made by process {child.pid}, and a forked child cannot speak" in child.err
    assert server.status().generation.state == GenerationSummary.FINISHED


@pytest.mark.parametrize("env", [{}, {"GRPC_ENABLE_FORK_SUPPORT": 0}], ids=["", "as older gRPC"])
def test_a_forked_child_does_not_keep_its_dead_parent_alive(start_server, puppet, env):
    server = start_server(lease=600)
    parent = puppet(**env).join(server.endpoint, 1, 2)
    survivor = server.join(0, 2)
    parent.ask("os.fork() or time.sleep(600)")
    parent.child.popen.kill()
    with pytest.raises(rdzv.PeerFailedError, match="closed its connection"):
        survivor.get("never")


@pytest.mark.parametrize(
    "first",
    ["import grpc", "os.environ['GRPC_VERBOSITY'] = 'ERROR'; import grpc; use(grpc)"],
    ids=["imported", "used, with the remedy"],
)
def test_a_fork_is_quiet_also_where_grpc_came_first(server, processes, first):
    children.check_quiet_forks(processes, server, sys.executable, first)


def test_a_fork_is_harmless_where_grpc_has_settled_what_it_logs(server, processes):
    """It then logs a fork that comes while a thread is sending, which rdzv cannot prevent."""
    err = children.fork_often(processes, server, sys.executable, "import grpc; use(grpc)")
    assert err.count("skipping fork() handlers") < children.FORK_COUNT


def test_multiprocessing_children_leave_and_report_their_failures(server, processes):
    children.check_endings(processes, server, sys.executable)


def test_the_forked_child_of_a_member_can_join_too(server, processes):
    assert children.join_after_fork(processes, server, sys.executable) == "joined"


def test_where_grpc_would_hang_that_child_is_told_the_remedy(server, processes):
    said = children.join_after_fork(processes, server, sys.executable, GRPC_ENABLE_FORK_SUPPORT=0)
    assert "'spawn' start method" in said
    assert "unset GRPC_ENABLE_FORK_SUPPORT" in said
