"""The ranks of a node race for a vendor library's mutex at start-up, and some time out.

    for r in $(seq 0 7); do RANK=$r WORLD_SIZE=8 python examples/vendor_mutex.py & done; wait

rdzv's lock lets them in one at a time, in the order in which they came. --no-lock shows the race.
"""

import argparse
import contextlib
import fcntl
import tempfile
import time
from pathlib import Path

import rdzv


def vendor_init():
    """Stands in for a library that takes a host-wide mutex, and has little patience."""
    with Path(tempfile.gettempdir(), "vendor-library.mutex").open("a") as mutex:
        deadline = time.monotonic() + 0.5
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(mutex, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise TimeoutError("the vendor library could not get its mutex")
            time.sleep(0.01)
        time.sleep(0.3)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-lock", action="store_true")
    arguments = parser.parse_args()
    with rdzv.join(job="vendor") as group:
        if arguments.no_lock:
            vendor_init()
        else:
            with group.lock("device-init", scope="host", timeout=120):
                vendor_init()
        group.barrier("ready")
        print(f"rank {group.rank} is ready")


if __name__ == "__main__":
    main()
