"""One training after another on Ray's collective library, all under the same group name.

    python examples/ray_rerun.py

It starts a local Ray. However a run ends, the next one meets its own peers.
"""

import os
import signal

import numpy as np
import ray
import ray.util.collective as collective


@ray.remote(num_cpus=0)
class Trainer:
    def train(self, endpoint, rank, fault=None):
        from rdzv.adapters.ray import collective_group

        with collective_group(2, rank, group_name="train", endpoint=endpoint, job="ray") as store:
            if rank == 1 and fault == "crash":
                raise ValueError("bad batch")
            if rank == 1 and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            gradient = np.array([rank + 1.0])
            collective.allreduce(gradient, "train")
            return f"generation {store.generation}, the sum is {gradient[0]}"


def run(title, trainers, fault=None):
    endpoint = os.environ["RDZV_ENDPOINT"]
    results = [one.train.remote(endpoint, rank, fault) for rank, one in enumerate(trainers)]
    ray.wait(results, num_returns=len(results))
    try:
        print(f"{title}: {ray.get(results[0])}")
    except ray.exceptions.RayTaskError as error:
        print(f"{title}: {str(error.cause).splitlines()[0]}")


def main():
    trainers = [Trainer.remote(), Trainer.remote()]
    run("first run", trainers)
    run("rank 1 crashes", trainers, "crash")
    run("the same actors", trainers)
    run("rank 1 is killed", trainers, "kill")
    run("a new actor", [trainers[0], Trainer.remote()])


if __name__ == "__main__":
    ray.init(include_dashboard=False, ignore_reinit_error=True)
    main()
