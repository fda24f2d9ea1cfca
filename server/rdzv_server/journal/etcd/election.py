"""Which server is the writer.

Two keys decide. `leader` lives on an etcd lease, and goes when its server stops renewing that.
`epoch` names the writer's term. It has no lease, and every write is conditional on it.

- A server that finds no `leader` puts itself there. That is a challenge, and no more.
- If its challenge still stands after SURE_FOR, it writes `epoch`, and is the writer.
- A writer is sure for SURE_FOR from the start of each read that finds it in both keys. So it has
  stopped answering before any challenger starts.
- A writer that is challenged but alive puts itself back in `leader`, and stays the writer.
- A writer that resigns deletes both keys. With no `epoch`, a challenger need not wait.
- A server that has just started challenges later, since clients may not know its address yet.

So the lease says when to try, and safety does not rest on its timing. It could not: etcd revokes
a lease early if an operator says so, and older releases also do when a frozen etcd leader thaws.
"""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable

from rdzv_proto.v1.etcd_pb2 import Etcd
from rdzv_server.journal.base import JournalError, StuckError
from rdzv_server.journal.etcd.client import Client, delete, holds, put, unchanged
from rdzv_server.journal.etcd.settings import Settings

SURE_FOR = 1.0  # Servers of all versions must agree on this, so it is part of the format.
_DRIFT = 0.95  # The writer's clock may run slower than its challenger's.
_RENEW_EVERY = 0.2  # Leaves time to go round a frozen endpoint and still be sure.
_LOOK_EVERY = 0.1  # A hand-over takes up to this much longer.
# A new server delays its challenge by this much at first, and by nothing at this age. Kubernetes
# caches DNS answers for 30 s, so at that age the delay must still exceed _LOOK_EVERY.
_NEW_SERVER_DELAY, _NO_DELAY_AT_AGE = 0.4, 60.0


def _clock() -> float:
    """Unlike time.monotonic, it goes on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._ttl = client, settings.lease_ttl
        self._leader_key, self.epoch_key = settings.key("leader"), settings.key("epoch")
        self._name = f"{socket.gethostname()}, pid {os.getpid()}, {secrets.token_hex(8)}".encode()
        self._started = _clock()
        self._terms = 0
        self._lease = 0
        self._challenge = (0, 0.0)  # Its revision, and when we first saw it stand.
        self._lock = threading.Lock()  # Over changes to `term` and `_confirmed`.
        self.term = b""  # What `epoch` holds while this server is the writer.
        self._confirmed = float("-inf")
        self._closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="etcd-lease", daemon=True)
        self._keeper.start()

    def sure(self) -> bool:
        return _clock() - self._confirmed < SURE_FOR * _DRIFT

    def holds(self) -> bool:
        """After this long another server may be active, and members should go and look for it."""
        return _clock() - self._confirmed < self._ttl + SURE_FOR

    def campaign(self, wait: float) -> bool:
        """Ends this server's term if it has one, and tries for a new one."""
        self.end_term()
        deadline = _clock() + wait
        while not self._try():
            if _clock() >= deadline:
                return False
            self._closed.wait(_LOOK_EVERY)
        return True

    def _try(self) -> bool:
        client = self._client
        leader, epoch = client.read(self._leader_key, self.epoch_key)
        if not leader.mod_revision:
            age = _clock() - self._started
            time.sleep(_NEW_SERVER_DELAY * max(0.0, 1 - age / _NO_DELAY_AT_AGE))
            self._claim(unchanged(self._leader_key, 0))
            leader, epoch = client.read(self._leader_key, self.epoch_key)
        if leader.value != self._name:
            self._lease = 0
            return False
        if self._challenge[0] != leader.mod_revision:
            self._challenge = (leader.mod_revision, _clock())
        others = epoch.mod_revision and not epoch.value.startswith(self._name)
        if others and _clock() - self._challenge[1] < SURE_FOR:
            return False
        self._terms += 1
        term = b"%s, term %d" % (self._name, self._terms)
        conditions = [
            unchanged(self._leader_key, leader.mod_revision),
            unchanged(self.epoch_key, epoch.mod_revision),
        ]
        client.transact(conditions, [put(self.epoch_key, term)])
        self.term = term
        self._confirm(term)  # Not the outcome: a second copy of the request may have answered.
        if not self.holds():
            self.end_term()
        return bool(self.term)

    def _claim(self, condition: Etcd.Condition) -> None:
        lease = self._client.grant(self._ttl)
        self._lease, self._ttl = lease.id, lease.ttl  # etcd may have a higher minimum.
        self._client.transact([condition], [put(self._leader_key, self._name, lease.id)])
        self._client.proven = True

    def _confirm(self, term: bytes, restore: Callable[[], None] = lambda: None) -> None:
        asked = _clock()
        leader, epoch = self._client.read(self._leader_key, self.epoch_key)
        with self._lock:
            if term != self.term:
                return
            if epoch.value != term:
                self.term, self._confirmed = b"", float("-inf")
                return
            if leader.value == self._name:
                self._confirmed = max(self._confirmed, asked)
        if leader.value != self._name or leader.lease != self._lease:
            restore()

    def _keep(self) -> None:
        pause = _RENEW_EVERY
        while not self._closed.wait(pause):
            started = _clock()
            # Whatever is wrong, the journal's own calls meet it too, and report it.
            # ValueError is gRPC's for a channel that was closed meanwhile.
            with contextlib.suppress(StuckError, JournalError, ValueError):
                self._renew()
            pause = max(0.0, started + _RENEW_EVERY - _clock())

    def _renew(self) -> None:
        if lease := self._lease:
            self._client.renew(lease)
        if term := self.term:
            self._confirm(term, restore=lambda: self._claim(holds(self.epoch_key, term)))

    def end_term(self) -> None:
        with self._lock:
            self.term, self._confirmed = b"", float("-inf")

    def resign(self) -> None:
        again = self._closed.is_set()
        self._closed.set()
        self.end_term()
        if not again and (self._lease or self._terms):
            with contextlib.suppress(StuckError, JournalError):  # Then the lease runs out.
                leader, epoch = self._client.read(self._leader_key, self.epoch_key)
                # `epoch` first, or a standby could see it and start to wait.
                for item in (epoch, leader):
                    if item.value.startswith(self._name):
                        self._client.transact([holds(item.key, item.value)], [delete(item.key)])
