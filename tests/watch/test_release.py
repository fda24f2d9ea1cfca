"""`on_failure`, where something has failed."""

import socket

import pytest

from rdzv_proto.v1.admin_pb2 import AbortRequest
from rdzv_proto.v1.types_pb2 import Cause
from tests.support import until

pytestmark = pytest.mark.slow

FAIL = "store.__exit__(ValueError, ValueError('bad batch'), None)"


def released(rank):
    return str(rank.result()).startswith("raised RuntimeError")


def test_survivors_of_a_frozen_rank_are_released_and_train_on(server, world):
    ranks = world(3)
    ranks.join(server.endpoint)
    survivors, frozen = type(ranks)(ranks[:2]), ranks[2]
    frozen.child.freeze()
    survivors.start("total()")
    assert all(released(rank) for rank in survivors)
    for rank in survivors:
        assert (
            f"rank 2 ({server.status().members[2].process.host}, pid {frozen.child.pid})"
            in rank.log
        )
    assert any("in all_reduce 2 for" in rank.log for rank in survivors)
    assert survivors.join(server.endpoint) == 2
    assert survivors.run("train(0.2) and total()") == [2, 2]


@pytest.mark.parametrize(
    "call",
    [
        "dist.barrier()",
        "dist.recv(t, 1)",
        "dist.send(t, 1)",
        "dist.irecv(t, 1).wait()",
        "dist.broadcast(t, 1, group=pair)",
        "model(t).sum().backward()",
    ],
)
def test_a_reported_failure_releases_without_waiting_for_a_lease(start_server, world, call):
    server = start_server(lease=600)
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks.run("pair = dist.new_group([0, 1])")
    if "model" in call:
        ranks.run("model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))")
    ranks[0].start(call)
    until(ranks[0].pending)
    ranks[1].run(FAIL)  # It lives on, and its sockets stay open.
    assert released(ranks[0])
    assert "Breaking it, because rank 1" in ranks[0].log
    assert "ValueError: bad batch" in ranks[0].log
    ranks.run("model = pair = None")


def freeze_a_transfer(server, ranks, receive, send):
    """Rank 1 asks for more than its socket holds, and is frozen. Then rank 0 begins to send."""
    ranks.join(server.endpoint)
    ranks.run("import datetime, rdzv_torch._watch; big = torch.zeros(2**24)")
    ranks.run("hasty = dist.new_group([0, 1], timeout=datetime.timedelta(seconds=8))")
    ranks[1].run(receive)
    ranks[1].child.freeze()
    ranks[0].start(send)
    until(ranks[0].pending)
    with server.admin() as admin:
        admin.Abort(AbortRequest(job="job", reason="enough"))


def test_a_transfer_that_gloo_does_not_fail_ends_the_process(start_server, fresh_world):
    """But only once it is waited for: until then the script may be saving a checkpoint."""
    receive = """
work = dist.broadcast(big, 0, async_op=True)
while not rdzv_torch._gloo.seems_busy(): time.sleep(0.01)"""
    send = "rdzv_torch._watch._RAISES_WITHIN = 0.5; work = dist.broadcast(big, 0, async_op=True)"
    freeze_a_transfer(start_server(lease=600), ranks := fresh_world(2), receive, send)
    until(lambda: "Breaking it" in ranks[0].log)
    assert ranks[0].run("time.sleep(3) or work.is_completed()") is False
    ranks[0].start("work.wait()")
    assert ranks[0].child.wait() == 1
    assert "in the middle of a transfer" in ranks[0].log


def test_with_a_short_timeout_such_a_transfer_raises(start_server, fresh_world):
    send = "rdzv_torch._watch._RAISES_WITHIN = 0.5; dist.send(big, 1, hasty)"
    ranks = fresh_world(2)
    freeze_a_transfer(start_server(lease=600), ranks, "work = dist.irecv(big, 0, hasty)", send)
    assert "Timed out" in ranks[0].result()


def test_only_the_sockets_of_this_stores_groups_are_touched(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks.run(
        f"""
import select
# gloo under another job, a TCPStore, and sockets of the user's, polled as gloo polls its own.
other = RobustStore({server.endpoint!r}, "other", rank, 2)
apart = dist.ProcessGroupGloo(other, rank, 2)
tcp = dist.TCPStore("127.0.0.1", 0, 1, True)
listener = socket.create_server(("127.0.0.1", 0))
near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
poll = select.epoll()
for one in (listener, near, far): poll.register(one)
store.set("my-address", repr(listener.getsockname()).encode().ljust(200))
"""
    )
    ranks[0].start("total()")
    ranks[1].run(FAIL)
    assert released(ranks[0])
    assert ranks.run("near.sendall(b'x'); far.recv(1)") == [b"x"] * 2
    assert ranks.run("tcp.add('n', 1)") == [1, 1]
    assert ranks.run("one = torch.ones(1); apart.allreduce([one]).wait(); int(one)") == [2, 2]
    ranks.run("other.close(); del apart, tcp")


def test_gloo_on_ipv6_is_released(server, world):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks.run(
        """
options = dist.ProcessGroupGloo._Options()
options._devices = [dist.ProcessGroupGloo.create_device(hostname="::1")]
six = dist.ProcessGroupGloo(dist.PrefixStore("six", store), rank, 2, options)
"""
    )
    ranks[0].start("work = six.barrier(); work.wait()")
    ranks[1].run(FAIL)
    assert released(ranks[0])
    ranks.run("six = work = options = None")


def test_a_fenced_run_is_released(server, world):
    ranks = world(2)
    ranks.join(server.endpoint)
    ranks[0].start("total()")
    server.world(1, takeover=True)
    assert released(ranks[0])
    assert "Breaking it, because Generation 1 of job was fenced" in ranks[0].log


def test_the_progress_deadline_spares_what_moves_and_releases_what_does_not(server, world):
    ranks = world(2)
    ranks.join(server.endpoint, options="progress_deadline=3")
    # Sends and receives alone, which the recorder does not see.
    ranks.run("for _ in range(60): time.sleep(0.1); (dist.send, dist.recv)[rank](t, 1 - rank)")
    assert not server.status().generation.HasField("cause")
    ranks.start("dist.recv(t, 1 - rank)")
    assert all(released(rank) for rank in ranks)
    assert server.status().generation.cause.kind == Cause.NO_PROGRESS
    assert "Nothing has moved" in ranks[0].log


def test_a_callable_gets_the_error_once_and_nothing_is_broken(server, world):
    ranks = world(2)
    ranks.run("errors = []")
    ranks.join(server.endpoint, options="on_failure=errors.append")
    ranks[0].start("total()")
    ranks[1].run(FAIL)
    until(lambda: "bad batch" in ranks[0].log)
    until(lambda: any(one.get("age", 0) > 3 for one in ranks[0].pending()))
    assert ranks[1].run("total()") == ranks[0].result() == 2
    seen = "[(type(e).__name__, isinstance(e, dist.DistStoreError), e.rank) for e in errors]"
    assert ranks.run(seen) == [[("PeerFailedError", True, 1)], []]


def test_the_variable_sets_exit_and_ignore(server, world):
    ranks = world(2)
    ranks[0].run("os.environ['RDZV_ON_FAILURE'] = ' Ignore '")
    ranks[1].run("os.environ['RDZV_ON_FAILURE'] = 'exit'")
    ranks.join(server.endpoint)
    ranks.run("del os.environ['RDZV_ON_FAILURE']")
    ranks[1].start("total()")
    with server.admin() as admin:
        admin.Abort(AbortRequest(job="job", reason="enough"))
    assert ranks[1].child.wait() == 1
    assert "rdzv: exiting. job, generation 1" in ranks[1].log
    until(lambda: "enough" in ranks[0].log)
    assert ranks[0].run("1 + 1") == 2


def test_a_wrong_setting_is_refused_before_the_join(server, world):
    (rank,) = world(1)
    result = rank.run(f"RobustStore({server.endpoint!r}, 'job', 0, 2, on_failure='abrot')")
    assert "JoinError" in result
    assert "on_failure is 'abrot'" in result
    assert not server.status().gatherings
