"""A large job's bursts are paced, and nothing of them is lost."""

import asyncio
import secrets
from unittest.mock import Mock

import grpc
import pytest

from rdzv._config import settings
from rdzv._member import AsyncMember
from rdzv._transport.channel import ATTACH, sized
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import GenerationSummary
from rdzv_server.core import Limits, Timing
from rdzv_server.engine import Engine
from rdzv_server.journal import open_journal
from rdzv_server.rpc.pacing import Pacer
from rdzv_server.rpc.stream import MemberStream


def hello(job, rank, size):
    join = pb.Join(job=job, rank=rank, world_size=size)
    return pb.ClientMessage(hello=pb.Hello(member_id=secrets.token_bytes(16), join=join))


class CountedPacer(Pacer):
    def __init__(self):
        super().__init__()
        self.passes = [[]]

    async def drained(self):
        await super().drained()
        self.passes.append([])


def test_a_pass_gives_one_batch_in_the_order_of_asking():
    async def scenario():
        async def handle(number):
            if slot := job.take():
                await slot
            pacer.passes[-1].append(number)

        pacer = CountedPacer()
        job = pacer.attach("large", 1000)
        assert pacer.attach("small", 8) is None
        tasks = [asyncio.create_task(handle(number)) for number in range(200)]
        await asyncio.sleep(0)
        tasks[70].cancel()
        await asyncio.wait(tasks)
        return pacer.passes

    passes = asyncio.run(scenario())
    assert [number for batch in passes for number in batch] == [*range(70), *range(71, 200)]
    assert [len(batch) for batch in passes] == [64, 63, 64, 8]


def test_each_large_job_is_paced_by_itself():
    async def scenario():
        pacer = Pacer()
        first, second = pacer.attach("first", 1000), pacer.attach("second", 1000)
        assert pacer.attach("first", 1000) is first
        waiting = [first.take() for _ in range(1000)]
        assert second.take() is None
        await asyncio.wait_for(waiting[-1], 60)

    asyncio.run(scenario())


def test_a_leave_that_the_pacer_holds_counts_although_the_stream_closes():
    async def scenario():
        engine = Engine(open_journal("memory"), Timing(), Limits(), Mock())
        running = asyncio.create_task(engine.run())
        await engine.settled.wait()
        incoming, outgoing, asked = asyncio.Queue(), asyncio.Queue(), asyncio.Event()
        stream = MemberStream(
            engine, Mock(read=incoming.get, write=outgoing.put), lambda _: None, ()
        )
        served = asyncio.create_task(stream.run())

        async def say(message, until):
            incoming.put_nowait(message.SerializeToString())
            while not until(answer := pb.ServerMessage.FromString(await outgoing.get())):
                pass
            return answer

        roll = await say(hello("job", 0, 1), lambda message: message.roll_call)
        await say(pb.ClientMessage(roll_answer=roll.roll_call), lambda m: m.HasField("sealed"))
        stream.pacer = Mock(take=lambda: asked.set() or asyncio.Future())  # It never comes.
        incoming.put_nowait(pb.ClientMessage(leave=pb.Leave()).SerializeToString())
        await asked.wait()
        assert engine.core.job("job").running
        served.cancel()
        await asyncio.wait([served])
        assert engine.core.job("job").outline().generation.state == GenerationSummary.FINISHED
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(scenario())


def test_a_small_job_is_let_in_ahead_of_a_large_ones_queue(start_server):
    server, large = start_server(lease=300), 1000

    async def scenario():
        welcomed = []

        async def attach(job, rank, size):
            stream = channel.stream_stream(sized(ATTACH, size))()
            await stream.write(hello(job, rank, size).SerializeToString())
            return job, stream

        async def hear(job, stream):
            await stream.read()
            welcomed.append(job)

        async with grpc.aio.insecure_channel(server.endpoint) as channel:
            await channel.channel_ready()
            server.child.freeze()
            streams = [await attach("large", rank, 2 * large) for rank in range(large)]
            streams.append(await attach("small", 0, 2))
            heard = asyncio.gather(*(hear(*stream) for stream in streams))
            server.child.thaw()
            await heard
        return welcomed

    assert asyncio.run(scenario()).index("small") < large - 100


@pytest.mark.slow
def test_a_large_job_runs_from_seal_to_finish_with_a_token(start_server, tmp_path):
    (file := tmp_path / "token").write_text(secrets.token_hex(16))
    server, size = start_server("--token-file", file, lease=300, grace=60), 300

    async def rank(number):
        join = pb.Join(job="job", rank=number, world_size=size)
        member = AsyncMember(settings.server(server.endpoint, token_file=file), join)
        assert (await member.join(120)).rank == number
        meet = pb.Meet(kind=pb.Meet.ALL_GATHER, name=b"ranks", value=b"%d" % number)
        reply = await member.call(pb.Request(meet=meet), 120)
        await member.close(within=120)
        return reply.values[:]

    async def job():
        return await asyncio.gather(*map(rank, range(size)))

    assert asyncio.run(job()) == [[b"%d" % number for number in range(size)]] * size
    server.child.expect("job, generation 1, ended")
