"""How near the server is to its limits. None of it is durable: see store/quotas.py."""

import math
from dataclasses import dataclass, field

NEAR = 0.8  # The share of a limit from which the server warns.
LIMITS = (
    "total_bytes",
    "disk",
    "generation_bytes",
    "generation_keys",
    "value_bytes",
    "jobs",
    "world_size",
    "pending_requests",
    "unread_bytes",
)


@dataclass(slots=True)
class Usage:
    # What each job's keys take, as of its latest write or the latest count, and the sum.
    by_job: dict[str, int] = field(default_factory=dict)
    total: int = 0
    disk: float = math.inf  # The total for which the disk has room.
    shares: dict[str, float] = field(default_factory=dict)  # By limit, as of the latest count.
    quiet_until: dict[tuple[str, str], float] = field(default_factory=dict)  # By limit and job.
    warnings: dict[str, int] = field(default_factory=lambda: dict.fromkeys(LIMITS, 0))
