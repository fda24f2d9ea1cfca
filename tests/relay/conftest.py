import pytest

from tests.support.relay import Relay


@pytest.fixture
def relay(processes):
    return Relay(processes)
