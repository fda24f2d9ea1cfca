"""Whether the calls on one key could have happened one at a time, each within its own duration."""

import math
from dataclasses import dataclass

_IMPOSSIBLE = object()


@dataclass(eq=False)
class Operation:
    kind: str
    argument: object
    start: float
    end: float = math.inf  # Never answered: it may take effect at any later time, or not at all.
    result: object = None

    def finish(self, end, result):
        self.end, self.result = end, result


def _apply(state, kind, argument):
    """The next state and the result. The state of a missing key is None."""
    if kind == "set":
        return argument, None
    if kind == "delete":
        return None, state is not None
    if kind == "add":
        return (state or 0) + argument, (state or 0) + argument
    if kind == "append":
        return (state or b"") + argument, None
    if kind == "claim":
        return state or argument, state or argument
    if kind == "push":
        return (*(state or ()), argument), None
    if kind == "check":
        return state, bool(state)
    if not state:
        return _IMPOSSIBLE, None  # The rest block until there is something.
    return {"get": (state, state), "wait": (state, None), "pop": (state[1:], state[0])}[kind]


def linearizable(operations):
    """A search over orders that remembers its dead ends, after Wing, Gong and Lowe."""
    dead_ends = set()

    def search(state, remaining):
        first_end = min((operation.end for operation in remaining), default=math.inf)
        if first_end == math.inf:
            return True
        if (state, remaining) not in dead_ends:
            for operation in remaining:
                if operation.start <= first_end:
                    after, result = _apply(state, operation.kind, operation.argument)
                    fits = operation.end == math.inf or result == operation.result
                    if after is not _IMPOSSIBLE and fits and search(after, remaining - {operation}):
                        return True
            dead_ends.add((state, remaining))
        return False

    return search(None, frozenset(operations))
