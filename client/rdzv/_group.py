"""A membership of one generation, and every call on its keys."""

import contextlib
import operator
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal

from rdzv._config.settings import Timeout, seconds
from rdzv._errors import InvalidCallError, LimitError
from rdzv._member import BlockingMember
from rdzv._stopping import Stopping
from rdzv_proto import limits
from rdzv_proto.text import quoted
from rdzv_proto.v1 import member_pb2 as pb

Text = str | bytes | bytearray | memoryview

_BATCH_BYTES = limits.VALUE_BYTES + limits.KEY_BYTES  # Larger calls go as several requests.


def to_bytes(text: Text) -> bytes:
    if isinstance(text, str):
        return text.encode()
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    raise TypeError(f"Keys and values are text or bytes, not {type(text).__name__}.")


def _within_limits(keys: Sequence[bytes], values: Sequence[bytes] = ()) -> None:
    if oversize := limits.oversize(keys, values):
        raise LimitError(oversize)


def _key(key: Text) -> bytes:
    encoded = to_bytes(key)
    _within_limits([encoded])
    return encoded


def _pair(key: Text, value: Text) -> pb.Pair:
    name, data = to_bytes(key), to_bytes(value)
    _within_limits([name], [data])
    return pb.Pair(key=name, value=data)


def all_bytes(texts: Iterable[Text]) -> list[bytes]:
    if isinstance(texts, str | bytes):
        raise TypeError(f"This call takes a list. For one, pass [{texts!r:.40}].")
    return [to_bytes(text) for text in texts]


def _batches(sizes: Iterable[int]) -> Iterator[slice]:
    start = end = total = 0
    for size in sizes:
        if total + size > _BATCH_BYTES and end > start:
            yield slice(start, end)
            start, total = end, 0
        end, total = end + 1, total + size
    yield slice(start, end)


def _key_batches(keys: list[bytes]) -> list[list[bytes]]:
    _within_limits(keys)
    return [keys[part] for part in _batches(map(len, keys))]


def _int64(number: int) -> int:
    number = operator.index(number)
    if not -(2**63) <= number < 2**63:
        raise TypeError(f"{number} does not fit the store's 64-bit counters.")
    return number


class Group:
    """What `rdzv.join` returns. Any number of threads may use it at once.

    Keys and values are text or bytes, and values come back as bytes. A call that blocks takes a
    `timeout`, which defaults to the group's.
    """

    def __init__(self, member: BlockingMember, timeout: float) -> None:
        sealed = member.status.sealed
        assert sealed is not None
        self.job = member.request.job
        self.generation = sealed.generation
        self.rank = sealed.rank
        self.world_size = sealed.world_size
        self.timeout: Timeout = timeout
        self._member, self._stopping = member, Stopping(member)
        self._passes = self._stopping.passes
        self._claims: set[tuple[int, bytes, str]] = set()  # A thread, a lock and its scope.

    def __repr__(self) -> str:
        place = f"rank {self.rank} of {self.world_size}"
        return f"<rdzv.Group {self.job!r}, generation {self.generation}, {place}>"

    def _limit(self, timeout: Timeout | None) -> float:
        return seconds(self.timeout if timeout is None else timeout)

    def _call(self, request: pb.Request, timeout: Timeout | None) -> pb.Reply:
        return self._member.call(request, self._limit(timeout))

    # Keys.

    def set(self, key: Text, value: Text, timeout: Timeout | None = None) -> None:
        self.multi_set([key], [value], timeout)

    def multi_set(
        self, keys: Iterable[Text], values: Iterable[Text], timeout: Timeout | None = None
    ) -> None:
        """Sets all at once, or, if they come to more than 8 MiB, in steps of that size."""
        names, data = all_bytes(keys), all_bytes(values)
        if len(names) != len(data):
            raise InvalidCallError(f"multi_set got {len(names)} keys and {len(data)} values.")
        _within_limits(names, data)
        for part in _batches(len(k) + len(v) for k, v in zip(names, data, strict=True)):
            self._call(pb.Request(set=pb.Pairs(keys=names[part], values=data[part])), timeout)

    def _publish(self, key: Text, value: Text, timeout: Timeout, peers: int = 0) -> None:
        """A `set` before reading the other ranks' like keys, which its reply brings along."""
        pair = _pair(key, value)
        call = pb.Pairs(keys=[pair.key], values=[pair.value], read_ahead=True, family_size=peers)
        self._call(pb.Request(set=call), timeout)

    def get(self, key: Text, timeout: Timeout | None = None) -> bytes:
        """Waits for the key if it is not there yet."""
        name = to_bytes(key)
        if (value := self._member.cache.get(name, time.monotonic())) is not None:
            return value
        return self._fetch(name, self._limit(timeout))

    def _fetch(self, key: bytes, timeout: float) -> bytes:
        if len(key) > limits.KEY_BYTES:
            _within_limits([key])
        request = pb.Request()
        request.get.keys.append(key)
        return self._member.call(request, timeout).values[0]

    def multi_get(self, keys: Iterable[Text], timeout: Timeout | None = None) -> list[bytes]:
        deadline = time.monotonic() + self._limit(timeout)
        values: list[bytes] = []
        for batch in _key_batches(all_bytes(keys)):
            while batch:  # The server answers for as many as fit one message.
                got = self._call(pb.Request(get=pb.Keys(keys=batch)), timeout).values
                values += got
                batch, timeout = batch[len(got) :], max(0.0, deadline - time.monotonic())
        return values

    def wait(self, keys: Iterable[Text], timeout: Timeout | None = None) -> None:
        """Returns once all the keys exist."""
        names, now = all_bytes(keys), time.monotonic()
        if len(names) == 1 and self._member.cache.get(names[0], now) is not None:
            return
        deadline = now + self._limit(timeout)
        for batch in _key_batches(names):
            self._call(pb.Request(wait=pb.Keys(keys=batch)), timeout)
            timeout = max(0.0, deadline - time.monotonic())

    def check(self, keys: Iterable[Text], timeout: Timeout | None = None) -> bool:
        """Whether all the keys exist."""
        batches = _key_batches(all_bytes(keys))
        return all(self._call(pb.Request(check=pb.Keys(keys=b)), timeout).number for b in batches)

    def add(self, key: Text, amount: int, timeout: Timeout | None = None) -> int:
        """Adds to a counter, which starts at 0, and returns the sum."""
        request = pb.Request(add=pb.Add(key=_key(key), amount=_int64(amount)))
        return self._call(request, timeout).number

    def append(self, key: Text, value: Text, timeout: Timeout | None = None) -> None:
        self._call(pb.Request(append=_pair(key, value)), timeout)

    def compare_set(
        self, key: Text, expected: Text, desired: Text, timeout: Timeout | None = None
    ) -> bytes:
        """Sets the key if it holds `expected`, or is missing and `expected` is empty.

        Returns what it holds afterwards; as TCPStore does, `expected` if it is still missing.
        """
        old, new = _pair(key, expected), _pair(key, desired)
        call = pb.CompareSet(key=new.key, expected=old.value, desired=new.value)
        return self._call(pb.Request(compare_set=call), timeout).values[0]

    def delete_key(self, key: Text, timeout: Timeout | None = None) -> bool:
        """Returns whether the key existed."""
        return bool(self._call(pb.Request(delete=pb.Key(key=_key(key))), timeout).number)

    def num_keys(self, timeout: Timeout | None = None) -> int:
        return self._call(pb.Request(count_keys=pb.Nothing()), timeout).number

    def list_keys(self, timeout: Timeout | None = None) -> list[str]:
        keys = self._call(pb.Request(list_keys=pb.Nothing()), timeout).values
        return [key.decode(errors="backslashreplace") for key in keys]

    # Queues, which have names of their own.

    def queue_push(self, key: Text, value: Text, timeout: Timeout | None = None) -> None:
        self._call(pb.Request(queue_push=_pair(key, value)), timeout)

    def queue_pop(self, key: Text, block: bool = True, timeout: Timeout | None = None) -> bytes:
        """The oldest item. Without `block`, raises QueueEmptyError if there is none."""
        request = pb.Request(queue_pop=pb.QueuePop(key=_key(key), block=bool(block)))
        return self._call(request, timeout).values[0]

    def queue_len(self, key: Text, timeout: Timeout | None = None) -> int:
        return self._call(pb.Request(queue_len=pb.Key(key=_key(key))), timeout).number

    # Calls that every rank makes. Their names are not keys, and can be used again.

    def barrier(self, name: Text = "barrier", timeout: Timeout | None = None) -> None:
        self._call(pb.Request(meet=pb.Meet(kind=pb.Meet.BARRIER, name=_key(name))), timeout)

    def all_gather(self, name: Text, value: Text, timeout: Timeout | None = None) -> list[bytes]:
        """Every rank's value, in the order of ranks."""
        pair = _pair(name, value)
        meet = pb.Meet(kind=pb.Meet.ALL_GATHER, name=pair.key, value=pair.value)
        return self._call(pb.Request(meet=meet), timeout).values[:]

    def broadcast(
        self, name: Text, value: Text | None = None, timeout: Timeout | None = None
    ) -> bytes:
        """One rank passes a value and the others None. All get that value."""
        data = None if value is None else _pair(name, value).value
        meet = pb.Meet(kind=pb.Meet.BROADCAST, name=_key(name), value=data)
        return self._call(pb.Request(meet=meet), timeout).values[0]

    def _count_barrier(self, key: Text, count: int, timeout: Timeout | None) -> None:
        """TCPStore's barrier, which counts calls under a key, whoever makes them."""
        count = _int64(count)
        if self.add(key, 1, timeout) < count:
            call = pb.WaitCount(key=_key(key), at_least=count, everyone=count == self.world_size)
            self._call(pb.Request(wait_count=call), timeout)

    @contextlib.contextmanager
    def lock(
        self, name: Text, scope: Literal["job", "host"] = "job", timeout: Timeout | None = None
    ) -> Iterator[None]:
        """Excludes the job's other ranks, or those on this host. First come, first served.

        It is not re-entrant. A holder that leaves releases it, and one that dies fails the wait.
        """
        if scope not in ("job", "host"):
            raise InvalidCallError(f"A lock's scope is 'job' or 'host', not {scope!r}.")
        lock = pb.Lock(name=_key(name), host_scope=scope == "host")
        request, claim = pb.Request(lock=lock), (threading.get_ident(), lock.name, scope)
        if claim in self._claims:
            raise InvalidCallError(
                f"This thread holds the lock {quoted(lock.name)} already, and would wait for "
                "itself. Locks are not re-entrant."
            )
        self._claims.add(claim)
        try:
            self._call(request, timeout)
            yield
        finally:
            self._claims.discard(claim)
            # Also after a failed wait, whose outcome may be unknown. Nothing need wait for this:
            # it is sent again until it lands, and ahead of this member's later calls.
            if not self._member.forked:
                self._member.submit(pb.Request(unlock=pb.Unlock(lock=lock, ticket=request.id)))

    # The membership.

    def progress(self, step: int | None = None, phase: str | None = None) -> None:
        """Says how far this rank has come, for `rdzv why`. It rides on the next heartbeat."""
        if step is not None:
            self._member.step = _int64(step)
        if phase is not None:
            self._member.phase = str(phase)
        self._member.note_move()

    def should_stop(self, step: int) -> bool:
        """True from one and the same step on every rank, once a stop has been asked for.

        Call it on every rank, with a step that only grows. Until then it is local.
        """
        return not self._passes(step) and self._stopping.decide(step)

    def request_stop(self, reason: str = "", timeout: Timeout | None = None) -> None:
        """Asks all ranks to stop together, within `timeout` (RDZV_STOP_TIMEOUT, 5 minutes).

        It returns once the request is stored.
        """
        limit = self._stopping.timeout if timeout is None else seconds(timeout)
        self._stopping.request(
            f"asked for it{f': {reason}' if reason else ''}", limit, self._limit(None)
        )

    def _listen(self, stop_on: Collection[int], stop_timeout: float) -> None:
        self._stopping.timeout = stop_timeout
        self._stopping.on_signals(stop_on)

    def close(self) -> None:
        """Leaves the generation. While an exception is being handled, reports it as a failure."""
        self._member.close_after(sys.exc_info()[1])

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._member.close_after(error)
