"""Shares a NCCL unique id, as a CuPy program must before it can make a communicator.

    for r in 0 1; do RANK=$r WORLD_SIZE=2 python examples/nccl_unique_id.py & done; wait

The id belongs to this generation, so a rerun cannot pick up the last run's and hang on it.
With --cupy it makes a real communicator, on one GPU a rank. Without, 128 random bytes stand in.
"""

import argparse
import hashlib
import os

import rdzv


def with_cupy(group):
    import cupy
    from cupy.cuda import nccl

    cupy.cuda.Device(group.rank % cupy.cuda.runtime.getDeviceCount()).use()
    own = nccl.get_unique_id()  # Bytes, or in older versions a tuple of C chars.
    shared = group.broadcast("nccl-id", bytes(b % 256 for b in own) if group.rank == 0 else None)
    if isinstance(own, tuple):
        shared = tuple(memoryview(shared).cast("b" if min(own) < 0 else "B"))
    communicator = nccl.NcclCommunicator(group.world_size, shared, group.rank)
    print(f"rank {communicator.rank_id()} has its communicator")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cupy", action="store_true")
    arguments = parser.parse_args()
    with rdzv.join(job="nccl-id") as group:
        if arguments.cupy:
            with_cupy(group)
        else:
            shared = group.broadcast("nccl-id", os.urandom(128) if group.rank == 0 else None)
            print(f"rank {group.rank} has the id {hashlib.sha256(shared).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
