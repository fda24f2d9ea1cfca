"""The store that torchrun's agent gets, for assigning ranks and for its exit barrier.

The agent dies of any error while it assigns ranks, and that is after the handler has returned. So
if the generation ends just then, the assignment is completed here, as if all nodes were like this
one. Those workers cannot gather, and the agent replaces them at its next look, at no cost.
"""

import json
from collections.abc import Callable, Iterable
from typing import TypeVar

import rdzv
from rdzv._group import Text
from rdzv_torch._store import RobustStore

T = TypeVar("T")

_ROLE = "torchelastic/role_info/"
_RANKS = "torchelastic/assigned_ranks/"
# Counts the nodes whose workers have succeeded.
EXIT_BARRIER = "torchelastic/agent/terminal_state/num_members"


def _under(key: Text, prefix: str) -> bool:
    return isinstance(key, str) and key.startswith(prefix)


class NodeStore(RobustStore):
    succeeded = False  # This node's workers have.
    _role = b""

    def set(self, key: Text, value: Text) -> None:
        if not _under(key, _ROLE):
            return super().set(key, value)
        self._role = value.encode() if isinstance(value, str) else bytes(value)
        _unless_ended(lambda: RobustStore.set(self, key, value), None)

    def multi_get(self, keys: Iterable[Text]) -> list[bytes]:
        names = list(keys)
        if not (self._role and names and _under(names[0], _ROLE)):
            return super().multi_get(names)
        return _unless_ended(lambda: RobustStore.multi_get(self, names), [self._role] * len(names))

    def multi_set(self, keys: Iterable[Text], values: Iterable[Text]) -> None:
        names = list(keys)
        if not (names and _under(names[0], _RANKS)):
            return super().multi_set(names, values)
        _unless_ended(lambda: RobustStore.multi_set(self, names, values), None)

    def get(self, key: Text) -> bytes:
        if not (self._role and _under(key, _RANKS)):
            return super().get(key)
        workers = json.loads(self._role)["local_world_size"]
        # The first rank and the size, of the world and then of the role.
        assumed = json.dumps([self.rank * workers, self.world_size * workers] * 2).encode()
        return _unless_ended(lambda: RobustStore.get(self, key), assumed)

    def add(self, key: Text, value: int) -> int:
        self.succeeded |= key == EXIT_BARRIER
        return super().add(key, value)


def _unless_ended(call: Callable[[], T], otherwise: T) -> T:
    try:
        return call()
    except (rdzv.PeerFailedError, rdzv.FencedError):
        return otherwise
