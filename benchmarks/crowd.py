"""Thousands of members in one process: real clients, with their own connections."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop

from benchmarks.harness import tcpstore_client
from rdzv._config import settings
from rdzv._member import AsyncMember
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Process

_DUMP_KEY = b"exception_dump"
_NCCL_ID = bytes(128)


class Crowd:
    """For a Crew. Its loop runs between calls too, so heartbeats go on."""

    def __init__(self, index, count):
        self.index, self.count = index, count
        self.members = {}
        self.loop = uvloop.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        gc.disable()  # Real members do not share a collector, nor its pauses.

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def _each(self, action):
        """Returns when the last was done."""

        async def everybody():
            await asyncio.gather(*(action(rank) for rank in self.ranks))
            return time.monotonic()

        return self._run(everybody())

    def join(self, endpoint, job, size, ranks_each, presence=None):
        """By default a rank has a presence, and an agent none."""
        self.size, self.ranks_each = size, ranks_each
        self.ranks = range(self.index, size, self.count)
        self.told = {}
        server = settings.server(endpoint)

        async def join(rank):
            process = Process(host=f"gpu-{rank}", pid=rank, versions={"python": "3.11.7"})
            request = pb.Join(
                job=job, rank=rank, world_size=size, process=process, watch=[_DUMP_KEY]
            )
            member = self.members[rank] = AsyncMember(server, request)
            member._role.stalls = ranks_each == 1 if presence is None else presence
            member.subscribe(lambda: self._note_failure(rank))
            await member.join(600)

        return self._each(join)

    def _note_failure(self, rank):
        if rank in self.members and (cause := self.members[rank].status.cause).kind:
            self.told.setdefault(rank, (time.monotonic(), cause.rank))

    def meet(self):
        return self._each(self._meet_directly if self.ranks_each == 1 else self._meet_as_an_agent)

    async def _meet_directly(self, rank):
        member = self.members[rank]
        meet = pb.Meet(kind=pb.Meet.BROADCAST, name=b"id", value=None if rank else _NCCL_ID)
        assert (await member.call(pb.Request(meet=meet))).values == [_NCCL_ID]
        await member.call(pb.Request(meet=pb.Meet(kind=pb.Meet.BARRIER, name=b"ready")))

    async def _meet_as_an_agent(self, node):
        """What an agent sends for its ranks' `get` and `barrier` in TCPStore's protocol."""
        if node == 0:
            await self.members[0].call(pb.Request(set=pb.Pairs(keys=[b"/id"], values=[_NCCL_ID])))
        await self._for_its_ranks(node, wait=pb.Keys(keys=[b"/id"]))
        if self.members[node].cache.get(b"/id", time.monotonic()) is None:
            await self._for_its_ranks(node, get=pb.Keys(keys=[b"/id"]))
        await self._for_its_ranks(node, add=pb.Add(key=b"/ready", amount=1))
        everybody = pb.WaitCount(key=b"/ready", at_least=self.size * self.ranks_each)
        await self._for_its_ranks(node, wait_count=everybody)

    async def _for_its_ranks(self, node, **call):
        done, remaining = self.loop.create_future(), [self.ranks_each]

        def one_done():
            remaining[0] -= 1
            if not remaining[0]:
                done.set_result(None)

        submit = self.members[node].submit
        calls = [submit(pb.Request(**call), one_done) for _ in range(self.ranks_each)]
        await done
        assert not any(call.reply.HasField("error") for call in calls), calls[0].reply

    def gather(self, name, _):
        async def gather(rank):
            meet = pb.Meet(kind=pb.Meet.ALL_GATHER, name=name.encode(), value=b"%128d" % rank)
            values = (await self.members[rank].call(pb.Request(meet=meet))).values[:]
            assert len(values) == self.size and values[rank] == meet.value

        return self._each(gather)

    def hold(self, seconds):
        """NCCL's once-a-second check on every rank, answered as RobustStore and the agent do."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for member in self.members.values():
                for _ in range(self.ranks_each):
                    assert _DUMP_KEY not in member.status.watched
            time.sleep(1)

    def troubled(self):
        return len(self.told) + sum(member.status.over for member in self.members.values())

    def epochs(self):
        """Of the servers that its members are attached to; None for those that are not."""
        statuses = [member.status for member in self.members.values()]
        return {s.welcome.epoch if s.connected else None for s in statuses}

    def kill(self, rank):
        if rank in self.members:
            self.loop.call_soon_threadsafe(self.members.pop(rank).drop)

    def told_of(self, rank):
        """When the last of its members heard of that rank's death, once all have."""
        if len(self.told) < len(self.members):
            return None
        assert {dead for _, dead in self.told.values()} == {rank}
        return max(when for when, _ in self.told.values())


class TcpCrowd:
    """The same work on TCPStore. Its calls block, so a few threads take the ranks in turn."""

    def __init__(self, index, count):
        import torch.distributed  # noqa: F401

        self.index, self.count = index, count
        self.pool = ThreadPoolExecutor(4)

    def _each(self, action):
        list(self.pool.map(action, self.ranks, self.stores))
        return time.monotonic()

    def join(self, port, size):
        self.size, self.ranks = size, range(self.index, size, self.count)
        self.stores = list(self.pool.map(lambda _: tcpstore_client(port), self.ranks))

    def meet(self):
        def arrive(rank, store):
            if rank == 0:
                store.set("id", _NCCL_ID)
            assert store.get("id") == _NCCL_ID
            if store.add("ready", 1) == self.size:
                store.set("go", "")

        self._each(arrive)
        return self._each(lambda _, store: store.wait(["go"]))

    def gather(self, name, _):
        keys = [f"{name}/{rank}" for rank in range(self.size)]

        def read(rank, store):
            values = store.multi_get(keys)
            assert len(values) == self.size and values[rank] == b"%128d" % rank

        self._each(lambda rank, store: store.set(keys[rank], b"%128d" % rank))
        return self._each(read)
