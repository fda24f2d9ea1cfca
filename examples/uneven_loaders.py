"""One rank's loader is a batch short, and the job hangs. `rdzv why` says how.

    for r in 0 1 2; do RANK=$r WORLD_SIZE=3 python examples/uneven_loaders.py & done
    sleep 10; rdzv why loaders; rdzv abort loaders; wait

The last rank starts the next epoch, and waits for its shared seed. Rank 0 would set it, but sits
in an all-reduce that the last rank will never enter. With --poll the rank polls for the seed.
"""

import argparse
import time

import torch
import torch.distributed as dist

from rdzv_torch import RobustStore


def shared_seed(store, epoch, poll):
    key = f"shared-seed/{epoch}"
    if store.rank == 0:
        store.set(key, str(torch.seed()))
    while poll and not store.check([key]):
        time.sleep(0.05)
    return int(store.get(key))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--poll", action="store_true")
    arguments = parser.parse_args()
    with RobustStore(job="loaders") as store:
        dist.init_process_group("gloo", store=store, rank=store.rank, world_size=store.world_size)
        batches = 9 if store.rank == store.world_size - 1 else 10  # The bug.
        for epoch in range(2):
            torch.manual_seed(shared_seed(store, epoch, arguments.poll))
            for _ in range(batches):
                gradient = torch.randn(8)
                dist.all_reduce(gradient)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
