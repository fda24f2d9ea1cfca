"""Where and when a member, or a relay, opens its next stream.

- It dials the address that served it last, at once and again and again.
- While that fails or is slow, names are looked up and the other addresses are probed, in the
  background. So neither a name server nor a silent standby can hold up a return.
- It turns to another address only once that has answered as the active server of its state.
- A member that has a relay leaves all this to it, until the relay fails.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rdzv._protocol.status import DEFAULT_WELCOME, Status
from rdzv_proto.address import Address, is_ip
from rdzv_proto.text import listed
from rdzv_proto.v1.types_pb2 import Error

COMPARE_WITHIN = 1.0  # What an endpoint that does not answer may add to a join.
_RETRY = (0.05, 0.5)  # The first and the longest pause. Several tries must fit into the grace.
_PAUSE_A_RANK, _TURN_A_RANK = 2e-4, 5e-4
_LOOK_UP_AGAIN = (0.5, 5.0)
_SERVED = 0.25  # A server that welcomes us and hangs up sooner has failed.
_FOREIGN = "it runs on another state than this job, whose own server does not answer"


class Target(NamedTuple):
    """An endpoint as given, and one of the IP addresses that it stands for."""

    endpoint: Address
    address: Address


RELAY = Target(Address("relay", 0), Address("relay", 0))


class Answer(NamedTuple):
    """How a probe, a look-up or a stream has ended."""

    trouble: str = ""  # Empty if a probe has found a server that is worth a stream.
    state_id: str = ""
    fatal: Error | None = None  # Trying again is of no use.
    standby: bool = False
    unimplemented: bool = False  # The server lacks the method.


class Caller(Protocol):
    """What a stream is for: a member's Session, or a relay's Uplink."""

    status: Status
    heartbeat_due: float

    @property
    def size(self) -> int: ...

    @property
    def timeout(self) -> float:
        """For its first contact."""

    @property
    def has_more(self) -> bool: ...

    @property
    def news(self) -> object: ...

    def update(self, **fields: Any) -> None: ...

    def opened(self) -> None: ...

    def outgoing(self, now: float) -> bytes | None: ...

    def state_of(self, data: bytes) -> str: ...

    def receive(self, data: bytes, now: float) -> None: ...

    def closed(self) -> None: ...

    def end(self, error: Error) -> None: ...


class Network(Protocol):
    """Each call returns at once. Its outcome comes later, to the method of Reconnect named."""

    def dial(self, target: Target) -> None:
        """Opens the stream: `received`, and in the end `closed`."""

    def hang_up(self) -> None:
        """Ends the stream: `closed`."""

    def look_up(self, endpoint: Address) -> None:
        """`looked_up`."""

    def probe(self, target: Target) -> None:
        """Asks whether a server is active, and on which state: `probed`."""


@dataclass
class _Retry:
    pause: float
    longest: float
    at: float = -math.inf  # Infinite while a try is under way.


def turn(world_size: int) -> float:
    """How long a node may wait behind the others. If all gave up sooner, none would be served."""
    return world_size * _TURN_A_RANK


def by_endpoint(troubles: Mapping[Address, str]) -> str:
    if len(troubles) == 1:
        return next(iter(troubles.values()))
    return "; ".join(f"{endpoint}: {trouble}" for endpoint, trouble in troubles.items())


def different_states(endpoints: Iterable[Address], states: Mapping[Target, str]) -> str:
    """Why these servers cannot stand in one list, if they cannot."""
    one_each = {state: target.endpoint for target, state in states.items() if state}
    if len(one_each) < 2:
        return ""
    named = listed([str(endpoint) for endpoint in endpoints if endpoint in one_each.values()])
    return (
        f"The endpoints {named} are servers of different states, so ranks that reached different "
        "ones would never meet. List only servers that share one --state."
    )


class Reconnect:
    """Call `advance` after each of the other methods, and at the time that it returns."""

    def __init__(
        self,
        session: Caller,
        endpoints: Sequence[Address],
        network: Network,
        random: Callable[[], float],
    ) -> None:
        self._session, self._network, self._random = session, network, random
        self._addresses = {each: [each] if is_ip(each.host) else [] for each in endpoints}
        self._unresolved = {each for each in endpoints if not is_ip(each.host)}
        self._states: dict[Target, str] = {}  # Empty for an address that did not say.
        self._troubles: dict[Address, str] = {}
        # For each probe, each look-up, and under None the stream.
        self._retries: dict[Target | Address | None, _Retry] = {}
        self._preferred: Target | None = None
        self._confirmed = False  # A probe has found it active, so its next stream is not given up.
        self._dialled: Target | None = None
        self._dialled_at = self._compare_since = self._compare_until = math.inf
        self._failed = self._dropped = False
        self._lost_at = -math.inf  # When a stream that had served ended.
        self.compares = True  # Set before the first stream: see `_comparing`.
        self.relayed = False  # Set before the first stream, to dial RELAY.
        self._relays_target: Target | None = None

    @property
    def targets(self) -> list[Target]:
        return [Target(name, one) for name, found in self._addresses.items() for one in found]

    @property
    def _slow(self) -> float:
        """A large job keeps its server busy, and must not make that worse by searching."""
        size, first = self._session.size, self._session.status.welcome is None
        return 0.25 + max(min(size / 500, 10.0), turn(size) * (first and not self.compares))

    def _pause(self, what: Target | Address | None, pause: float, now: float) -> float:
        """Nor may it flood a standby. Only its dials must stay quick, while the grace runs."""
        welcome = self._session.status.welcome or DEFAULT_WELCOME
        grace = welcome.reconnect_grace
        dials = what is None and (self.relayed or self._dropped or now < self._lost_at + grace)
        if dials or isinstance(what, Address):
            return pause
        # A new server waits a lease from its first contact, and a probe must leave time for a dial.
        longest = welcome.lease_ttl * (2 / 3 if what is None else 1 / 3)
        return max(pause, min(self._session.size * _PAUSE_A_RANK, longest))

    @property
    def wanted(self) -> bool:
        """Whether the stream that was dialled last is still of use."""
        return not self._dropped

    def advance(self, now: float) -> float:
        status = self._session.status
        if status.over:
            self.drop()
        if status.over or status.connected:
            return math.inf
        if self.relayed:
            self._preferred = RELAY
            return self._try(None, _RETRY, now, lambda: self._dial(now))
        targets, due = self.targets, math.inf
        if self._comparing(targets, now):
            return min(self._compare_until, self._search(set(targets) - self._states.keys(), now))
        if self._preferred not in targets:
            self._preferred = next(iter(targets), None)
            self.drop()
        if self._preferred is not None:
            due = self._try(None, _RETRY, now, lambda: self._dial(now))
        if self._confirmed:  # It is only busy, and a search would keep the standby busy too.
            return due
        others = [target for target in targets if target != self._preferred]
        if self._failed or self._unresolved or now >= self._dialled_at + self._slow:
            return min(due, self._search(others, now))
        can_search = others or not all(is_ip(endpoint.host) for endpoint in self._addresses)
        return min(due, self._dialled_at + self._slow) if can_search else due

    def _comparing(self, targets: list[Target], now: float) -> bool:
        """Before the first stream, the servers of a list are asked whether they share a state."""
        if not self.compares or len(self._addresses) < 2 or self._dialled_at < math.inf:
            return False
        self._compare_since = min(self._compare_since, now)
        # A stream beside a probe that is still in line would take the server a second file.
        within = max(COMPARE_WITHIN, 0.0 if self._confirmed else turn(self._session.size))
        deadline = self._compare_since + min(within, self._session.timeout / 2)
        self._compare_until = min(self._compare_until, deadline)
        if not self._unresolved and self._states.keys() >= set(targets):
            self._compare_until = now
        if now < self._compare_until:
            return True
        self._compare_until = -math.inf
        return False

    def _search(self, targets: Iterable[Target], now: float) -> float:
        network, welcome, due = self._network, self._session.status.welcome, [math.inf]
        # A server that has moved gives its members one lease to find it.
        pauses = _LOOK_UP_AGAIN[0], min(_LOOK_UP_AGAIN[1], welcome.lease_ttl / 3 if welcome else 5)
        for name in self._addresses:
            if not is_ip(name.host):
                due.append(self._try(name, pauses, now, lambda: network.look_up(name)))  # noqa: B023
        for target in targets:
            due.append(self._try(target, _RETRY, now, lambda: network.probe(target)))  # noqa: B023
        return min(due)

    def _try(
        self,
        what: Target | Address | None,
        pauses: tuple[float, float],
        now: float,
        start: Callable[[], None],
    ) -> float:
        retry = self._retries.setdefault(what, _Retry(*pauses))
        if now >= retry.at:
            retry.at = math.inf
            start()
        return retry.at

    def _back_off(self, what: Target | Address | None, now: float) -> None:
        retry = self._retries[what]
        retry.at = now + self._pause(what, retry.pause, now) * (0.25 + 0.75 * self._random())
        retry.pause = min(2 * retry.pause, retry.longest)

    def _note(self, endpoint: Address, answer: Answer) -> None:
        if answer.trouble:
            self._troubles[endpoint] = answer.trouble
            self._session.update(trouble=by_endpoint(self._troubles))

    def _dial(self, now: float) -> None:
        assert self._preferred is not None
        self._dialled, self._dialled_at, self._dropped = self._preferred, now, False
        self._session.opened()
        self._network.dial(self._dialled)

    def drop(self) -> None:
        """Gives up the current stream."""
        if self._dialled is not None and not self._dropped:
            self._dropped = True
            self._network.hang_up()

    def _is_foreign(self, state_id: str) -> bool:
        """Whether to pass over a server of that state, since the member's own may be elsewhere."""
        status, targets = self._session.status, set(self.targets)
        states = {target: state for target, state in self._states.items() if target in targets}
        if not (status.sealed and status.welcome) or state_id in ("", status.welcome.state_id):
            return False
        silent = self._addresses.keys() - {each.endpoint for each in states if states[each]}
        unasked = targets - states.keys()
        return bool(silent or unasked) or status.welcome.state_id in states.values()

    def looked_up(self, name: Address, found: list[Address], answer: Answer, now: float) -> None:
        """After a failure, the addresses from before stay."""
        self._addresses[name] = found or self._addresses[name]
        self._unresolved.discard(name)
        self._failed |= not found
        self._back_off(name, now)
        self._note(name, answer)

    def probed(self, target: Target, answer: Answer, now: float) -> None:
        status = self._session.status
        self._states[target] = answer.state_id
        if self._is_foreign(answer.state_id):
            answer = Answer(_FOREIGN)
        elif status.welcome is None and (text := different_states(self._addresses, self._states)):
            self._session.end(Error(code=Error.JOIN, message=text))
        self._back_off(target, now)
        self._note(target.endpoint, answer)
        # One that refuses a probe may still let a member's stream in. If not, the stream says so.
        worth_a_stream = not answer.trouble or (answer.fatal is not None and self._failed)
        if worth_a_stream and not (status.connected or self._confirmed):
            self._preferred, self._confirmed = target, True
            if self._dialled is None:
                self._retries.pop(None, None)
            elif self._dialled != target:
                self.drop()

    def received(self, data: bytes, now: float) -> None:
        session, dialled = self._session, None if self.relayed else self._dialled
        if not session.status.connected and dialled is not None and not self._dropped:
            state_id = self._states[dialled] = session.state_of(data)
            self._confirmed = False
            if self._is_foreign(state_id):
                self._note(dialled.endpoint, Answer(_FOREIGN))
                self.drop()
        if not self._dropped:
            session.receive(data, now)

    def relay_reaches(self, target: Target) -> None:
        if target.endpoint in self._addresses:
            self._relays_target = target
            self._addresses[target.endpoint] = [target.address]

    def relay_failed(self, now: float) -> None:
        """In place of `closed`. From now on the member dials the server itself."""
        self.closed(Answer(), now)
        self.relayed, self._failed, self._retries = False, False, {}
        self._preferred = self._relays_target
        if self._preferred is None:
            self._dialled_at = math.inf

    def closed(self, answer: Answer, now: float) -> None:
        served = self._session.status.connected and now - self._dialled_at > _SERVED
        self._session.closed()
        self._lost_at = now if served else self._lost_at
        self._back_off(None, now)
        if self._dialled is not None and not self._dropped:
            self._note(self._dialled.endpoint, answer)
            if answer.fatal is not None:
                self._session.end(answer.fatal)
        self._confirmed &= self._dialled != self._preferred
        self._dialled, self._failed = None, not served
        if served:  # What was learnt before is old, and every pause starts over.
            self._states, self._troubles = {}, {}
            self._retries = {k: one for k, one in self._retries.items() if one.at == math.inf}
        elif self._confirmed:
            del self._retries[None]
