"""rdzv behind torch.distributed's Store.

`import torch` loads this package for its hook, so nothing heavy may be imported until it is used.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rdzv_torch._store import RobustStore

__all__ = ["RobustStore"]


def __getattr__(name: str) -> Any:
    if name == "RobustStore":
        from rdzv_torch._store import RobustStore

        return RobustStore
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
