"""The versions that a member reports at the join."""

import platform


def versions() -> dict[str, str]:
    return {"python": platform.python_version()}
