"""How much memory this process may use, and how much of that the jobs' keys get by default."""

import contextlib
import logging
import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rdzv_proto.text import size

log = logging.getLogger("rdzv")

_OWN = 128 * 2**20  # An idle server, and the messages that it is handling.
_OWN_ADDRESSES = 640 * 2**20  # What its threads map beyond that, and never touch.
# Reading ahead and a snapshot can each hold a second copy of a value, and members take the rest.
_SHARES = 3
_LEAST = 16 * 2**20


class Memory(NamedTuple):
    bytes: int
    source: str

    @property
    def for_keys(self) -> int:
        return max((self.bytes - _OWN) // _SHARES, _LEAST)


def available(root: Path = Path("/")) -> Memory:
    limits = [Memory(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "the machine")]
    limits += [Memory(limit, "its cgroup") for limit in _cgroup_limits(root)]
    for kind, unusable, source in (
        (resource.RLIMIT_DATA, 0, "`ulimit -d`"),
        (resource.RLIMIT_AS, _OWN_ADDRESSES, "`ulimit -v`"),
    ):
        if (soft := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(Memory(max(soft - unusable, 0), source))
    return min(limits)


def log_total(total: int) -> None:
    have = available()
    text = (
        f"Jobs may store {size(total)} in all, or less if the disk has no room for that. "
        f"The memory is {size(have.bytes)}, by {have.source}."
    )
    if total > have.for_keys:
        log.warning("%s It can run out with --max-total-bytes over %s.", text, size(have.for_keys))
    else:
        log.info("%s", text)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of its group and all above it. In a container the path may name groups that are not shown."""
    table = root / "proc/self/cgroup"
    for line in table.read_text(errors="replace").splitlines() if table.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, names = "", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, names = "memory", ["memory.limit_in_bytes"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in names:
                with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit.
                    yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())
