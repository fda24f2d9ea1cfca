import sys

import pytest

from tests.support import namespaces, program
from tests.support.processes import ROOT


@pytest.mark.long
def test_the_page_in_chromium(processes):
    """Chromium calls outside addresses, so it and the servers that it visits get a namespace."""
    program("chromium")
    pytest_ = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    cases = ["tests/monitoring/page_cases.py", "--basetemp", processes.folder / "inside"]
    inside = processes.start(
        *namespaces.isolated(), *pytest_, *cases, cwd=ROOT, RDZV_TEST_REQUIRE_ALL=1
    )
    assert inside.wait(230) == 0, inside.out
