"""The versions that a member reports at the join.

They are read from files. That imports no framework and initialises no CUDA, and the answer does
not depend on what a rank happens to have imported before it joins.
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import platform
import re
from pathlib import Path

_DRIVER = Path("/proc/driver/nvidia/version")
# The names of each component's wheels, of which the first that is installed counts.
_WHEELS = {
    "cuda": ("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime-cu11"),
    "nccl": ("nvidia-nccl-cu13", "nvidia-nccl-cu12", "nvidia-nccl-cu11"),
    "jax": ("jax",),
    "jaxlib": ("jaxlib",),
}


def versions() -> dict[str, str]:
    """Leaves out what is not installed."""
    return dict(_found())


@functools.cache
def _found() -> dict[str, str]:
    found = {name: _wheel(wheels) for name, wheels in _WHEELS.items()}
    build = _torch_build()
    found["python"] = platform.python_version()
    found["torch"] = _first(r"^__version__\b.*?['\"](.+?)['\"]", build)
    found["cuda"] = found["cuda"] or _first(r"^cuda\b.*?['\"](.+?)['\"]", build)
    found["driver"] = _first(r"^NVRM version:.*?\s(\d+\.\d+[.\d]*)\s", _read(_DRIVER))
    return {name: version[:64] for name, version in found.items() if version}


def _wheel(names: tuple[str, ...]) -> str:
    for name in names:
        with contextlib.suppress(Exception):  # A broken installation must not break the join.
            return importlib.metadata.version(name) or ""
    return ""


def _torch_build() -> str:
    with contextlib.suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec("torch")) and spec.origin:
            return _read(Path(spec.origin).with_name("version.py"))
    return ""


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _first(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else ""
