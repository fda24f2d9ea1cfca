import sys

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def launch(processes, server):
    """Starts every rank of an example, as the command at its top does."""

    def start(name, size, *flags, **env):
        command = (sys.executable, ROOT / "examples" / f"{name}.py", *flags)
        env |= {"RDZV_ENDPOINT": server.endpoint, "WORLD_SIZE": size, "TMPDIR": processes.folder}
        return [processes.start(*command, RANK=rank, **env) for rank in range(size)]

    return start
