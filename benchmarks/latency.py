"""Single calls: beside a bare gRPC stream, a bare commit, TCPStore and etcd.

The sides take turns in short bursts, so that all of them see the same moods of the machine.
"""

import itertools
import queue
import sqlite3

import grpc

from benchmarks.etcd_peer import EtcdPeer
from benchmarks.harness import Crew, default_server, rig, tcpstore_client, tcpstore_server, timed
from benchmarks.report import Row
from rdzv_torch import RobustStore

_VALUE = b"v" * 128
_READERS = 7
_ECHO = """
import grpc, uvloop

async def echo(_, call):
    while isinstance(data := await call.read(), bytes):
        await call.write(data)

async def main():
    server = grpc.aio.server(options=[("grpc.http2.bdp_probe", 0)])
    handlers = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bare", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print("port", port)
    await server.wait_for_termination()

uvloop.run(main())
"""


def _bare_stream(processes):
    """An echo, with the same gRPC APIs, event loop and options as ours."""
    port = processes.python(_ECHO).expect(r"port (\d+)")[1]
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.http2.bdp_probe", 0)])
    requests = queue.SimpleQueue()
    replies = channel.stream_stream("/bare/Echo")(iter(requests.get, None))
    return lambda keep=channel: (requests.put(_VALUE), next(replies))


def _bare_commit(folder):
    database = sqlite3.connect(folder / "bare.db", isolation_level=None)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t(v)")
    return lambda: database.execute("INSERT INTO t VALUES (?)", [_VALUE])


def _in_turns(actions, turns, burst=50):
    samples = {name: [] for name in actions}
    for turn in range(turns + 1):
        for name, action in actions.items():
            times = [timed(action) for _ in range(burst)]
            samples[name] += times if turn else []  # The first turn warms up.
    return samples


def _against(work, ours, peer, theirs, factor):
    row = Row(work, "s", ours, peer, theirs, f"within {factor} times")
    row.met, row.note = row.ratio <= factor, f"{row.ratio:.2f} times"
    return row


def run(quick):
    with rig() as processes:
        server = default_server(processes)
        store = RobustStore(server.endpoint, "latency", 0, 1)
        tcp = tcpstore_client(tcpstore_server(processes)[1])
        stream, commit = _bare_stream(processes), _bare_commit(processes.folder)
        actions = {"stream": stream, "durable": lambda: (stream(), commit())}
        peers = {"TCPStore (in memory)": tcp, "etcd, unary gRPC": EtcdPeer(processes)}
        for name, client in {"rdzv": store, **peers}.items():
            client.set("key", _VALUE)
            actions[name, "get"] = lambda client=client: client.get("key")
            actions[name, "add"] = lambda client=client: client.add("count", 1)
        times = _in_turns(actions, 4 if quick else 60)
        store.close()
        rows = [
            _against("one `get`", times["rdzv", "get"], "a bare stream", times["stream"], 1.5),
            _against("one `add`", times["rdzv", "add"], "that and a commit", times["durable"], 1.5),
            *_overwrites(server, 20 if quick else 300),
        ]
        for call, peer in itertools.product(["get", "add"], peers):
            row = Row(f"one `{call}`", "s", times["rdzv", call], peer, times[peer, call])
            row.note = f"{row.ratio:.2f} times"
            rows.append(row)
        return rows


class Reader:
    def __init__(self, index, count):
        self.rank = index + 1

    def join(self, endpoint):
        import threading

        import rdzv

        def join():
            self.group = rdzv.join(endpoint, "overwrite", self.rank, _READERS + 1)

        self.joining = threading.Thread(target=join)
        self.joining.start()

    def read(self, key, how):
        self.joining.join()
        if how == "wait":
            self.group.wait([key])
        return self.group.get(key)


def _overwrites(server, count):
    """Each time a new key that the other seven ranks, in processes of their own, have just read."""
    rows = []
    with Crew(Reader, _READERS) as readers:
        readers.join(server.endpoint)
        writer = server.join(0, _READERS + 1, "overwrite")
        # No digits: after one recall, keys that differ only in a number are no longer lent.
        names = map("".join, itertools.product("abcdefghij", repeat=4))
        for how, label in [("get", "read with `get`"), ("wait", "hold under a read lease")]:
            plain, over = [], []
            for key in itertools.islice(names, count):
                writer.set(key, _VALUE)
                readers.read(key, how)
                over.append(timed(lambda key=key: writer.set(key, b"new")))
                assert set(readers.read(key, "get")) == {b"new"}
                plain.append(timed(lambda key=key: writer.set(key + "!", _VALUE)))
            work = f"overwriting a key that {_READERS} ranks {label}"
            rows.append(_against(work, over, "our plain `set`", plain, 3))
        writer.close()
    return rows
