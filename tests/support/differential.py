"""Hypothesis drives the same calls on a real TCPStore and on another store, and they must agree.

    agree(open_store, prefixed=False)

`open_store()` is a context manager that gives an empty store, once for each example. A store that
loses its connection on an error, as TCPStore's client does, needs `reconnect(store) -> store`.
"""

from datetime import timedelta

import torch.distributed as dist
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

LONG, SHORT = timedelta(seconds=30), timedelta(milliseconds=10)
# The most specific first. A store may raise a kind of what TCPStore raises.
_ERRORS = (dist.QueueEmptyError, dist.DistNetworkError, dist.DistStoreError, RuntimeError)

# Few, so that calls meet. The numbered ones are read ahead together.
KEYS = st.sampled_from(["a", "", "/a", "n/0", "n/1", "n/2", "schlüssel \n\0"])
KEY_LISTS = st.lists(KEYS, max_size=4)
_EDGES = [0, 1, -1, 2**63 - 1, -(2**63)]
AMOUNTS = st.sampled_from(_EDGES) | st.integers(-(2**63), 2**63 - 1)
_NUMERALS = ["", "0", "1", "-1", "+7", " 12", "007", "3x", "1.5", "0x10", "- 1", "9" * 19, "9" * 25]
VALUES = st.sampled_from(_NUMERALS + _EDGES).map(str) | st.binary(max_size=8) | st.text(max_size=4)


def tcp_client(port):
    return dist.TCPStore("127.0.0.1", port, timeout=LONG, wait_for_workers=False)


def _outcome(store, call, args, timeout):
    store.set_timeout(timeout)
    try:
        result = getattr(store, call)(*args)
    except Exception as error:
        return None, error
    return sorted(result) if call == "list_keys" else result, None


class _Machine(RuleBasedStateMachine):
    def __init__(self, open_store, prefixed, without, reconnect):
        super().__init__()
        self.prefixed, self.without, self.reconnect = prefixed, without, reconnect
        self.master = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        self.reference = tcp_client(self.master.port)
        self.opened = open_store()
        self.store = self.opened.__enter__()

    def teardown(self):
        self.opened.__exit__(None, None, None)
        del self.reference, self.master

    def view(self, store):
        return dist.PrefixStore("prefix", store) if self.prefixed else store

    def both(self, call, *args, blocks=False):
        """Only a call that is sure to block gets a short time-out, so speed decides nothing."""
        if call in self.without:
            return
        timeout = SHORT if blocks else LONG
        expected, expected_error = _outcome(self.view(self.reference), call, args, timeout)
        got, error = _outcome(self.view(self.store), call, args, timeout)
        if expected_error is None:
            assert error is None, f"{call}{args} raised {error!r}; TCPStore gave {expected!r}"
            assert (type(got), got) == (type(expected), expected), f"{call}{args}"
            return
        kind = next((k for k in _ERRORS if isinstance(expected_error, k)), type(expected_error))
        assert isinstance(error, kind), f"{call}{args}: {error or got!r}, not {expected_error!r}"
        if kind is dist.DistNetworkError:
            self.reference = tcp_client(self.master.port)
            self.store = self.reconnect(self.store)

    def missing(self, keys):
        reference = self.view(self.reference)
        reference.set_timeout(LONG)
        return not reference.check(keys)

    @rule(key=KEYS, value=VALUES)
    def set(self, key, value):
        self.both("set", key, value)

    @rule(pairs=st.lists(st.tuples(KEYS, VALUES), max_size=4))
    def multi_set(self, pairs):
        self.both("multi_set", [key for key, _ in pairs], [value for _, value in pairs])

    @rule(key=KEYS)
    def get(self, key):
        self.both("get", key, blocks=self.missing([key]))

    @rule(keys=KEY_LISTS)
    def multi_get(self, keys):
        self.both("multi_get", keys, blocks=self.missing(keys))

    @rule(keys=KEY_LISTS, own_timeout=st.booleans())
    def wait(self, keys, own_timeout):
        blocks = self.missing(keys)
        if own_timeout:
            self.both("wait", keys, SHORT if blocks else LONG)
        else:
            self.both("wait", keys, blocks=blocks)

    @rule(keys=KEY_LISTS)
    def check(self, keys):
        self.both("check", keys)

    @rule(key=KEYS, amount=AMOUNTS)
    def add(self, key, amount):
        self.both("add", key, amount)

    @rule(key=KEYS, value=VALUES)
    def append(self, key, value):
        self.both("append", key, value)

    @rule(key=KEYS, expected=VALUES, desired=VALUES, matching=st.booleans())
    def compare_set(self, key, expected, desired, matching):
        if matching:
            expected = b"" if self.missing([key]) else self.view(self.reference).get(key)
        self.both("compare_set", key, expected, desired)

    @rule(key=KEYS)
    def delete_key(self, key):
        self.both("delete_key", key)

    @rule()
    def census(self):
        self.both("num_keys")
        self.both("list_keys")
        self.both("has_extended_api")

    @rule(key=KEYS, value=VALUES)
    def queue_push(self, key, value):
        self.both("queue_push", key, value)

    @rule(key=KEYS, block=st.booleans())
    def queue_pop(self, key, block):
        self.both("queue_len", key)
        empty = not self.view(self.reference).queue_len(key)
        # TCPStore takes a plain key of that name for an item's arrival, and does not block.
        block = block and (not empty or self.missing([key]))
        self.both("queue_pop", key, block, blocks=block and empty)

    @rule(world_size=st.integers(1, 3))
    def barrier(self, world_size):
        key = f"gate/{world_size}"
        arrived = 0 if self.missing([key]) else int(self.view(self.reference).get(key))
        self.both("barrier", key, world_size, SHORT if arrived + 1 < world_size else LONG)


def agree(open_store, *, prefixed, without=(), reconnect=lambda store: store, examples=20):
    """Raises with the shortest list of calls on which they differ. `without` names calls."""
    run_state_machine_as_test(
        lambda: _Machine(open_store, prefixed, frozenset(without), reconnect),
        settings=settings(
            max_examples=examples,
            stateful_step_count=50,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
