"""Thousands of ranks in one thread: real streams, each of which can be made to misbehave."""

import asyncio
import contextlib
import threading
import time

import grpc

from rdzv._protocol.session import Session, ignore
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Inspection, Process, Progress
from tests.support import until


class _Rank:
    def __init__(self, call, join):
        self.call, self.session = call, Session(join)
        self.wake, self.stalled = asyncio.Event(), False
        self.inspection = Inspection()
        self.session.opened()
        self.tasks = [asyncio.create_task(self._write()), asyncio.create_task(self._read())]

    async def _write(self):
        session, loop = self.session, asyncio.get_running_loop()
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while not (session.status.over or self.stalled):
                self.wake.clear()
                if session.inspect:
                    inspection = Inspection(progress=session.progress())
                    inspection.MergeFrom(self.inspection)
                    session.answer_inspection(inspection)
                if (data := session.outgoing(time.monotonic())) is not None:
                    await self.call.write(data)
                    continue
                timer = loop.call_later(
                    min(session.heartbeat_due - time.monotonic(), 3600), self.wake.set
                )
                await self.wake.wait()
                timer.cancel()

    async def _read(self):
        with contextlib.suppress(grpc.RpcError):
            async for data in self.call:
                self.session.receive(data, time.monotonic())
                self.wake.set()


class Swarm:
    """Joins `ranks`, all by default, eight to a host. If that is all, it waits for the seal."""

    def __init__(self, endpoint, job, size, ranks=None, host="gpu-{:02}", token=None, **join):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

        async def start():
            self._channel = grpc.aio.insecure_channel(
                endpoint, [("grpc.max_receive_message_length", -1)]
            )
            attach = self._channel.stream_stream("/rdzv.v1.Rendezvous/Attach")
            metadata = [("authorization", f"Bearer {token}")] if token else []
            self._ranks = {}
            for rank in range(size) if ranks is None else ranks:
                process = Process(host=host.format(rank // 8), pid=4400 + rank % 8)
                request = pb.Join(job=job, rank=rank, world_size=size, process=process, **join)
                self._ranks[rank] = _Rank(attach(metadata=metadata), request)

        self._run(start())
        if ranks is None:
            self.await_seal()

    def await_seal(self):
        until(lambda: all(rank.session.status.sealed for rank in self._ranks.values()), "the seal")

    def await_replies(self):
        sessions = [rank.session for rank in self._ranks.values()]
        until(lambda: not any(session.unanswered() for session in sessions), "the replies")
        assert not any(session.status.over for session in sessions)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _each(self, ranks, act):
        async def work():
            for number in ranks:
                act(self._ranks[number])
                self._ranks[number].wake.set()

        self._run(work())

    def progress(self, ranks, step, phase=""):
        def act(rank):
            rank.session.progress = lambda: Progress(step=step, phase=phase)
            rank.session.heartbeat_due = 0

        self._each(ranks, act)

    def block(self, ranks, key):
        keys = pb.Keys(keys=[key.encode()])
        now = time.monotonic()
        self._each(ranks, lambda rank: rank.session.submit(pb.Request(get=keys), ignore, now))

    def train(self, ranks):
        """Its step goes up with the time, until `progress` sets another."""

        def progress():
            return Progress(step=int(10 * (time.monotonic() - started)))

        started = time.monotonic()
        self._each(ranks, lambda rank: setattr(rank.session, "progress", progress))

    def answer(self, ranks, inspection):
        self._each(ranks, lambda rank: setattr(rank, "inspection", inspection))

    def stall(self, ranks):
        """For good. The transport goes on answering."""
        self._each(ranks, lambda rank: setattr(rank, "stalled", True))

    def drop(self, ranks):
        self._each(ranks, lambda rank: rank.call.cancel())

    def leave(self, ranks):
        self._each(ranks, lambda rank: rank.session.leave())
        until(lambda: all(self._ranks[rank].session.status.over for rank in ranks), "the leave")

    def fail(self, rank, summary, traceback=""):
        failure = pb.Failure(summary=summary, traceback=traceback)
        self._each([rank], lambda rank: rank.session.leave(failure))
        until(lambda: self._ranks[rank].session.status.over, "the failure to be stored")

    def close(self):
        async def stop():
            tasks = [task for rank in self._ranks.values() for task in rank.tasks]
            for rank in self._ranks.values():
                rank.call.cancel()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._channel.close()

        if self._thread.is_alive():
            self._run(stop())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
