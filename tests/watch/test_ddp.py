"""DDP's collectives start in C++, so only the recorder or gloo's threads can show them."""

import re
import sys

import pytest

from tests.support import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("variables", [{}, {"TORCH_FR_BUFFER_SIZE": 0}], ids=["default", "off"])
@pytest.mark.long
def test_a_backward_pass_is_shown_and_released(server, processes, fresh_world, variables):
    def why():
        return processes.run(sys.executable, "-m", "rdzv_cli", "why", "job", "-e", server.endpoint)

    ranks = fresh_world(2, **variables)
    ranks.join(server.endpoint)
    ranks.run("model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))")
    ranks.run("[model(t).sum().backward() for _ in range(3)]; None")
    assert ranks[0].pending() == []
    ranks[0].start("model(t).sum().backward()")
    until(lambda: re.match(r"rank 1 \(.*\) has not entered (all_reduce|collective) \d+", why().out))
    ranks[1].child.freeze()
    assert ranks[0].result().startswith("raised RuntimeError")
    assert "Breaking it, because rank 1" in ranks[0].log
    for name, value in variables.items():
        assert ranks[0].run(f"os.environ[{name!r}]") == str(value)
