"""A member that loses its stream is back within the grace, whatever else is slow."""

import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import rdzv
from rdzv._protocol.reconnect import Answer, Reconnect
from rdzv._protocol.session import Session
from rdzv_proto.address import Address
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.admin_pb2 import InfoResponse
from rdzv_proto.v1.types_pb2 import Error
from tests.support import free_port, until
from tests.support.proxy import Proxy

NAME, ONE, TWO = Address("head", 1), Address("127.0.0.1", 1), Address("127.0.0.2", 1)
REFUSED, ACTIVE = Answer("connection refused"), Answer(state_id="ours")


class Network:
    """Each address answers at once as `answers` says, or with None never."""

    def __init__(self, endpoints, answers, size=2, compares=True):
        self.now, self.answers, self.dns = 0.0, answers, [ONE]
        self.log, self._events, self.probes = [], [], 0
        self.session = Session(pb.Join(job="job", world_size=size))
        self.reconnect = Reconnect(self.session, endpoints, self, random.Random(0).random)
        self.reconnect.compares = compares
        self.run(2)

    def run(self, seconds):
        end = self.now + seconds
        while (due := self.reconnect.advance(self.now)) < end or self._events:
            if self._events:
                event, *details = self._events.pop(0)
                event(*details, self.now)
            else:
                self.now = due
        self.now = end

    def reset(self):
        self.log.clear()
        self.hang_up()

    def dial(self, target):
        self.log.append(("dial", target.address))
        self.serving, answer = target.address, self.answers[target.address]
        if answer is not None and answer.trouble:
            self._events.append((self.reconnect.closed, answer))
        elif answer is not None:
            welcome = pb.Welcome(state_id=answer.state_id, lease_ttl=15, reconnect_grace=3)
            message = pb.ServerMessage(welcome=welcome, sealed=pb.Sealed(generation=1))
            self._events.append((self.reconnect.received, message.SerializeToString()))

    def hang_up(self):
        self._events.append((self.reconnect.closed, Answer("the connection was closed")))

    def look_up(self, name):
        self.log.append(("look up", name))
        if self.dns is not None:
            self._events.append((self.reconnect.looked_up, name, self.dns, Answer()))

    def probe(self, target):
        self.probes += 1
        if (answer := self.answers[target.address]) is not None:
            self._events.append((self.reconnect.probed, target, answer))

    @property
    def connected_to(self):
        return self.session.status.connected and self.serving


@pytest.mark.parametrize(("size", "fewest", "most"), [(2, 20, 60), (98_304, 2, 8)])
def test_a_large_job_asks_a_standby_rarely_and_finds_it_within_the_lease(size, fewest, most):
    standby = Answer("it is standing by", "ours", standby=True)
    network = Network([ONE, TWO], {ONE: ACTIVE, TWO: standby}, size)
    network.answers[ONE], network.probes = REFUSED, 0
    network.reset()
    network.run(10)
    assert fewest <= network.probes <= most
    network.answers[TWO] = ACTIVE
    network.run(5.1)
    assert network.connected_to == TWO


def test_after_a_reset_it_dials_the_last_address_and_looks_nothing_up():
    network = Network([NAME], {ONE: ACTIVE})
    network.reset()
    network.run(0)
    assert (network.connected_to, network.log) == (ONE, [("dial", ONE)])


@pytest.mark.parametrize("endpoints", [[NAME], [TWO, ONE]], ids=["name server", "standby"])
def test_one_that_is_silent_does_not_hold_up_the_return_of_a_large_job(endpoints):
    network = Network(endpoints, {ONE: ACTIVE, TWO: None}, size=8192)
    network.dns, network.answers[ONE] = None, REFUSED
    network.reset()
    network.run(1)
    network.answers[ONE] = ACTIVE
    network.run(0.5)
    assert network.connected_to == ONE
    assert ("dial", TWO) not in network.log


def test_in_an_outage_look_ups_grow_rare_and_still_find_a_server_that_has_moved():
    network = Network([NAME], {ONE: ACTIVE, TWO: ACTIVE})
    network.answers[ONE] = REFUSED
    network.reset()
    network.run(600)
    assert 120 <= network.log.count(("look up", NAME)) <= 240
    network.dns = [TWO]
    network.run(5.5)
    assert network.connected_to == TWO


def test_a_frozen_server_is_given_up_as_soon_as_its_successor_answers():
    network = Network([ONE, TWO], {ONE: ACTIVE, TWO: Answer("it is standing by", "ours")})
    network.answers[ONE] = None
    network.reset()
    network.run(3)
    assert network.log == [("dial", ONE)]
    network.answers[TWO] = ACTIVE
    network.run(0.5)
    assert network.connected_to == TWO


def test_a_server_of_another_state_is_passed_over_while_its_own_may_be_elsewhere():
    network = Network([ONE, TWO], {ONE: ACTIVE, TWO: REFUSED})
    network.answers[ONE] = Answer(state_id="other")
    network.reset()
    network.run(10)
    assert not network.connected_to
    network.answers[TWO] = Answer(state_id="other")
    network.run(2)
    assert network.connected_to


def test_a_list_of_two_states_ends_the_join_before_any_stream():
    network = Network([ONE, TWO], {ONE: ACTIVE, TWO: Answer(state_id="other")})
    assert (network.session.status.error.code, network.log) == (Error.JOIN, [])


def test_a_server_that_said_it_is_active_is_waited_for_without_a_search():
    standby = Answer("it is standing by", "ours", standby=True)
    network = Network([ONE, TWO], {ONE: ACTIVE, TWO: standby}, size=98_304)
    network.answers = {ONE: REFUSED, TWO: ACTIVE}
    dial, network.dial = network.dial, lambda target: target.address == TWO or dial(target)
    network.reset()
    network.run(6)
    network.probes = 0
    network.run(60)
    assert (network.connected_to, network.probes) == (False, 0)
    network.answers = {ONE: ACTIVE, TWO: None}
    network.reset()  # gRPC has given up that connection.
    network.run(6)
    assert network.connected_to == ONE


def test_a_large_job_opens_no_stream_beside_a_probe_that_is_still_in_line():
    standby = Answer("it is standing by", "ours", standby=True)
    network = Network([ONE, TWO], {ONE: None, TWO: standby}, size=98_304)
    network.run(30)
    assert (network.log, network.probes) == ([], 2)
    network.answers[ONE] = ACTIVE
    network.reconnect.probed(network.reconnect.targets[0], ACTIVE, network.now)
    network.run(0)
    assert network.connected_to == ONE


@pytest.mark.parametrize(("size", "least", "most"), [(2, 0, 6), (98_304, 30, 60)])
def test_a_probe_waits_its_turn_behind_those_of_the_other_nodes(size, least, most):
    """If all gave up first, a standby would only ever answer those that have left."""
    deadlines = []

    def info(_, context):
        deadlines.append(context.time_remaining())
        return InfoResponse(active=False).SerializeToString()

    handlers = {"Info": grpc.unary_unary_rpc_method_handler(info)}
    standby = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("rdzv.v1.Admin", handlers)]
    )
    port = standby.add_insecure_port("127.0.0.1:0")
    standby.start()
    try:
        with pytest.raises(rdzv.UnavailableError, match="standing by"):
            rdzv.join(f"127.0.0.1:{free_port()},127.0.0.1:{port}", "job", 0, size, timeout=2)
    finally:
        standby.stop(None)
    assert least < deadlines[0] < most


def test_a_refusal_by_one_server_of_a_list_counts_only_if_no_other_serves():
    refusal = Answer("it needs a token", fatal=Error(code=Error.AUTH))
    assert Network([ONE, TWO], {ONE: refusal, TWO: ACTIVE}).connected_to == TWO
    network = Network([ONE, TWO], {ONE: REFUSED, TWO: refusal})
    assert network.session.status.error.code == Error.AUTH


def test_each_endpoint_has_its_own_reason():
    network = Network([ONE, TWO], {ONE: REFUSED, TWO: Answer("it is standing by", "ours")})
    reasons = sorted(network.session.status.trouble.split("; "))
    assert reasons == [f"{ONE}: connection refused", f"{TWO}: it is standing by"]


def test_an_address_that_the_name_has_lost_gives_no_hope_of_the_state():
    network = Network([NAME], {ONE: ACTIVE, TWO: Answer(state_id="empty")})
    network.reset()
    network.run(0.1)  # Too short a stream for what it showed to be forgotten.
    network.answers[ONE], network.dns = REFUSED, [TWO]
    network.reset()
    network.run(10)
    assert network.connected_to == TWO


def test_a_member_that_can_start_no_thread_says_so(server, monkeypatch):
    with Proxy(server.endpoint) as proxy:
        group = server.join(0, 1, endpoint=proxy.endpoint)

        def refuse(thread, start=threading.Thread.start):
            if thread.name.startswith("rdzv"):  # The proxy needs its own.
                raise RuntimeError("can't start new thread")
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", refuse)
        proxy.cut()
        with pytest.raises(rdzv.UnavailableError, match="can't start new thread"):
            group.get("never", timeout=20)


def test_a_job_outlives_a_reset_while_the_name_server_hangs(server, background, monkeypatch):
    with Proxy(server.endpoint) as proxy:
        by_name = proxy.endpoint.replace("127.0.0.1", "localhost")
        joining = background(server.join, 1, 2, endpoint=by_name)
        groups = server.join(0, 2), joining.result()
        asked, answered, real = threading.Event(), threading.Event(), socket.getaddrinfo

        def hanging(host, *rest, **options):
            if host == "localhost":
                asked.set()
                answered.wait()
            return real(host, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", hanging)
        try:
            proxy.refusing = True
            proxy.cut()
            until(asked.is_set, "the look-up")
            proxy.refusing = False
            assert [group.add("n", 1, timeout=20) for group in groups] == [1, 2]
        finally:
            answered.set()


def test_retries_leave_a_seeded_programs_random_numbers_alone(server):
    server.kill()
    random.seed(0)
    state = random.getstate()
    with pytest.raises(rdzv.UnavailableError):
        server.join(0, 1, timeout=0.5)
    assert random.getstate() == state


def test_one_that_leaves_the_comparing_to_others_waits_its_turn_before_it_searches():
    network = Network([ONE, TWO], {ONE: None, TWO: ACTIVE}, size=98_304, compares=False)
    network.run(45)
    assert (network.log, network.probes) == ([("dial", ONE)], 0)
    network.run(5)
    assert network.connected_to == TWO


def test_a_large_job_dials_a_dead_server_rarely_and_is_back_within_a_lease():
    network = Network([ONE], {ONE: ACTIVE}, size=98_304)
    network.answers[ONE] = REFUSED
    network.reset()
    network.run(4)
    network.log.clear()
    network.run(600)
    assert len(network.log) < 110
    network.answers[ONE] = ACTIVE
    network.run(10)
    assert network.connected_to == ONE
