"""train.py CHECKPOINT: data-parallel training that resumes where it was."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

try:
    from rdzv_torch import should_stop
except ImportError:  # Behind the sidecar, the image holds nothing of rdzv.

    def should_stop(step):
        return False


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
    stopping = should_stop(step)  # On every rank at once, before a pod is evicted or added.
    if rank == 0 and (stopping or step % 10 == 0):
        torch.save({"model": model.state_dict(), "step": step}, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
        print(f"saved step {step}", flush=True)
    if stopping:
        print(f"rank {rank} stops at step {step}", flush=True)
        break
else:
    print(f"rank {rank} is done", flush=True)

dist.destroy_process_group()
