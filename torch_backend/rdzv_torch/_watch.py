"""The thread that watches one membership's collectives, and carries out `on_failure`.

Heartbeats carry its latest sample, so that nothing that torch does can hold one up.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable
from typing import NoReturn

from rdzv import _policy
from rdzv._config.settings import OnFailure
from rdzv._member import BlockingMember, announce, exit_now
from rdzv._nccl_keys import NcclKeys
from rdzv_proto.text import duration, printable
from rdzv_proto.v1.types_pb2 import Inspection, PendingOperation
from rdzv_torch import _gate, _nccl, _variables
from rdzv_torch._collectives import Collectives
from rdzv_torch._destroy import on_destroy
from rdzv_torch._dumps import Dumps
from rdzv_torch._errors import for_torch
from rdzv_torch._reports import Reports

log = logging.getLogger("rdzv")

_SAMPLE_EVERY = 1.0
_SAMPLE_EVERY_ONCE_FAILED = 0.2
_CONFIRMED_WITHIN = 0.5
_RAISES_WITHIN = 5.0  # A gloo call whose connections have been cut, if it ever does.
_TIMEOUT_WORTH_A_WAIT = 60.0

_watches: dict[object, "Watch"] = {}  # By their members' places.
os.register_at_fork(after_in_child=_watches.clear)


def stop_watching(successor: BlockingMember) -> None:
    """Before joining again: the next seal fences the old membership, and that is no failure."""
    if watch := _watches.get(successor.place):
        watch.stop()


class Watch:
    def __init__(self, member: BlockingMember, keys: NcclKeys, on_failure: OnFailure) -> None:
        assert member.status.sealed is not None
        self._rank, world_size = member.status.sealed.rank, member.status.sealed.world_size
        self.collectives = Collectives(
            lambda store: getattr(store, "_member", None) is member, world_size
        )
        self._member, self._keys, self._on_failure = member, keys, on_failure
        self._dumps = Dumps(keys, self._rank)
        self._recovers = on_failure == "recover"
        self._moved = time.monotonic()
        self._announced = self._released = self._stopped = self._has_nccl = False
        self._world_size, self._expects_destroy = world_size, False
        self._releasing: float | None = None  # Since when the policy has asked for that.
        self._cut: tuple[float, str] | None = None  # When to see if that has worked, and why.
        self._absent: frozenset[int] = frozenset()
        self._absent_since = 0.0  # The latest of them.
        self._next_look = self._looked_for_graphs = 0.0
        self._news = threading.Event()
        assert member.status.welcome is not None
        self._reports = Reports(member, self.collectives, member.status.welcome.lease_ttl)
        member.inspect_collectives = self._inspect
        member.subscribe(self.on_news)
        _watches[member.place] = self
        threading.Thread(target=self._run, name="rdzv-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        if _watches.get(self._member.place) is self:
            del _watches[self._member.place]
        if not self._member.forked:
            self._news.set()

    def give_up(self) -> None:
        """After an error. `destroy_process_group` would wait for kernels that can never end."""
        if self._recovers and not (self._released or self._member.forked):
            self._released = True
            _nccl.abort(list(self.collectives.nccl().values()))

    def expect_destroy(self) -> None:
        """The default group is on this member's store. Once that is destroyed, the rank is done."""
        if not self._expects_destroy:
            self._expects_destroy = True
            on_destroy(self._on_destroy)

    def _on_destroy(self) -> None:
        self.stop()
        status = self._member.status  # An elastic member has a next generation to go on to.
        if not (status.leaving or status.elastic or sys.is_finalizing()):
            self._member.done()

    # On the connection's threads.

    def on_news(self) -> None:
        status, asked = self._member.status, self._member.asked_to_vouch
        to_dump = self._has_nccl and self._dumps.requested
        if status.cause.kind or status.over or self._announced or asked or to_dump:
            self._news.set()

    def _inspect(self) -> Inspection:
        with _gate.enter() as admitted:
            if admitted:
                self._sample(at_any_cost=True)
                return self._reports.inspection()
        return Inspection()

    # On our own.

    def _sample(self, at_any_cost: bool = False) -> None:
        if self._reports.sample(at_any_cost):
            self._moved = time.monotonic()
            if not self._expects_destroy and self.collectives.has_default_group():
                self.expect_destroy()  # NCCL may make no call at all while it starts.

    def _run(self) -> None:
        member, welcome = self._member, self._member.status.welcome
        assert welcome is not None
        self.on_news()
        while True:
            interval = _SAMPLE_EVERY if self._releasing is None else _SAMPLE_EVERY_ONCE_FAILED
            self._pause(min(interval, welcome.heartbeat_interval / 4))
            self._news.clear()
            status = member.status
            decision = _policy.decide(status, time.monotonic())
            if self._stopped or status.leaving:
                break
            self._keys.flush()
            if failed := decision.error is not None and not self._announced:
                assert decision.error is not None
                self._announced = True
                if self._on_failure == "exit" or callable(self._on_failure):
                    self._attend_to_nccl(failed)  # It may be the last chance to dump.
                announce(member, for_torch(decision.error), self._on_failure)
            elif decision.error is None and self._announced and status.connected:
                self._announced, self._releasing = False, None
                log.warning("rdzv: that rank is alive after all, and the job goes on.")
            self._attend_to_nccl(failed)
            releases = self._on_failure in ("abort", "recover")
            # With its state lost the server can say nothing more, but NCCL's time-out may come.
            if status.over and not ((releases and decision.error) or self._has_nccl or self._cut):
                break
            with _gate.enter() as admitted:
                if admitted and not self._stopped:
                    self._sample()
                    member.vouch(self._alive)
                    if releases:
                        self._release_if_blocked(decision)
                    self._end_if_still_blocked()
        self.stop()

    def _pause(self, seconds: float) -> None:
        end, reports = time.monotonic() + seconds, self._reports
        while self.collectives.exist and reports.next_glance < end:
            if self._news.wait(reports.next_glance - time.monotonic()):
                return
            reports.glance()
        self._news.wait(end - time.monotonic())

    def _attend_to_nccl(self, failed: bool) -> None:
        with _gate.enter() as admitted:
            if admitted and not self._stopped and self.collectives.nccl():
                self._advise_and_dump(failed)

    def _advise_and_dump(self, failed: bool) -> None:
        request = self._member.request
        if not self._has_nccl and self._rank == 0:
            for conflict in _variables.conflicts(self._on_failure):
                log.warning("rdzv: %s", conflict)
        self._has_nccl = True
        self._dumps.write_if_due(failed, self.collectives.nearest_timeout())
        # Before the deadline runs out, the server must know if CUDA graphs hide the progress.
        standing = 0 < request.progress_deadline < 3 * (time.monotonic() - self._moved)
        if standing and self._looked_for_graphs < self._moved:
            self._looked_for_graphs = time.monotonic()
            self.collectives.nccl_entries()

    def _alive(self, ranks: Iterable[int], since: float) -> list[int]:
        if self._moved < since:  # Looking is not cheap.
            return []
        return self.collectives.completed_with(ranks, time.time() - (time.monotonic() - since))

    def _release_if_blocked(self, decision: _policy.Decision) -> None:
        now, after = time.monotonic(), decision.release_after
        if after is None or decision.cause is None:
            self._releasing = None
            return
        errors = set(map(_nccl.error_of, self.collectives.nccl().values())) - {"", "REMOTE_ERROR"}
        if errors and not self._recovers:  # torch's watchdog may be about to abort.
            self._end_process(f"NCCL has met an error ({min(errors)})", decision.reason)
        if self._releasing is None or decision.absent - self._absent:
            self._absent_since, self._next_look = now, 0.0
        self._releasing, self._absent = self._releasing or now, decision.absent
        if now < max(max(self._releasing, self._moved) + after, self._next_look):
            return
        self._next_look = now + after  # Looking is not cheap.
        self._sample(at_any_cost=True)
        stuck = [one for one in self.collectives.pending() if one.age >= after]
        if not (stuck := [one for one in stuck if _needs(one, decision.absent)]):
            return
        absent = decision.absent or range(self._world_size)
        if decision.presumed and len(self._alive(absent, self._absent_since)) == len(absent):
            self._next_look = now + 20 * after
            log.warning(
                "rdzv: %s. It is left alone, because collectives with the rank that the server "
                "declared dead have completed since: that rank was only cut off from the server.",
                _blocked(stuck[0]),
            )
            return
        self._sample(at_any_cost=True)
        if self._moved > now:
            return
        if not decision.final:
            # The server decides, since the rank may be back just now. Launchers then hear first.
            self._member.confirm()
            self._next_look = now + _CONFIRMED_WITHIN
            return
        self._release(stuck, decision.reason)

    def _end_process(self, trouble: str, reason: str) -> NoReturn:
        self._dumps.write()
        exit_now(
            self._member,
            f"{trouble}. Ending the process, because {reason} A broken NCCL call would return "
            "garbage with no error. `rdzv why` has more. To go on in this process instead, pass "
            "on_failure='recover', and call store.raise_if_failed() before each save.",
        )

    def _release(self, stuck: list[PendingOperation], reason: str) -> None:
        nccl, recovers = self.collectives.nccl(), self._recovers
        if not recovers and (on_nccl := [one for one in stuck if one.group in nccl]):
            self._end_process(_blocked(on_nccl[0]), reason)
        if self._released:
            return
        self._released = True
        log.error("rdzv: %s. Breaking it, because %s", _blocked(stuck[0]), reason)
        if recovers or not nccl:  # Otherwise it may yet block on NCCL.
            self._on_failure = "ignore"
        self.collectives.sockets.cut()
        if found := self.collectives.sockets.fewest():
            self._cut = time.monotonic() + _RAISES_WITHIN, reason
        if recovers and nccl:
            _nccl.abort(list(nccl.values()))
        elif not found:
            log.error("rdzv: found nothing to break. It will wait for torch's own timeout.")

    def _end_if_still_blocked(self) -> None:
        """When a connection closes, gloo does not fail the transfer that is under way on it."""
        if self._cut is None or (now := time.monotonic()) < self._cut[0]:
            return
        reason, stuck = self._cut[1], self.collectives.pending()
        if max(map(self.collectives.gloo_time_left, stuck), default=0) < _TIMEOUT_WORTH_A_WAIT:
            self._cut = None
        elif self.collectives.stood_still() < _RAISES_WITHIN:  # It may be saving what it has.
            self._cut = now + _RAISES_WITHIN, reason
        else:
            exit_now(
                self._member,
                f"{_blocked(stuck[0])}. Ending the process, because {reason} gloo cannot be "
                "released in the middle of a transfer. To have the call raise instead, give the "
                f"process group a timeout of {duration(_TIMEOUT_WORTH_A_WAIT)} or less.",
            )


def _needs(operation: PendingOperation, absent: frozenset[int]) -> bool:
    ranks = [operation.peer] if operation.HasField("peer") else operation.ranks
    return not (absent and ranks and absent.isdisjoint(ranks))


def _blocked(operation: PendingOperation) -> str:
    number = f" {operation.sequence}" if operation.sequence else ""
    if operation.HasField("peer"):
        number = f" with rank {operation.peer}"
    return (
        f"this rank has been in {printable(operation.name)}{number} for {duration(operation.age)}"
    )
