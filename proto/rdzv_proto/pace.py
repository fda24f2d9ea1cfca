"""How often the members of a job are heard from. The server and a relay work it out alike."""

from rdzv_proto import run_ids

_RANKS_A_NODE = 8  # Usually.
_BEAT_A_RANK = 1.5e-4  # A job then sends 6,700 heartbeats a second.


def ranks_of(job: str, size: int) -> int:
    """A launcher stands for a node, whose workers share its connection."""
    return size * _RANKS_A_NODE if job.endswith(run_ids.LAUNCHERS) else size


def heartbeat_interval(lease_ttl: float, ranks: int) -> float:
    """Longer in a very large job, whose heartbeats would fill the server's core.

    It stays well below the server's lease, so that a silence can be told from a pause between two.
    """
    return min(max(lease_ttl / 3, ranks * _BEAT_A_RANK), 0.75 * lease_ttl)
