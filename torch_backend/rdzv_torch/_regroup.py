"""The loop behind `generations`: join, make the group, run the block, take the group down."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store

import rdzv
from rdzv import _policy
from rdzv._config import settings
from rdzv._errors import JobFinishedError
from rdzv._member import BlockingMember, exit_now, failure_of
from rdzv_proto import stops
from rdzv_proto.text import duration, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_torch._connecting import connect
from rdzv_torch._errors import RendezvousError, for_torch
from rdzv_torch._lineage import Lineage
from rdzv_torch._store import RobustStore

log = logging.getLogger("rdzv")


@dataclass(frozen=True)
class Options:
    backend: str
    group: dict[str, Any]  # More arguments for init_process_group.
    timeout: float
    stopping: tuple[list[int], float]  # The signals, and the time for a stop.
    max_failures: int
    teardown_timeout: float


class _LeaveBlock(BaseException):
    """Not an Exception, so that the script's own handlers let it pass."""


class _Store(RobustStore):
    polled = False  # By the script itself.

    def should_stop(self, step: int) -> bool:
        self.polled = True
        # A regroup is `Generation.step`'s business, and needs no checkpoint.
        if not self._member.status.stop.regroup and super().should_stop(step):
            return not self._member.status.stop.regroup
        return False


class Generation:
    """One complete set of ranks. `with generation:` takes its process group down afterwards."""

    __module__ = "rdzv_torch"
    number: int
    rank: int
    world_size: int
    previous_rank: int | None  # None for a newcomer.
    survivors: list[int]  # The ranks that have the state from the generation before.
    store: RobustStore

    def __init__(
        self, loop: "Loop", store: _Store, previous_rank: int | None, survivors: list[int]
    ) -> None:
        self.number, self.rank, self.world_size = store.generation, store.rank, store.world_size
        self.previous_rank, self.survivors, self.store = previous_rank, survivors, store
        self._loop, self._store, self._asked = loop, store, False

    def __repr__(self) -> str:
        return f"<Generation {self.number}, rank {self.rank} of {self.world_size}>"

    def step(self, step: int) -> None:
        """Call it after each step, on every rank. It leaves the block if the job is to regroup."""
        store, member = self._store, self._store._member
        store.progress(step)
        decision = _policy.decide(member.status, time.monotonic())
        if decision.error is not None and decision.action is not _policy.Action.CONTINUE:
            member.confirm()
            raise for_torch(decision.error)
        store.raise_if_failed()
        self._loop.lineage.stepped(step)
        stop = member.status.stop
        if member.status.regather.waiting and not (self._asked or stops.is_pending(stop)):
            request = pb.StopRequest(reason="is to regroup", regroup=True)
            member.submit(pb.Request(stop=request))
        self._asked = bool(member.status.regather.waiting) and not stop.problem
        if store._group.should_stop(step) and (member.status.stop.regroup or not store.polled):
            raise _LeaveBlock

    def __enter__(self) -> "Generation":
        self._loop.entered = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        return self._loop.end(self._store, error)


def _meet_at_the_end(store: _Store, planned: bool) -> None:
    try:
        store._group.barrier("the end of `with generation`")
        return
    except rdzv.WaitTimeoutError:
        if planned:
            raise
    # Outside the handler, since this is no consequence of what another rank did.
    raise RendezvousError(
        f"Rank {store.rank} has left `with generation`, and others have not followed within the "
        "time-out. All ranks must leave the block at the same step."
    )


class Loop:
    def __init__(self, server: settings.Server, request: pb.Join, options: Options) -> None:
        self._server, self._request, self._options = server, request, options
        self.lineage, self.entered, self.over = Lineage(), False, False
        self._member: BlockingMember | None = None
        self._excepthook = sys.excepthook

    def run(self) -> Iterator[Generation]:
        try:
            while not self.over:
                if (store := self._join()) is None:
                    return
                if (generation := self._start(store)) is not None:
                    self.entered = False
                    yield generation
                    if not self.entered:
                        raise RendezvousError("Put the loop's body inside `with generation:`.")
        except BaseException as error:
            self._close(error)
            raise

    def _close(self, error: BaseException | None) -> None:
        self.over = True
        if self._member is not None:
            self._member.close_after(error)

    def _join(self) -> _Store | None:
        """None for a spare that the job has not needed."""
        limit, earlier = self._options.timeout, self._member
        if earlier is not None:
            earlier.cache.clear(2**64)
        member = BlockingMember(self._server, pb.Join.FromString(self._request.SerializeToString()))
        try:
            member.join(limit)
        except JobFinishedError as error:
            log.warning("rdzv: %s", error)
            return None
        except rdzv.RendezvousError as error:
            raise for_torch(error) from None
        if earlier is not None:
            earlier.close(wait=False)  # The join has left it.
        self._member, self._request.previous_member_id = member, member.id
        self._request.takeover = False
        if self._request.HasField("broken_by"):
            assert member.status.sealed is not None
            if member.status.sealed.generation == self.lineage.generation + 1:
                log.warning("rdzv: going on, after this: %s", member.status.previous_cause)
            else:
                log.warning("rdzv: the job had gone on without this process. See `rdzv status`.")
        self._request.ClearField("broken_by")
        store = _Store.__new__(_Store)
        Store.__init__(store)
        store._stop_settings = self._options.stopping
        store._begin(member, limit, "recover")
        return store

    def _start(self, store: _Store) -> Generation | None:
        """None if the generation has failed already."""
        self._excepthook = sys.excepthook
        try:
            all_ranks = list(
                map(Lineage.decode, store._group.all_gather("rdzv/lineage", self.lineage.encode()))
            )
            came = self.lineage.generation == max(one.generation for one in all_ranks)
            previous_rank = self.lineage.rank if came else None
            survivors = self.lineage.enter(store.generation, store.rank, all_ranks)
            if self.lineage.failures < self._options.max_failures:
                self._init(store)
                return Generation(self, store, previous_rank, survivors)
        except Exception as error:
            if self.end(store, error):
                return None
            raise
        raise RendezvousError(
            f"{printable(store.job)} has failed {self.lineage.failures} times with no new step, so "
            f"it stops. The last time, {store._member.status.previous_cause} `rdzv status` lists "
            "the others. Mend the cause, or raise max_failures."
        )

    def _init(self, store: _Store) -> None:
        backend, options = self._options.backend, self._options.group

        def init() -> None:
            rank, size = store.rank, store.world_size
            dist.init_process_group(backend, store=store, rank=rank, world_size=size, **options)

        if "nccl" in backend:  # The current CUDA device is this thread's.
            init()
        else:
            connect(store._member, init)

    def end(self, store: _Store, error: BaseException | None) -> bool:
        """After the block. Returns whether the error is dealt with."""
        planned = isinstance(error, _LeaveBlock)
        try:
            if error is None or planned:
                error = None
                store.raise_if_failed()
                # So that all finish or all regroup, and no connection closes under a collective.
                _meet_at_the_end(store, planned)
        except (rdzv.RendezvousError, dist.DistError) as late:
            if not self._goes_on(store, late):
                self._close(late)
                self._take_down(store, late)
                raise
            error = late
        goes_on = (
            self._goes_on(store, error) if error else planned and store._member.status.stop.regroup
        )
        if goes_on and error is not None:
            self._note_failure(store, error)
        elif not goes_on:
            self._close(error)  # Before its connections close, so that the cause is known first.
        self._take_down(store, error)
        return goes_on or error is None

    def _goes_on(self, store: _Store, error: BaseException) -> bool:
        decision = _policy.decide(store._member.status, time.monotonic())
        if not isinstance(error, Exception) or decision.action is _policy.Action.STOP:
            return False
        # After a broken collective any error may come of its garbage.
        failure, broken = failure_of(error), decision.error is not None and decision.final
        return broken or (failure is not None and failure.consequence)

    def _note_failure(self, store: _Store, error: BaseException) -> None:
        failure = failure_of(error)
        assert failure is not None
        self._request.broken_by.CopyFrom(
            pb.Failure(summary=failure.summary, exception=failure.exception, consequence=True)
        )
        self.lineage.failures += 1
        log.warning("rdzv: regrouping, since generation %d has failed.", store.generation)

    def _take_down(self, store: _Store, error: BaseException | None) -> None:
        limit, watch = self._options.teardown_timeout, store._watch
        text = f"ending the process, since its process group is not down after {duration(limit)}."
        overrun = threading.Timer(limit, exit_now, [store._member, text])
        overrun.daemon = True
        overrun.start()
        try:
            if watch is not None:
                watch.stop()
                if error is not None:  # This also releases the peers that wait for this rank.
                    watch.collectives.sockets.cut()
                    watch.give_up()
            if dist.is_initialized():
                dist.destroy_process_group()
            # A failed init advances torch's names for groups, which a newcomer's would not match.
            dist.distributed_c10d._world.group_count = 0
            if getattr(sys.excepthook, "__module__", "") == dist.distributed_c10d.__name__:
                sys.excepthook = self._excepthook  # Each init wraps it once more.
        finally:
            overrun.cancel()
