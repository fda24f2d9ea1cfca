"""RobustStore: a Group with torch's names, signatures and error types."""

import contextlib
import functools
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, ParamSpec, TypeVar

import torch.distributed as dist
from torch._C._distributed_c10d import Store

import rdzv
from rdzv import _policy
from rdzv._config import evidence, settings
from rdzv._config.settings import OnFailure, Path, StopOn, Timeout, Way, seconds
from rdzv._group import Text, all_bytes, to_bytes
from rdzv._member import BlockingMember
from rdzv._nccl_keys import DUMP_KEY, REPORT_WAIT, NcclKeys
from rdzv_proto.text import command
from rdzv_torch import _gloo, _nccl, _reuse, _variables, _wording
from rdzv_torch._backends import innermost
from rdzv_torch._errors import RendezvousError, for_torch
from rdzv_torch._watch import Watch, stop_watching

P = ParamSpec("P")
T = TypeVar("T")

# Where gloo publishes a rank's address in the default process group.
_DEFAULT_GROUP_KEY = re.compile(r"(?:^|/)0//\w+//0/(\d+)$")
_OF_THE_MEMBERSHIP = ("_group", "_member", "_cache", "_guard", "_nccl_keys")
_LONGEST = timedelta(days=365 * 100)

# torch holds only the C++ half of a store, and would go on calling a Python half that is gone.
# Nothing tells when torch lets go, so a store and its clones are kept until their membership ends.
_pinned: dict[BlockingMember, list["RobustStore"]] = {}


def _unpin_closed() -> None:
    if not dist.is_initialized():
        for member in list(_pinned):
            if member.status.over:
                _pinned.pop(member, None)


def _working_store(place: object) -> "RobustStore | None":
    """The store of the default process group, if that has this place and has not failed."""
    store = innermost(dist.distributed_c10d._get_default_store()) if dist.is_initialized() else None
    if not isinstance(store, RobustStore) or store._deferred is not None:
        return None
    member = store._member
    healthy = not (member.forked or member.status.over or member.status.ended)
    return store if healthy and member.place == place else None


def _torch_errors(method: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(method)
    def translated(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except rdzv.RendezvousError as error:
            raise for_torch(error) from None

    return translated


class RobustStore(Store):
    """A `torch.distributed.Store` on an rdzv server. Returns once a new generation is sealed.

    It takes the arguments of `rdzv.join`, and serves one `init_process_group`. While the default
    process group works on the same job and rank, a new store stands for that group's, and joins
    only at its first use after `destroy_process_group`.

    `on_failure` (RDZV_ON_FAILURE) says what happens outside the store once the generation has
    failed or is fenced. "abort", the default, breaks a collective that then stays blocked: on gloo
    it raises, and on NCCL the process ends. "recover" breaks it on NCCL too: see `raise_if_failed`.
    "exit" ends the process with status 1, "ignore" only logs, and a callable is called with the
    error, once, on a thread of rdzv's.
    """

    __module__ = "rdzv_torch"
    _watch: "Watch | None" = None
    _way = Way.CALL
    _stop_settings: tuple[list[int], float] = [], 0.0
    _deferred: tuple[BlockingMember, OnFailure] | None = None  # A join that has yet to be made.

    @_torch_errors
    def __init__(
        self,
        endpoint: str | None = None,
        job: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        run_id: str | None = None,
        timeout: Timeout | None = None,
        takeover: bool = False,
        progress_deadline: Timeout | None = None,
        lease_ttl: Timeout | None = None,
        on_failure: OnFailure | None = None,
        stop_on: StopOn | None = None,
        token: str | None = None,
        token_file: Path | None = None,
        tls: bool | None = None,
        tls_ca: Path | None = None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
    ) -> None:
        super().__init__()
        on_failure = settings.on_failure(on_failure)
        _variables.set_defaults(on_failure)  # Before gRPC has threads that may be reading them.
        server = settings.server(endpoint, token, token_file, tls, tls_ca, tls_cert, tls_key)
        request = settings.process_join(
            server, self._way, job, rank, world_size, run_id, takeover, progress_deadline
        )
        request.lease_ttl = settings.lease_ttl(lease_ttl)
        request.watch.append(DUMP_KEY)
        self._stop_settings = settings.stop_on(stop_on), settings.stop_timeout()
        member, limit = BlockingMember(server, request), settings.timeout(timeout)
        if (working := _working_store(member.place)) is None:
            self._join(member, limit, on_failure)
            return
        # As when a notebook's cell is run again. A join would end the working group's membership,
        # and torch would then refuse the new store all the same.
        self._deferred, self._joining = (member, on_failure), threading.Lock()
        self.set_timeout(limit)
        _pinned[working._member].append(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in _OF_THE_MEMBERSHIP and "_joining" in vars(self):
                return getattr(self._stand_in(), name)
            raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")

    def _stand_in(self) -> "RobustStore":
        """The working group's store while there is one. After that this one, which joins now."""
        with self._joining:
            if self._deferred is not None:
                member, on_failure = self._deferred
                if (working := _working_store(member.place)) is not None:
                    return working
                fresh = BlockingMember(member.server, member.request)
                self._join(fresh, self._timeout().total_seconds(), on_failure)
                self._deferred = None
        return self

    def _join(self, member: BlockingMember, limit: float, on_failure: OnFailure) -> None:
        server, request = member.server, member.request
        stop_watching(member)
        try:
            with evidence.kept_fresh(request, member.amend):
                member.join(limit)
        except rdzv.RendezvousError as error:
            raise _wording.of_join(error, server, request.world_size, limit) from None
        self._begin(member, limit, on_failure)

    def _begin(self, member: BlockingMember, limit: float, on_failure: OnFailure) -> None:
        self._adopt(rdzv.Group(member, limit), limit)
        self._group._listen(*self._stop_settings)
        _nccl.end_at_exit(RobustStore)
        self._watch = Watch(member, self._nccl_keys, on_failure)

    def _adopt(self, group: rdzv.Group, timeout: Timeout) -> None:
        self._group, self._member, self._cache = group, group._member, group._member.cache
        self._guard, self._nccl_keys = _reuse.Guard(), NcclKeys(self._member)
        self.set_timeout(timeout)
        if self._member not in _pinned:
            _unpin_closed()
        _pinned.setdefault(self._member, []).append(self)

    @classmethod
    def _by(cls, way: Way, *arguments: Any, **options: Any) -> "RobustStore":
        """The constructor, for our own callers."""
        store = cls.__new__(cls)
        store._way = way
        cls.__init__(store, *arguments, **options)
        return store

    @classmethod
    def _on(cls, group: rdzv.Group, timeout: Timeout) -> "RobustStore":
        """A store for a group that has joined already."""
        store = cls.__new__(cls)
        Store.__init__(store)
        store._adopt(group, timeout)
        return store

    def __repr__(self) -> str:
        return repr(self._group).replace("rdzv.Group", "RobustStore")

    def __reduce__(self) -> NoReturn:
        raise TypeError("A RobustStore stands for one process. Make one in each, after it starts.")

    @property
    def generation(self) -> int:
        return self._group.generation

    @property
    def job(self) -> str:
        return self._group.job

    @property
    def rank(self) -> int:
        return self._deferred[0].request.rank if self._deferred else self._group.rank

    @property
    def world_size(self) -> int:
        return self._deferred[0].request.world_size if self._deferred else self._group.world_size

    @property
    def host(self) -> str:
        return self._member.server.endpoints[0].host

    @property
    def port(self) -> int:
        return self._member.server.endpoints[0].port

    # torch.distributed.Store. The timeout lives in the C++ half, where PrefixStore changes it.

    def set_timeout(self, timeout: Timeout) -> None:
        super().set_timeout(timedelta(seconds=min(seconds(timeout), _LONGEST.total_seconds())))

    def _timeout(self) -> timedelta:
        return self.timeout  # type: ignore[attr-defined,no-any-return]

    @_torch_errors
    def set(self, key: Text, value: Text) -> None:
        if self._nccl_keys.owns(name := to_bytes(key)):
            self._nccl_keys.set(name, to_bytes(value))
            if self._watch is not None:
                self._watch.on_news()
            return
        of_a_group, listener = self._admit(key), _gloo.listener(value)
        if self._watch is not None and (listener or of_a_group):
            self._watch.collectives.readings.begin_gloo()
        if listener is None:
            self._group.set(name, value, self._timeout())
            return
        if self._watch is not None:
            self._watch.collectives.sockets.note(key, listener)
        peers = min(_gloo.group_size(to_bytes(value)), self.world_size)
        self._group._publish(key, value, self._timeout(), peers)

    def _admit(self, key: Text) -> bool:
        """Whether the default group, or one under it, exchanges addresses by this key."""
        if (prefix := _reuse.prefix_of(key)) is None:
            return False
        if self._guard.is_spent(prefix):
            raise RendezvousError(
                f"This RobustStore ({self.job}, generation {self.generation}) has already served "
                "an init_process_group, and the new group would read the old one's addresses. "
                "Make a new RobustStore for each, or use init_method='rdzv://HOST:PORT/JOB'."
            )
        if self._watch is not None:
            self._watch.expect_destroy()
        return True

    # gloo calls these two once for each rank, and nearly always finds the value read ahead.

    def get(self, key: Text) -> bytes:
        name = key.encode() if type(key) is str else to_bytes(key)
        if (value := self._cache.get(name, time.monotonic())) is not None:
            return value
        if self._nccl_keys.owns(name) and (value := self._nccl_keys.get(name)) is not None:
            return value
        try:
            self._admit(key)
            return self._group._fetch(name, self._timeout().total_seconds())
        except rdzv.RendezvousError as error:
            raise _wording.of_wait(error, [name], self._timeout()) from None

    def wait(self, keys: Iterable[Text], timeout: Timeout | None = None) -> None:
        one = type(keys) is list and len(keys) == 1 and type(keys[0]) is str
        if not one or self._cache.get(keys[0].encode(), time.monotonic()) is None:  # type: ignore[index]
            self._wait(keys, timeout)

    @_torch_errors
    def _wait(self, keys: Iterable[Text], timeout: Timeout | None) -> None:
        key = keys[0] if isinstance(keys, list) and len(keys) == 1 else None
        peer = _DEFAULT_GROUP_KEY.search(key) if isinstance(key, str) else None
        if peer and int(peer[1]) >= self.world_size:
            raise RendezvousError(
                f"init_process_group is waiting for rank {peer[1]}, but this RobustStore has a "
                f"world size of {self.world_size}. Give both the same rank and world_size."
            )
        names, limit = all_bytes(keys), self._timeout() if timeout is None else timeout
        try:
            self._group.wait(names, limit)
        except rdzv.RendezvousError as error:
            raise _wording.of_wait(error, names, limit) from None

    @_torch_errors
    def check(self, keys: Iterable[Text]) -> bool:
        names, nccl = all_bytes(keys), self._nccl_keys
        if len(names) != 1 or not nccl.owns(names[0]):
            return self._group.check(names, self._timeout())
        answered = threading.Event()
        if nccl.refresh(names[0], answered.set):
            answered.wait(REPORT_WAIT)
        return nccl.get(names[0]) is not None

    @_torch_errors
    def add(self, key: Text, value: int) -> int:
        return self._group.add(key, value, self._timeout())

    @_torch_errors
    def append(self, key: Text, value: Text) -> None:
        self._group.append(key, value, self._timeout())

    @_torch_errors
    def compare_set(self, key: Text, expected_value: Text, desired_value: Text) -> bytes:
        return self._group.compare_set(key, expected_value, desired_value, self._timeout())

    def multi_get(self, keys: Iterable[Text]) -> list[bytes]:
        names = all_bytes(keys)
        try:
            self._admit(names[0].decode(errors="replace") if names else "")
            return self._group.multi_get(names, self._timeout())
        except rdzv.RendezvousError as error:
            raise _wording.of_wait(error, names, self._timeout()) from None

    @_torch_errors
    def multi_set(self, keys: Iterable[Text], values: Iterable[Text]) -> None:
        self._group.multi_set(keys, values, self._timeout())

    @_torch_errors
    def delete_key(self, key: Text) -> bool:
        return self._group.delete_key(key, self._timeout())

    @_torch_errors
    def num_keys(self) -> int:
        return self._group.num_keys(self._timeout())

    # The names that torch's C++ looks up.
    deleteKey = delete_key
    getNumKeys = num_keys

    @_torch_errors
    def list_keys(self) -> list[str]:
        return self._group.list_keys(self._timeout())

    @_torch_errors
    def queue_push(self, key: Text, value: Text) -> None:
        self._group.queue_push(key, value, self._timeout())

    def queue_pop(self, key: Text, block: bool = True) -> bytes:
        try:
            return self._group.queue_pop(key, block, self._timeout())
        except rdzv.RendezvousError as error:
            raise _wording.of_queue_pop(error, key, self._timeout()) from None

    @_torch_errors
    def queue_len(self, key: Text) -> int:
        return self._group.queue_len(key, self._timeout())

    def barrier(self, key: Text, world_size: int, timeout: Timeout | None = None) -> None:
        limit = self._timeout() if timeout is None else timeout
        try:
            self._group._count_barrier(key, world_size, limit)
        except rdzv.RendezvousError as error:
            raise _wording.of_barrier(error, key, limit) from None

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> "RobustStore":
        """The same membership and keys, with a timeout of its own."""
        twin = self._on(self._group, self._timeout())
        twin._guard, twin._nccl_keys, twin._watch = self._guard, self._nccl_keys, self._watch
        return twin

    # Beyond Store.

    def progress(self, step: int | None = None, phase: str | None = None) -> None:
        """Says how far this rank has come, for `rdzv why`. It rides on the next heartbeat."""
        self._group.progress(step, phase)

    def should_stop(self, step: int) -> bool:
        """As `Group.should_stop`: True from one step on, the same on every rank."""
        return self._group.should_stop(step)

    @_torch_errors
    def request_stop(self, reason: str = "", timeout: Timeout | None = None) -> None:
        """As `Group.request_stop`."""
        self._group.request_stop(reason, timeout)

    @_torch_errors
    def raise_if_failed(self) -> None:
        """Raises if a collective of this rank may have been broken. It makes no call to the server.

        A broken NCCL call returns garbage. With `on_failure="recover"`, call this after
        `torch.cuda.synchronize()`, and before saving anything.
        """
        decision = _policy.decide(self._member.status, time.monotonic())
        if decision.error is not None and decision.final:
            raise decision.error
        for name, backend in self._watch.collectives.nccl().items() if self._watch else ():
            if error := _nccl.error_of(backend):
                raise dist.DistBackendError(
                    f"NCCL has met an error ({error}) in process group {name} on rank {self.rank}, "
                    f"so its tensors cannot be trusted. See `{command('why', self.job)}`, and go "
                    "back to the last checkpoint."
                )

    @contextlib.contextmanager
    def lock(
        self, name: Text, scope: Literal["job", "host"] = "job", timeout: Timeout | None = None
    ) -> Iterator[None]:
        """As `Group.lock`."""
        with contextlib.ExitStack() as held:
            lock = self._group.lock(name, scope, self._timeout() if timeout is None else timeout)
            _torch_errors(held.enter_context)(lock)
            yield

    def close(self) -> None:
        """Leaves the generation. While an exception is being handled, reports it as a failure."""
        self.__exit__(*sys.exc_info())

    def __enter__(self) -> "RobustStore":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._deferred is not None:  # torch's refusal of it is no failure of the working group.
            if error is None and (working := _working_store(self._deferred[0].place)):
                working.close()
            return
        if self._watch is not None:
            self._watch.stop()
        self._member.close_after(error)
        if self._watch is not None and error is not None:
            self._watch.give_up()
        _unpin_closed()
