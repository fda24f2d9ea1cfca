"""What the engine reports as it works."""

from typing import Protocol

from rdzv_server.core import Event


class Observer(Protocol):
    def happened(self, event: Event) -> None: ...

    def committed(self, seconds: float, size: int) -> None: ...

    def lagged(self, seconds: float) -> None:
        """How late the event loop ran a timer."""

    def handled(self, seconds: float) -> None:
        """The time that one message from a member took in the core."""
