"""Each settable limit gives a LimitError that names its flag, and leaves the store usable."""

import asyncio
import contextlib
import os
import re
import resource
import socket

import grpc
import psutil
import pytest

import rdzv
from rdzv._transport.channel import ATTACH
from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error
from tests.security.raw import Raw
from tests.support import until
from tests.support.relay import Relay
from tests.support.stalls import connections


def test_jobs_and_world_size(start_server):
    server = start_server("--max-jobs", 2, "--max-world-size", 4)
    with pytest.raises(rdzv.LimitError, match="--max-world-size"):
        server.join(0, 5)
    first, second = server.join(0, 1, "first"), server.join(0, 1, "second")
    with pytest.raises(rdzv.LimitError, match="--max-jobs"):
        server.join(0, 1, "third")
    second.close()
    assert server.join(0, 1, "third").generation
    assert first.add("n", 1) == 1


def test_bytes_and_keys_of_a_generation(start_server):
    server = start_server("--max-generation-bytes", "1KiB", "--max-generation-keys", 3)
    group, other = server.join(0, 1), server.join(0, 1, "other")
    group.set("a", bytes(1000))
    with pytest.raises(rdzv.LimitError, match="--max-generation-bytes"):
        group.append("a", bytes(24))
    group.set("b", "")
    group.queue_push("c", "")
    with pytest.raises(rdzv.LimitError, match="--max-generation-keys"):
        group.add("d", 1)
    other.set("a", bytes(1000))
    group.delete_key("b")
    assert (group.add("d", 1), group.get("a")) == (1, bytes(1000))


def test_pending_requests(start_server):
    with Raw(start_server("--max-pending-requests", 5)) as raw:
        raw.seal()
        numbers = raw.call(6, get=pb.Keys(keys=[b"missing"]))
        [reply] = raw.until("replies")
        assert (reply.id, reply.error.code) == (numbers[-1], Error.LIMIT)
        assert "--max-pending-requests" in reply.error.message


def test_a_message_over_the_limit_ends_only_its_stream(server):
    other = server.join(0, 1, "other")
    with Raw(server) as raw, pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        raw.seal()
        raw.write(bytes(limits.MESSAGE_BYTES + 1))
        raw.until("replies")
    assert other.add("n", 1) == 1


def test_streams_that_say_nothing_make_way(server):

    member = server.join(0, 1, "member")

    async def crowd():
        async with grpc.aio.insecure_channel(server.endpoint) as channel:
            streams = [channel.stream_stream(ATTACH)() for _ in range(4096 + 50)]
            while sum(stream.done() for stream in streams) < 50:
                await asyncio.sleep(0.1)
            assert await asyncio.to_thread(server.join, 0, 1, "newcomer")
            return sum(stream.done() for stream in streams)

    assert 50 <= asyncio.run(crowd()) <= 51
    assert member.add("n", 1) == 1


class FewFiles:
    """A server whose hard limit is 128 files, and whose soft limit is lower still."""

    def __init__(self, processes):
        source = """
            import resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, 128))
            from rdzv_server.main import main
            main()
        """
        self.child = processes.python(
            source, "--state", "state", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
        )
        self.endpoint = self.child.expect(r"listening on (\S+),")[1]
        self.open_files = psutil.Process(self.child.pid).num_fds

    def crowd(self, stack, count):
        """Connections that say nothing."""
        host, port = self.endpoint.split(":")
        for _ in range(count):
            stack.enter_context(socket.create_connection((host, int(port))))


def test_the_file_limit_is_raised_and_named(processes):
    server = FewFiles(processes)
    assert resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE) == (128, 128)
    with pytest.raises(
        rdzv.LimitError, match=r"limit of 128 open files.*world of 100.*ulimit"
    ) as e:
        rdzv.join(server.endpoint, "large", 0, 100, timeout=60)
    room = int(re.search(r"room for (\d+) members", str(e.value))[1])

    with contextlib.ExitStack() as stack:
        groups = []
        with pytest.raises(rdzv.LimitError, match="limit of 128 open files is reached"):
            for number in range(128):
                group = rdzv.join(server.endpoint, f"job-{number}", 0, 1, timeout=60)
                groups.append(stack.enter_context(group))
        assert len(groups) >= room > 32
        assert "ERROR The server's limit of 128 open files is reached" in server.child.err
        server.crowd(stack, 100)  # More than there is room for.
        until(lambda: server.open_files() > 88, "the server to take all that it may")
        groups[0].set("enough for a snapshot", bytes(5 * 2**20))
        assert [group.add("n", 1) for group in groups] == [1] * len(groups)

    def joins():
        with contextlib.suppress(rdzv.LimitError), rdzv.join(server.endpoint, "late", 0, 1):
            return True

    until(joins, "room")
    assert "snapshot" not in server.child.err


def test_the_log_says_that_silent_connections_have_taken_the_files(processes):
    server = FewFiles(processes)
    with contextlib.ExitStack() as stack:
        server.crowd(stack, 100)
        server.child.expect("ERROR The server's limit of 128 open files is reached")
        server.child.expect("WARNING The server's limit of 128 open files is over 80% used")


def test_a_free_low_number_does_not_hide_that_the_files_are_taken(processes):
    source = """
        import asyncio, os, resource
        from rdzv_server.rpc.files import Files

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(100)]
        for number in taken[:10]:
            os.close(number)
        asyncio.run(Files().watch())
    """
    processes.python(source).expect("limit of 128 open files is reached")


def test_presences_leave_the_files_to_streams_when_there_are_few(processes, background):
    server = FewFiles(processes)
    joins = [background(rdzv.join, server.endpoint, "job", rank, 30) for rank in range(30)]
    groups = [join.result() for join in joins]
    assert sorted(group.add("n", 1) for group in groups)[-1] == 30
    assert len(connections(os.getpid(), server.endpoint)) == 30
    for group in groups:
        group.close()


def test_a_world_behind_relays_needs_a_file_only_for_each_node(processes):
    server = FewFiles(processes)
    Relay(processes).puppet().join(server.endpoint, 0, 100)
    server.child.expect("job is gathering")
    launcher = (
        Relay(processes).puppet().send(f"rdzv.join({server.endpoint!r}, 'job/nodes', 0, 100)")
    )
    assert "too few for a world of 100" in launcher.result()
