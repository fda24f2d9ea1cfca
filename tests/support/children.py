"""How multiprocessing's children end differs by the version of Python, so any one can run these."""

from rdzv_proto.v1.types_pb2 import GenerationSummary

_ENDINGS = """
import multiprocessing, sys, threading, rdzv

def work(endpoint, job, ending):
    group = rdzv.join(endpoint, job, 0, 1)
    if ending == "raises":
        raise ValueError("bad batch")
    if ending == "wraps":  # As torch's mp.spawn does.
        try:
            raise ValueError("bad batch")
        except ValueError:
            sys.exit(1)
    if ending == "exits":
        sys.exit(3)
    if ending == "lingers":
        threading.Timer(0.3, lambda: print("late", group.add("n", 1))).start()

if __name__ == "__main__":
    try:
        raise KeyError("the parent's, which a forked child inherits")
    except KeyError:
        for job in sys.argv[2:]:
            method, ending = job.split("-")
            context = multiprocessing.get_context(method)
            context.Process(target=work, args=(sys.argv[1], job, ending)).start()
"""
_FAILURES = {
    "fork-returns": None,
    "fork-lingers": None,
    "fork-raises": "ValueError: bad batch",
    "fork-wraps": "ValueError: bad batch",
    "fork-exits": "SystemExit: 3",
    "spawn-returns": None,
    "spawn-raises": "ValueError: bad batch",
    "forkserver-returns": None,
    "forkserver-wraps": "ValueError: bad batch",
}

_JOIN_AFTER_FORK = """
import multiprocessing, sys, rdzv

def work():
    try:
        with rdzv.join(sys.argv[1], "child", 0, 1) as own:
            own.set("k", "joined")
            print(own.get("k").decode())
    except rdzv.JoinError as error:
        print(error)

with rdzv.join(sys.argv[1], "parent", 0, 1) as group:
    for total in range(1, 6):
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        assert group.add("n", 1) == total
        child.join()
        assert child.exitcode == 0
"""

FORK_COUNT = 8
_FORKS = """
import os, signal, sys, time

def use(grpc):
    global channel
    channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
    channel.unary_unary("/rdzv.v1.Admin/Info")(b"")

{first}
import rdzv

group = rdzv.join(sys.argv[1], "forks", 0, 1)
for total in range(1, {forks} + 1):
    if not os.fork():
        time.sleep(0.05)
        os._exit(0)
    assert (os.wait()[1], group.add("n", 1)) == (0, total)
"""


def _run(processes, python, source, *args, **env):
    script = processes.folder / "children.py"
    script.write_text(source)
    # Python 3.12 warns of any fork in a process that has threads, if __main__ asks for it.
    child = processes.run(python, "-W", "ignore:This process", script, *args, **env)
    assert child.popen.returncode == 0
    return child


def check_endings(processes, server, python):
    child = _run(processes, python, _ENDINGS, server.endpoint, *_FAILURES)
    for job, failure in _FAILURES.items():
        generation = server.status(job).generation
        if failure is None:
            assert generation.state == GenerationSummary.FINISHED, job
        else:
            assert f"failed with {failure}" in generation.cause.summary, job
            assert "in work" in generation.cause.traceback, job
    assert child.out == "late 1\n"


def join_after_fork(processes, server, python, **env):
    """What each child of a member says: 'joined', or why it cannot."""
    child = _run(processes, python, _JOIN_AFTER_FORK, server.endpoint, **env)
    assert child.err == ""
    (said,) = set(child.out.splitlines())
    return said


def fork_often(processes, server, python, first):
    """Returns the standard error. `first` runs before rdzv is imported."""
    script = _FORKS.format(first=first, forks=FORK_COUNT)
    return _run(processes, python, script, server.endpoint).err


def check_quiet_forks(processes, server, python, first=""):
    assert fork_often(processes, server, python, first) == ""
