"""The limit on open files. Every member takes one for its stream, and one for its presence."""

import asyncio
import contextlib
import errno
import logging
import math
import os
import resource
import time

from rdzv_proto import run_ids
from rdzv_proto.v1 import member_pb2 as pb

log = logging.getLogger("rdzv")

_RESERVE = 512  # Kept from joiners: for the journal, the HTTP port and members that reconnect.
_OWN = 32  # An idle server has about 24 open.
_LOOK_EVERY = 1.0
_WARN_EVERY = 600.0
_OPEN = "/proc/self/fd"
_REMEDY = "Raise its hard limit (`ulimit -Hn`, or LimitNOFILE= under systemd) and restart it."


class Files:
    def __init__(self) -> None:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.limit = 2**30 if soft == resource.RLIM_INFINITY else soft
        reserve = min(_RESERVE, self.limit // 2)
        self.connections = self.limit - reserve * 5 // 8
        self._most = self.limit - reserve * 7 // 8  # With the server's own files.
        self.members = max(0, self._most - max(reserve // 8, _OWN))
        self._named = f"The server's limit of {self.limit} open files"
        self._reached = f"{self._named} is reached, so nobody can join. {_REMEDY}"
        self._full = False
        self._counted = self._warn_at = 0.0

    def refusal(self, join: pb.Join) -> str | None:
        """Why there is no room for a new joiner, if there is none."""
        size = join.elastic.min_size or join.world_size
        # How many ranks share a relay is not known. A launcher has one to itself.
        if size > self.members and (not join.relayed or join.job.endswith(run_ids.LAUNCHERS)):
            return (
                f"{self._named} leaves room for {self.members} members, which is too few for a "
                f"world of {size}. {_REMEDY}"
            )
        if _lowest_free() <= self._most:  # Counting can take a walk over every file.
            return None
        self._note(full=True)
        return self._reached

    def room_for_presences(self, size: int) -> bool:
        """For a job of that size. They get only a part, since later jobs need files too."""
        streams = max(_lowest_free(), self._counted, size)  # Its own may all be open already.
        needed = int(2 * (streams + size) + _RESERVE)
        if needed > self.limit and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY
            log.warning(
                "%s is below the %d that would give a job of %d members second connections. A rank "
                "that holds the GIL through a reset or a restart may be taken for dead. %s",
                *(self._named, needed, size, _REMEDY),
            )
        return needed <= self.limit

    async def watch(self) -> None:
        """For the operator: those who cannot even connect are told nothing."""
        warn_at = 0.0
        while True:
            self._counted = _open_files()
            self._note(full=self._counted > self._most)
            if self._counted > 0.8 * self._most and time.monotonic() >= warn_at:
                warn_at = time.monotonic() + _WARN_EVERY
                log.warning("%s is over 80%% used. %s", self._named, _REMEDY)
            await asyncio.sleep(_LOOK_EVERY)

    def _note(self, full: bool) -> None:
        if full and not self._full:
            log.error("%s", self._reached)
        self._full = full


def _lowest_free() -> float:
    """The number that a new file would get. At least this many are open."""
    try:
        lowest = os.open(os.devnull, os.O_RDONLY)
    except OSError as error:
        return math.inf if error.errno in (errno.EMFILE, errno.ENFILE) else 0
    os.close(lowest)
    return lowest


def _open_files() -> float:
    try:
        return os.stat(_OPEN).st_size or len(os.listdir(_OPEN))  # Linux 6.2 made the size a count.
    except OSError:
        return _lowest_free()
