"""What this process says of itself when `rdzv why` asks."""

from rdzv_proto.v1.types_pb2 import Inspection


def inspect() -> Inspection:
    return Inspection()
