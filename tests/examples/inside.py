"""Ray and JAX contact outside addresses, so their tests run again in a loopback-only namespace."""

import inspect
import os
import sys

from tests.support import Processes, namespaces
from tests.support.processes import ROOT

_INSIDE = "TEST_IS_ISOLATED"


def isolated(test):
    """Outside, runs pytest on this one test in a namespace. Inside, is the test."""
    if os.environ.get(_INSIDE):
        return test

    def outside(tmp_path):
        processes = Processes(tmp_path)
        try:
            child = processes.start(
                *namespaces.isolated(),
                *(sys.executable, "-m", "pytest", f"{inspect.getfile(test)}::{test.__name__}"),
                *("-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inside'}"),
                cwd=ROOT,
                PYTEST_ADDOPTS="",
                **{_INSIDE: 1},
            )
            assert child.wait(230) == 0, child.out
            assert "1 passed" in child.out
        finally:
            processes.close()

    outside.__name__, outside.__doc__ = test.__name__, test.__doc__
    return outside
