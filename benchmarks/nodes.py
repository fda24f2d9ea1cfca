"""Thousands of nodes in one process: a real relay for each, and a real session for each rank.

A rank's two threads are replaced by callbacks. With `sockets`, it reaches its relay on the real
Unix socket. Without, it calls the relay's uplink directly, which spares two files a rank.
"""

import asyncio
import gc
import math
import os
import secrets
import socket
import threading
import time

import uvloop

from rdzv._config import settings
from rdzv._protocol import frames
from rdzv._protocol.session import Session
from rdzv._relay import Relay, bind
from rdzv._relay.carrier import Carrier
from rdzv._transport.aio import AioDriver
from rdzv._transport.relayed import greeting
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Process

RANKS = 8  # On a node.
_DUMP_KEY = b"exception_dump"
_NCCL_ID = bytes(128)
_BEAT = frames.frame(frames.BEAT)
_BROADCAST, _BARRIER = pb.Meet.BROADCAST, pb.Meet.BARRIER


class _SocketNode:
    def __init__(self, loop):
        self.loop, name = loop, secrets.token_hex(8)
        self.address = frames.socket_name(os.geteuid(), name)
        self.relay = Relay(bind(name), reports_exits=False, on_loop=True)

    def connect(self, rank, hello):
        own = socket.socket(socket.AF_UNIX)
        own.connect(self.address)
        own.send(frames.frame(frames.GREETING, hello.SerializeToString()))
        self.loop.add_reader(own.fileno(), lambda: rank.received(own.recv(2**16)))
        return own

    def send(self, own, kind, data):
        own.send(frames.frame(kind, data))

    def close(self, own):
        self.loop.remove_reader(own.fileno())
        own.close()


class _DirectNode:
    def __init__(self, loop):
        self.loop, self.carrier = loop, None

    def connect(self, rank, hello):
        if self.carrier is None:
            self.carrier = Carrier(hello, AioDriver)
            self.loop.call_later(secrets.randbelow(1000) / 1000, self._tick)
        return self.carrier.add(rank, hello)

    def _tick(self):
        """Leaves out the ticks between two beats, which only look at the node's own processes."""
        uplink, now = self.carrier.uplink, time.monotonic()
        self.carrier.tick(now)
        ticks = max(1, math.ceil((uplink.beat_at - now) / uplink.tick_interval))
        self.loop.call_later(ticks * uplink.tick_interval, self._tick)

    def send(self, channel, kind, data):
        self.carrier.uplink.submit(channel, kind, data, time.monotonic())
        self.carrier.wake()

    def close(self, channel):
        self.carrier.uplink.remove(channel)
        self.carrier.wake()


class _Rank:
    """It joins, takes part in a broadcast and a barrier, and then stays."""

    __slots__ = ("crowd", "line", "node", "number", "reader", "script", "session")
    blocked = False

    def __init__(self, crowd, node, number):
        self.crowd, self.node, self.number, self.line = crowd, node, number, None
        join = pb.Join.FromString(crowd.template)
        join.rank = number
        join.process.host, join.process.pid = f"gpu-{number // RANKS}", number
        self.session = Session(join)
        self.session.prompted, self.session.joining.done = True, self._sealed
        self.dial()

    def dial(self):
        self.hang_up()
        self.reader = frames.Reader()
        self.session.opened()
        self.line = self.node.connect(self, greeting(self.crowd.server, self.session))
        self.flush()

    def hang_up(self):
        line, self.line = self.line, None
        if line is not None:
            self.node.close(line)

    def flush(self):
        session, now = self.session, time.monotonic()
        while self.line is not None and (data := session.outgoing(now)) is not None:
            self.node.send(self.line, frames.MESSAGE if session.hurried else frames.UNHURRIED, data)

    def _sealed(self):
        assert self.session.status.sealed, self.session.joining.reply
        self.crowd.sealed_at = time.monotonic()
        meet = pb.Meet(kind=_BROADCAST, name=b"id", value=None if self.number else _NCCL_ID)
        self.script = self.session.submit(pb.Request(meet=meet), self._has_id)

    def _has_id(self):
        assert self.script.reply.values == [_NCCL_ID], self.script.reply
        meet = pb.Meet(kind=_BARRIER, name=b"ready")
        self.script = self.session.submit(pb.Request(meet=meet), self._has_met)

    def _has_met(self):
        assert not self.script.reply.HasField("error"), self.script.reply
        self.script = None
        self.crowd.one_done()

    def received(self, data):
        session = self.session
        for kind, body in self.reader.feed(data):
            if kind == frames.MESSAGE:  # None of these is large enough to come in pieces.
                session.receive(body, time.monotonic())
            elif kind == frames.BEAT:
                session.prompt()
            elif kind == frames.CLOSED and not session.status.over:
                session.closed()
                self.crowd.loop.call_soon(self.dial)
                return
        if not data or session.status.over:
            self.hang_up()
        if session.status.cause.kind and self.number not in self.crowd.told:
            self.crowd.told[self.number] = time.monotonic(), session.status.cause.rank
        self.flush()

    # What a relay's uplink calls.

    def send(self, data):
        if data != _BEAT:
            self.crowd.loop.call_soon(self.received, data)
        elif self.session.status.sealed:
            self.session.prompt()
            self.flush()

    def resume_reading(self):
        pass

    def close(self):
        pass


class Nodes:
    """For a Crew. Its loop runs between calls too, so heartbeats go on."""

    def __init__(self, index, count):
        self.index, self.count = index, count
        self.nodes, self.ranks, self.told = {}, {}, {}
        self.loop = uvloop.new_event_loop()
        self.loop.set_exception_handler(self._on_error)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        gc.disable()  # Real members do not share a collector, nor its pauses.

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def _on_error(self, _, context):
        if not self._done.done():
            self._done.set_exception(context.get("exception") or RuntimeError(context))

    def boot(self, size, sockets):
        """Starts the relays, which connect only when their first rank does."""

        async def boot():
            kind = _SocketNode if sockets else _DirectNode
            self.nodes = {n: kind(self.loop) for n in range(self.index, size // RANKS, self.count)}

        self.size = size
        self._run(boot())

    def start(self, endpoint, job, run_id):
        """New ranks in the place of any earlier ones. Returns when they were sealed and had met."""
        self.server = settings.server(endpoint)
        process = Process(versions={"python": "3.11.7"})
        join = pb.Join(job=job, run_id=run_id, world_size=self.size, process=process, relayed=True)
        join.watch.append(_DUMP_KEY)
        self.template = join.SerializeToString()

        async def start():
            self._done, self._left = self.loop.create_future(), RANKS * len(self.nodes)
            self.told.clear()
            for at, node in self.nodes.items():
                for number in range(at * RANKS, (at + 1) * RANKS):
                    self.ranks[number] = _Rank(self, node, number)
                await asyncio.sleep(0)
            await self._done
            return self.sealed_at, time.monotonic()

        return self._run(start())

    def one_done(self):
        self._left -= 1
        if not self._left:
            self._done.set_result(None)

    def leave(self):
        async def leave():
            for rank in self.ranks.values():
                rank.session.leave()
                rank.flush()
            for rank in self.ranks.values():
                while not rank.session.status.over:
                    await asyncio.sleep(0.05)

        self._run(leave())

    def hold(self, seconds):
        time.sleep(seconds)

    def troubled(self):
        return len(self.told) + sum(rank.session.status.over for rank in self.ranks.values())

    def all_back_since(self, since):
        return all(rank.session.status.returned_at > since for rank in self.ranks.values())

    def last_back(self):
        return max(rank.session.status.returned_at for rank in self.ranks.values())

    def kill(self, number):
        if number in self.ranks:
            self.loop.call_soon_threadsafe(self.ranks.pop(number).hang_up)

    def told_of(self, number):
        """When the last of its ranks heard of that one's death, once all have."""
        if len(self.told) < len(self.ranks):
            return None
        assert {dead for _, dead in self.told.values()} == {number}
        return max(when for when, _ in self.told.values())
