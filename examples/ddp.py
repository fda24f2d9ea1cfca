"""DistributedDataParallel on a RobustStore.

    for r in 0 1; do RANK=$r WORLD_SIZE=2 python examples/ddp.py & done; wait

Run it again, or kill it and run it again: each run gets a new generation.
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from rdzv_torch import RobustStore


def main():
    with RobustStore(job="ddp") as store:
        dist.init_process_group("gloo", store=store, rank=store.rank, world_size=store.world_size)
        torch.manual_seed(store.rank)
        model = DistributedDataParallel(torch.nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(50):
            x = torch.randn(32, 1)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), 3 * x).backward()
            optimizer.step()
            store.progress(step=step)
        weight = model.module.weight.item()
        print(f"generation {store.generation}, rank {store.rank}: the weight is {weight:.2f}")
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
