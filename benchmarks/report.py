"""A benchmark's result, and the table that shows all of them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Row:
    work: str
    unit: str  # Of the samples: "s", "MB" or "%". Less is better.
    ours: Sequence[float]
    peer: str = ""
    theirs: Sequence[float] = ()
    goal: str = ""  # In words.
    met: bool | None = None
    note: str = ""  # Such as the server's CPU and memory.

    @property
    def ratio(self) -> float:
        """Ours over the peer's, by medians."""
        return statistics.median(self.ours) / statistics.median(self.theirs)


def spread(samples: Sequence[float], unit: str) -> str:
    """The median, with the range of a few samples or the middle 80% of many."""
    if not samples:
        return ""
    middle, low, high = statistics.median(samples), min(samples), max(samples)
    if len(samples) >= 30:
        low, *_, high = statistics.quantiles(samples, n=10)
    scale = 1.0
    if unit == "s" and middle < 1:
        scale, unit = (1e6, "µs") if middle < 1e-3 else (1e3, "ms")

    def figure(value: float) -> str:
        return f"{value * scale:.3g}" if abs(value * scale) < 999 else f"{value * scale:,.0f}"

    around = f" ({figure(low)} to {figure(high)})" if len(samples) > 1 else ""
    return f"{figure(middle)} {unit}{around}"


def table(rows: Sequence[Row]) -> str:
    """In Markdown, to be pasted into the docs."""
    lines = ["| work | rdzv | peer | goal | notes |", "| --- | --- | --- | --- | --- |"]
    for row in rows:
        peer = f"{row.peer}: {spread(row.theirs, row.unit)}" if row.theirs else row.peer
        goal = row.goal + {True: ": met", False: ": **missed**", None: ""}[row.met]
        lines.append(
            f"| {row.work} | {spread(row.ours, row.unit)} | {peer} | {goal} | {row.note} |"
        )
    return "\n".join(lines)
