"""train.py CHECKPOINT: stock data-parallel training that resumes where it was."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

checkpoint, steps = Path(sys.argv[1]), int(os.environ.get("STEPS", "600"))
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()

model, first = torch.nn.Linear(8, 1), 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    first = saved["step"]
parallel = DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.01)
print(f"rank {rank} of {size} starts at step {first}", flush=True)

for step in range(first + 1, steps + 1):
    batch = torch.randn(32, 8)
    optimizer.zero_grad()
    (parallel(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    time.sleep(0.1)  # Stands for a real model, and leaves you time to delete a pod.
    if rank == 0 and step % 10 == 0:
        torch.save({"model": model.state_dict(), "step": step}, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
        print(f"saved step {step}", flush=True)

dist.destroy_process_group()
print(f"rank {rank} is done", flush=True)
