import inspect

import pytest

import rdzv


@pytest.mark.slow
def test_the_store_takes_all_that_join_takes():
    from rdzv_torch import RobustStore

    ours = dict(inspect.signature(RobustStore.__init__).parameters)
    del ours["self"], ours["on_failure"]
    assert ours == dict(inspect.signature(rdzv.join).parameters)
