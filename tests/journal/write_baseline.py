"""python -m tests.journal.write_baseline: a state folder in this version's format, to commit.

Run it for each new format, and for each new kind of record. Earlier folders stay as they are.
"""

import contextlib
import shutil
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rdzv
from rdzv._config import settings
from rdzv._member import BlockingMember
from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.admin_pb2 import DrainHostRequest
from rdzv_server.core.state.archive import HISTORY
from rdzv_server.journal.base import FORMAT_VERSION
from tests.support import Processes, Server, until
from tests.support.swarm import Swarm

BASELINES = Path(__file__).with_name("baseline")
UNACKNOWLEDGED = 10_000  # The number of rank 1's last request.


def member(server, job, rank, size, first_request=1):
    """Under an id that a test can present again."""
    endpoint = settings.server(server.endpoint)
    join = settings.fixed_join(endpoint, settings.Way.CALL, job, rank, size, None)
    join.process.CopyFrom(type(join.process)(host=f"node-{rank}", pid=100 + rank))
    own = BlockingMember(endpoint, join)
    own._session.member_id = f"{job} {rank}".ljust(16).encode()
    own._session._last_id = first_request - 1
    own.join(60)
    return rdzv.Group(own, 60)


def _end_some(server, name):
    with member(server, f"{name}-finished", 0, 1) as finishing:
        finishing._member.done()
    failure = pb.Failure(summary="ValueError: bad batch")
    member(server, f"{name}-failed", 0, 1)._member.close(failure)


def _use(zero, one, tag):
    zero.multi_set([f"{tag}/text", f"{tag}/gone"], ["hello", "x"])
    zero.append(f"{tag}/text", b" \xff")
    zero.delete_key(f"{tag}/gone")
    zero.add(f"{tag}/count", 7)
    for item in "abc":
        zero.queue_push(f"{tag}/queue", item)
    one.queue_pop(f"{tag}/queue")
    with one.lock(f"{tag}/released"):
        pass
    with contextlib.suppress(rdzv.WaitTimeoutError):
        one.barrier(f"{tag}/withdrawn", timeout=1)
    zero._member.submit(pb.Request(lock=pb.Lock(name=f"{tag}/held".encode())))
    meet = pb.Meet(kind=pb.Meet.ALL_GATHER, name=f"{tag}/open".encode(), value=b"from 0")
    zero._member.submit(pb.Request(meet=meet))
    zero.set(f"{tag}/done", "")


def write(server):
    """Everything twice: for the snapshot, and then for the log."""
    crowd = Swarm(server.endpoint, "crowd", 1025)  # More than one record of a snapshot holds.
    _end_some(server, "collected")
    _end_some(server, "old")
    for _ in range(HISTORY + 2):  # One job more than there is room for, with more than a history.
        server.join(0, 1, "running").close()
    with contextlib.suppress(rdzv.WaitTimeoutError):
        server.join(0, 3, "running", timeout=0.5)
    with ThreadPoolExecutor(2) as pool:
        zero, one = pool.map(lambda rank: member(server, "running", rank, 2), range(2))
    _use(zero, one, "snapshot")
    zero.set("in parts", bytes(300_000))
    for _ in range(470):  # Just past the size of log that brings a snapshot on.
        zero.set("filler", bytes(8192))
    zero.delete_key("filler")
    _use(zero, one, "log")
    with server.admin() as admin:
        admin.DrainHost(DrainHostRequest(host="node-9", duration=limits.DURATION))
    _end_some(server, "new")
    until(lambda: "The keys of new-failed" in server.log, "its keys to be dropped")
    one._member._session._last_id = UNACKNOWLEDGED - 1
    one.add("once", 1)
    crowd.close()


def main():
    name = f"format-{FORMAT_VERSION}"
    earlier = len(list(BASELINES.glob(f"{name}*")))
    target = BASELINES / (f"{name}.{earlier}" if earlier else name)
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Processes(folder), "--max-jobs", 5, "--key-retention", 1, lease=60)
        try:
            write(server)
        finally:
            server.child.popen.terminate()
            server.child.wait()
        with contextlib.closing(sqlite3.connect(server.state / "journal.db")) as db:
            db.execute("VACUUM")
        shutil.copytree(server.state, target, ignore=shutil.ignore_patterns("LOCK", "RESERVE"))


if __name__ == "__main__":
    main()
