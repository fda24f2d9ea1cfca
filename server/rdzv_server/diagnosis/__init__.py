"""`rdzv why`: `why` asks a job's members, and `diagnose` judges what they say."""

from rdzv_server.diagnosis.rounds import why
from rdzv_server.diagnosis.verdict import diagnose

__all__ = ["diagnose", "why"]
