"""The stages of a pipeline disagree on the number of steps. `rdzv why` says where each one is.

    for r in 0 1 2; do RANK=$r WORLD_SIZE=3 python examples/pipeline_steps.py & done
    sleep 10; rdzv why pipeline; rdzv abort pipeline; wait

The middle stage stops a step early and waits for the loss. The first is left in a send, and the
last in a receive. With RDZV_PROGRESS_DEADLINE=10 the job ends by itself, and says why.
"""

import torch
import torch.distributed as dist

from rdzv_torch import RobustStore


def main():
    with RobustStore(job="pipeline") as store:
        stage, last = store.rank, store.world_size - 1
        dist.init_process_group("gloo", store=store, rank=stage, world_size=store.world_size)
        steps = 4 if stage == 1 else 5  # The bug.
        activations = torch.ones(8)
        for step in range(steps):
            store.progress(step=step, phase="forward")
            if stage > 0:
                dist.recv(activations, stage - 1)
            activations = activations.tanh()
            if stage < last:
                dist.send(activations, stage + 1)
        store.progress(phase="loss")
        dist.broadcast(activations.sum(), last)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
