"""Things to do later, on the time that the core is given."""

import heapq
import itertools
from collections.abc import Callable, Hashable


class Timers:
    """At most one timer a key: the earliest. What it calls looks at the state and sets the next."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._due: dict[Hashable, tuple[float, Callable[[], None]]] = {}
        self._order = itertools.count()
        self._now = 0.0

    def set(self, key: Hashable, when: float, action: Callable[[], None]) -> None:
        if key not in self._due or when < self._due[key][0]:
            self._due[key] = (when, action)
            heapq.heappush(self._heap, (when, next(self._order), key))

    def throttle(self, key: Hashable, gap: float, action: Callable[[], None]) -> None:
        """Acts at once, or if it has done so within the gap, at the end of that."""
        if key in self._due:
            when = self._due[key][0]
            self._due[key] = (when, lambda: self.throttle(key, gap, action))
            return
        if gap:
            self.set(key, self._now + gap, lambda: None)
        action()

    def next(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def run(self, now: float) -> None:
        self._now = now
        while self._heap and self._heap[0][0] <= now:
            when, _, key = heapq.heappop(self._heap)
            if key in self._due and self._due[key][0] == when:
                self._due.pop(key)[1]()
