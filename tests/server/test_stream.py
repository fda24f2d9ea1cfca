"""A client that breaks the stream's rules is told which, and disturbs nobody."""

import contextlib
import queue
import secrets

import grpc
import pytest

from rdzv_proto import limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error


class Stream:
    def __init__(self, channel):
        self.outgoing = queue.SimpleQueue()
        attach = channel.stream_stream(
            "/rdzv.v1.Rendezvous/Attach", response_deserializer=pb.ServerMessage.FromString
        )
        self.incoming = attach(iter(self.outgoing.get, None), timeout=120)

    def send(self, **fields):
        self.outgoing.put(pb.ClientMessage(**fields).SerializeToString())

    def next(self, field):
        for message in self.incoming:
            if message.roll_call:
                self.send(roll_answer=message.roll_call)
            if value := {f.name: v for f, v in message.ListFields()}.get(field):
                return value
        raise AssertionError(f"the stream ended with no {field}")

    def seal(self, greeting=None):
        self.send(hello=greeting or hello())
        self.next("sealed")

    def call(self, number, **call):
        self.send(requests=[pb.Request(id=number, **call)])
        (reply,) = self.next("replies")
        assert reply.id == number
        return reply


def hello(member_id=None, **join):
    join = {"job": "raw", "world_size": 1} | join
    return pb.Hello(member_id=member_id or secrets.token_bytes(16), join=pb.Join(**join))


def count(number):
    return pb.Request(id=number, count_keys=pb.Nothing())


@pytest.fixture
def open_stream(server):
    bystander = server.join(0, 1, job="bystander")
    with contextlib.ExitStack() as stack:

        def open_stream():
            options = [("grpc.enable_http_proxy", 0)]
            stream = Stream(stack.enter_context(grpc.insecure_channel(server.endpoint, options)))
            stack.callback(stream.outgoing.put, None)
            return stream

        yield open_stream
    assert bystander.add("n", 1) == 1
    assert "Traceback" not in server.log


def test_a_bad_start_is_refused(open_stream):
    for fields, code, words in [
        ({"requests": [count(1)]}, Error.PROTOCOL, "must start with a Hello"),
        ({"hello": hello(), "requests": [count(1)]}, Error.PROTOCOL, "before the seal"),
        ({"hello": hello(b"short")}, Error.PROTOCOL, "member id"),
        ({"hello": hello(job="")}, Error.JOIN, "no name"),
        ({"hello": hello(rank=1)}, Error.JOIN, "Rank 1 is outside a world of 1"),
        ({"hello": hello(world_size=0)}, Error.JOIN, "outside a world of 0"),
        ({"hello": hello(world_size=2**32 - 1)}, Error.LIMIT, "--max-world-size"),
        ({"hello": hello(job="x" * 257)}, Error.LIMIT, "256 bytes"),
        ({"hello": hello(progress_deadline=float("nan"))}, Error.JOIN, "0 s or more"),
    ]:
        stream = open_stream()
        stream.send(**fields)
        error = stream.next("error")
        assert (error.code, words in error.message) == (code, True), error


def test_bytes_that_are_no_message_are_refused(open_stream):
    stream = open_stream()
    stream.outgoing.put(b"\xff\xff\xff")
    assert "not an rdzv.v1.ClientMessage" in stream.next("error").message


def test_a_member_that_breaks_the_order_loses_its_stream(open_stream):
    too_many = [count(n + 1) for n in range(limits.REQUESTS_PER_MESSAGE + 1)]
    for fields, words in [
        ({"hello": hello()}, "no second one"),
        ({"requests": [count(2), count(1)]}, "Request 1 came after 2"),
        ({"requests": [count(0)]}, "must rise from 1"),
        ({"requests": too_many}, "Split it"),
    ]:
        stream = open_stream()
        stream.seal(hello(job=words))
        stream.send(**fields)
        error = stream.next("error")
        assert (error.code, words in error.message) == (Error.PROTOCOL, True), error


def test_a_call_that_makes_no_sense_fails_alone(open_stream):
    stream = open_stream()
    stream.seal()
    stream.send(cancel=[99], acked=[99], explain=[99], roll_answer=99, recalled=99)
    too_large = pb.Pair(key=b"k", value=bytes(limits.VALUE_BYTES + 1))
    for number, (call, code) in enumerate(
        [
            ({}, Error.INVALID),
            ({"set": pb.Pairs(keys=[b"a", b"b"], values=[b"v"])}, Error.INVALID),
            ({"meet": pb.Meet(name=b"of no kind")}, Error.INVALID),
            ({"append": too_large}, Error.LIMIT),
            ({"get": pb.Keys(keys=[bytes(limits.KEY_BYTES + 1)])}, Error.LIMIT),
        ],
        1,
    ):
        assert stream.call(number, **call).error.code == code, call
    assert stream.call(100, count_keys=pb.Nothing()) == pb.Reply(id=100)


def test_a_join_and_a_write_are_idempotent_across_a_restart(server, open_stream):
    greeting, add = hello(), pb.Add(key=b"n", amount=1)
    first = open_stream()
    first.seal(greeting)
    assert first.call(1, add=add).number == 1
    server.restart()
    second = open_stream()
    greeting.unanswered.append(1)  # As if neither the seal nor the reply had arrived.
    second.send(hello=greeting)
    assert second.next("sealed").generation == 1
    assert [second.call(number, add=add).number for number in (1, 2)] == [1, 2]
