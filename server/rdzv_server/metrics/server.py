"""Counts what the engine reports, and writes a scrape."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from types import SimpleNamespace

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rdzv_proto.v1.types_pb2 import Cause, Error
from rdzv_server.core import Event
from rdzv_server.core.views import OUTCOMES
from rdzv_server.engine import Engine
from rdzv_server.metrics.histogram import Histogram
from rdzv_server.metrics.jobs import JobGauges

_REST = 10  # A scrape is served again for this many times as long as it took to count,
_OLDEST = 5.0  # and no longer than this. So scrapers cannot starve the jobs.

_CAUSES = {number: name.lower() if number else "none" for name, number in Cause.Kind.items()}
# A counter that starts at 1 shows no increase, so all that can happen starts at 0.
_ENDINGS = [
    ("finished", "none"),
    ("fenced", "superseded"),
    ("lost", "superseded"),
    ("reformed", "reformed"),
    *(("failed", c) for c in ("reported", "closed", "silent", "aborted", "no_progress")),
    *(("failed", c) for c in ("state_lost", "exited", "left")),
    ("lost", "none"),
]


class Metrics:
    """The engine's Observer."""

    def __init__(self) -> None:
        self._messages = Histogram(
            "rdzv_message_seconds",
            "Time in the core for one message from a member, which may hold many requests.",
            *(25e-6, 50e-6, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.01, 0.05, 0.25, 1),
        )
        self._commits = Histogram(
            "rdzv_journal_commit_seconds",
            "Time to make one commit durable. The reply to a write waits for it.",
            *(2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
        )
        self._commit_sizes = Histogram(
            "rdzv_journal_commit_bytes", "The size of one commit.", *(4**n for n in range(3, 14))
        )
        self._lag = Histogram(
            "rdzv_event_loop_lag_seconds",
            "How late the event loop ran a timer. Every message waits about as long.",
            *(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
        )
        self._seals = Histogram(
            "rdzv_seal_seconds",
            "From a gathering's first joiner to its seal. The count is that of new generations.",
            *(0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800),
        )
        self._endings = Counter(dict.fromkeys(_ENDINGS, 0))
        self._version = metadata.version("rdzv-store")
        self._process = ProcessCollector(registry=None)
        self._scraping = asyncio.Lock()
        self._scrape, self._good_until, self._scraped_as = b"", 0.0, False

    def watch(self, engine: Engine) -> None:
        """Before the engine runs."""
        self._engine = engine

    def happened(self, event: Event) -> None:
        if event.kind == "sealed":
            self._seals.observe(event.seconds)
        elif event.kind == "settled" and (summary := event.summary) is not None:
            self._endings[OUTCOMES[summary.state], _CAUSES[summary.cause.kind]] += 1

    def committed(self, seconds: float, size: int) -> None:
        self._commits.observe(seconds)
        self._commit_sizes.observe(size)

    def lagged(self, seconds: float) -> None:
        self._lag.observe(seconds)

    def handled(self, seconds: float) -> None:
        self._messages.observe(seconds)

    async def scrape(self) -> bytes:
        """In Prometheus's text format."""
        async with self._scraping:
            started, active = time.monotonic(), self._engine.serving()
            if started >= self._good_until or active != self._scraped_as:
                self._scrape, self._scraped_as = await self._write(active), active
                now = time.monotonic()
                self._good_until = now + min(_REST * (now - started), _OLDEST)
            return self._scrape

    async def _write(self, active: bool) -> bytes:
        families = list(self._server_families(active))
        if active:
            families += await JobGauges().collect(self._engine.core)
        parts = []
        for family in families:
            parts.append(generate_latest(SimpleNamespace(collect=lambda one=family: [one])))
            if len(family.samples) > 100:
                await asyncio.sleep(0)
        return b"".join(parts)

    def _server_families(self, active: bool) -> Iterator[Metric]:
        engine = self._engine
        build = GaugeMetricFamily("rdzv_build_info", "The server's version.", labels=["version"])
        build.add_metric([self._version], 1)
        yield build
        yield GaugeMetricFamily(
            "rdzv_active", "1 if this server serves, 0 if it stands by.", active
        )
        streams, relays = len(engine.streams), len(engine.relays)
        yield GaugeMetricFamily("rdzv_streams", "Open member streams.", streams - relays)
        yield GaugeMetricFamily("rdzv_relays", "Relays that are connected.", relays)
        yield GaugeMetricFamily("rdzv_journal_stuck", "1 while commits fail.", bool(engine.stuck))
        yield GaugeMetricFamily(
            "rdzv_journal_bytes", "The last snapshot and the log since.", engine.writer.bytes
        )
        yield CounterMetricFamily(
            "rdzv_journal_rewrites",
            "Times that the state was written anew, since its log was lost or had no room.",
            engine.writer.rewrites,
        )
        yield from self._limits(active)
        yield from self._counters()
        for one in (self._seals, self._messages, self._commits, self._commit_sizes, self._lag):
            yield one.family()
        yield from self._process.collect()

    def _limits(self, active: bool) -> Iterator[Metric]:
        usage, limits = self._engine.core.usage, self._engine.limits
        warnings = CounterMetricFamily(
            "rdzv_limit_warnings", "Warnings that over 80% of a limit is used.", labels=["limit"]
        )
        for limit, count in usage.warnings.items():
            warnings.add_metric([limit], count)
        yield warnings
        if not active:
            return
        shares = GaugeMetricFamily(
            "rdzv_limit_used_ratio", "The share of a limit that is in use.", labels=["limit"]
        )
        for limit, share in usage.shares.items():
            shares.add_metric([limit], share)
        yield shares
        yield GaugeMetricFamily(
            "rdzv_stored_bytes", "The keys and values of all jobs.", usage.total
        )
        yield GaugeMetricFamily(
            "rdzv_stored_limit_bytes",
            "The most that all jobs may store, by the memory and the disk.",
            min(limits.total_bytes, usage.disk),
        )

    def _counters(self) -> Iterator[Metric]:
        calls, refusals = self._engine.core.counts()
        errors = {(name.lower(),): refusals.get(n, 0) for name, n in Error.Code.items() if n}
        for name, help, labels, counts in (
            ("rdzv_generations_ended", "Generations that ended.", "outcome cause", self._endings),
            ("rdzv_requests", "Calls to the store.", "call", {(c,): n for c, n in calls.items()}),
            ("rdzv_errors", "Calls, joins and streams that got an error.", "code", errors),
        ):
            family = CounterMetricFamily(name, help, labels=labels.split())
            for values, count in counts.items():
                family.add_metric(values, count)
            yield family
