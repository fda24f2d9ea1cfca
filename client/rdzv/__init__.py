"""A rendezvous store for distributed training. `join` is the way in; it needs no torch."""

from rdzv._process import forks as _forks  # noqa: F401, I001  Before anything imports gRPC.
from rdzv._errors import (
    AuthError,
    FencedError,
    InvalidCallError,
    JoinError,
    LimitError,
    PeerFailedError,
    QueueEmptyError,
    RendezvousError,
    UnavailableError,
    WaitTimeoutError,
)
from rdzv._group import Group
from rdzv._join import join

__version__ = "0.2.0"

__all__ = [
    "AuthError",
    "FencedError",
    "Group",
    "InvalidCallError",
    "JoinError",
    "LimitError",
    "PeerFailedError",
    "QueueEmptyError",
    "RendezvousError",
    "UnavailableError",
    "WaitTimeoutError",
    "join",
]

for _name in __all__:  # Tracebacks and pickles then use the public name.
    globals()[_name].__module__ = __name__
