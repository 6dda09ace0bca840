import pytest

from tests.closed.servers import Server


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.fixture
def other():
    with Server() as started:
        yield started
