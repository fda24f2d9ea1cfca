"""The limit on open files. Every member takes one, for its connection."""

import asyncio
import contextlib
import errno
import logging
import os
import resource

from rdzv_proto.v1 import member_pb2 as pb

log = logging.getLogger("rdzv")

_RESERVE = 512  # Kept from joiners: for the journal, the HTTP port and members that reconnect.
_LOOK_EVERY = 1.0
_REMEDY = "Raise its hard limit (`ulimit -Hn`, or LimitNOFILE= under systemd) and restart it."


class Files:
    def __init__(self) -> None:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.limit = 2**30 if soft == resource.RLIM_INFINITY else soft
        reserve = min(_RESERVE, self.limit // 2)
        self.members = self.limit - reserve
        self.connections = self.limit - reserve * 5 // 8
        self._named = f"The server's limit of {self.limit} open files"

    def refusal(self, join: pb.Join) -> str | None:
        """Why there is no room for a new joiner, if there is none."""
        size = join.elastic.min_size or join.world_size
        if size > self.members:
            return (
                f"{self._named} leaves room for {self.members} members, which is too few for a "
                f"world of {size}. {_REMEDY}"
            )
        return f"{self._named} is reached, so nobody can join. {_REMEDY}" if self._full() else None

    async def watch(self) -> None:
        """For the operator: those who cannot even connect are told nothing."""
        was_full = False
        while True:
            if (full := self._full()) and not was_full:
                log.error("%s is reached, so nobody can join. %s", self._named, _REMEDY)
            was_full = full
            await asyncio.sleep(_LOOK_EVERY)

    def _full(self) -> bool:
        # A new file gets the lowest free number, which is cheaper to learn than a count.
        try:
            lowest = os.open(os.devnull, os.O_RDONLY)
        except OSError as error:
            return error.errno in (errno.EMFILE, errno.ENFILE)
        os.close(lowest)
        return lowest > self.members + (self.limit - self.members) // 8
