"""Saves in torch's background process, which makes an env:// group of its own on MASTER_ADDR."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

if __name__ == "__main__":
    dist.init_process_group("gloo")
    saving = checkpoint.async_save(
        {"weight": torch.ones(4)},
        checkpoint_id="saved",
        async_checkpointer_type=AsyncCheckpointerType.PROCESS,
    )
    saving.result()
    dist.barrier(dist.new_group())  # The first group's store still works.
    print(f"saved, with master {os.environ['MASTER_ADDR']}")
    dist.destroy_process_group()
