"""python -m tests.simulation [--count N] [--first SEED], or --seed SEED for one transcript."""

import argparse
import sys
import time

from tests.simulation.world import World

parser = argparse.ArgumentParser(prog="python -m tests.simulation")
parser.add_argument("--count", type=int, default=10_000, help="schedules to run")
parser.add_argument("--first", type=int, default=0, help="the seed to start from")
parser.add_argument("--seed", type=int, help="replay this schedule, with a transcript")
arguments = parser.parse_args()

if arguments.seed is not None:
    World(arguments.seed, verbose=True).run()
    sys.exit()
failed = faults = 0
for seed in range(arguments.first, arguments.first + arguments.count):
    world = World(seed)
    try:
        world.run()
    except Exception as error:
        failed += 1
        print(f"--seed {seed}: {error!r:.200}", flush=True)
    faults += world.faults
print(f"{arguments.count} schedules, {faults} faults, {failed} failed, {time.process_time():.0f} s")
sys.exit(bool(failed))
