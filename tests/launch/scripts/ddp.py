"""A stock DDP script that resumes from a checkpoint. It knows nothing of rdzv.

It trains until a file named `stop` appears, and fails on a rank for which there is `fail-RANK`.
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
model, step, checkpoint = torch.nn.Linear(4, 1), 0, Path("checkpoint.pt")
if checkpoint.exists():
    saved = torch.load(checkpoint, weights_only=True)
    model.load_state_dict(saved["model"])
    step = saved["step"]
resumed, parallel = step, DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

stop = torch.zeros(1)
while not stop:
    if Path(f"fail-{rank}").exists():
        raise ValueError("bad batch")
    parallel(torch.ones(2, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if rank == 0:
        torch.save({"model": model.state_dict(), "step": step}, f"draft-{os.getpid()}")
        os.replace(f"draft-{os.getpid()}", checkpoint)
    stop[0] = Path("stop").exists()
    dist.all_reduce(stop)
    if step == resumed + 1:
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        print(f"training: rank={rank} world={world} resumed={resumed} restarts={restarts}")
    time.sleep(0.1)
dist.destroy_process_group()
print(f"done: rank={rank} step={step}")
