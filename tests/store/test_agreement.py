"""RobustStore gives TCPStore's results, and raises kinds of its errors."""

import pytest
import torch.distributed as dist

from rdzv_torch import RobustStore
from tests.support.differential import agree

pytestmark = pytest.mark.slow

# torch's C++ does not pass these on to a store that is written in Python.
NOT_FORWARDED = {"queue_push", "queue_pop", "queue_len", "list_keys"}


@pytest.mark.parametrize("prefixed", [False, True], ids=["directly", "through PrefixStore"])
def test_it_agrees_with_tcpstore(server, prefixed):
    agree(
        lambda: RobustStore(server.endpoint, "job", 0, 1),
        prefixed=prefixed,
        without=NOT_FORWARDED if prefixed else (),
    )


def test_what_torch_does_not_forward_fails_and_changes_nothing(server):
    with RobustStore(server.endpoint, "job", 0, 1) as store:
        prefixed = dist.PrefixStore("prefix", store)
        for call in (
            lambda: prefixed.queue_push("q", "v"),
            lambda: prefixed.queue_pop("q"),
            lambda: prefixed.queue_len("q"),
            prefixed.list_keys,
        ):
            with pytest.raises(NotImplementedError):
                call()
        assert store.list_keys() == []
