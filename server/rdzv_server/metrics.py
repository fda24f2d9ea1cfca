"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from rdzv_server.core import Event


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._events = Counter("rdzv_events", "Changes of state.", ["kind"], registry=registry)
        self._commits = Histogram("rdzv_journal_commit_seconds", "Commits.", registry=registry)
        self._lag = Histogram("rdzv_event_loop_lag_seconds", "Timer lateness.", registry=registry)
        self._messages = Histogram("rdzv_message_seconds", "Time in the core.", registry=registry)

    def happened(self, event: Event) -> None:
        self._events.labels(event.kind).inc()

    def committed(self, seconds: float, size: int) -> None:
        self._commits.observe(seconds)

    def lagged(self, seconds: float) -> None:
        self._lag.observe(seconds)

    def handled(self, seconds: float) -> None:
        self._messages.observe(seconds)
