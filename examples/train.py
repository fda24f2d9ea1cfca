"""A stock training script, with nothing of rdzv in it. docs/tutorial.md runs it.

    torchrun --nproc-per-node 2 train.py

It keeps its data and its checkpoint in the current folder.
"""

import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

CHECKPOINT = Path("checkpoint.pt")


def read_batch():
    shard = Path(f"shard-{rank}.pt")
    if not shard.exists():
        torch.save(torch.randn(32, 8), shard)
    with shard.open("rb") as file:
        return torch.load(file)


def save(step):
    if rank == 0:
        torch.save({"model": model.state_dict(), "step": step}, "checkpoint.new")
        Path("checkpoint.new").replace(CHECKPOINT)
        print(f"saved step {step}", flush=True)


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
model, last_saved = torch.nn.Linear(8, 1), 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    last_saved = saved["step"]
parallel = DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.01)
print(f"rank {rank} of {size} starts after step {last_saved}", flush=True)

for step in range(last_saved + 1, 20_001):
    batch = read_batch()
    optimizer.zero_grad()
    (parallel(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    time.sleep(0.1)  # Stands for a real model.
    if step % 100 == 0:
        save(step)

dist.destroy_process_group()
