"""A one-node etcd as a peer, through plain unary calls from Python."""

import grpc

from rdzv_proto.v1.etcd_pb2 import Etcd as Wire
from tests.support.etcd import Etcd


class EtcdPeer:
    def __init__(self, processes):
        self._channel = grpc.insecure_channel(Etcd(processes).endpoints)
        self._put = self._channel.unary_unary("/etcdserverpb.KV/Put")
        self._range = self._channel.unary_unary("/etcdserverpb.KV/Range")

    def set(self, key, value):
        self._put(Wire.Put(key=key.encode(), value=value).SerializeToString())

    def get(self, key):
        reply = self._range(Wire.Range(key=key.encode()).SerializeToString())
        return Wire.Items.FromString(reply).items[0].value

    def add(self, key, amount):
        """etcd has no counter. One durable put is the least that one would cost."""
        self.set(key, b"%d" % amount)
