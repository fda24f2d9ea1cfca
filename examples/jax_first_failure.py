"""One JAX replica fails in its set-up. The others print its traceback and exit, and do not hang.

    for r in 0 1; do RANK=$r WORLD_SIZE=2 python examples/jax_first_failure.py --fail 1 & done; wait

Without --fail it runs to its end, however the run before it ended.
"""

import argparse
import time

import jax
import numpy as np
from jax.experimental import multihost_utils

import rdzv.adapters.jax


def set_up_communication(fail):
    if fail:
        raise RuntimeError("NCCL set-up failed: the CUDA driver is too old for this runtime")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--fail", type=int, metavar="RANK")
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()

    group = rdzv.adapters.jax.initialize(job="jax", cluster_detection_method="deactivate")
    set_up_communication(fail=group.rank == arguments.fail)
    for step in range(arguments.steps):
        total = multihost_utils.process_allgather(np.array(jax.process_index() + 1)).sum()
        print(f"generation {group.generation}, rank {group.rank}, step {step}: the sum is {total}")
        group.progress(step=step)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
