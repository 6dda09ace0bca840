import pytest

from tests.agents.bench import set_up
from tests.agents.wire import Wire


@pytest.fixture
def wire():
    with Wire() as server:
        yield server


@pytest.fixture
def agent(request, home, lab, wire):
    """The name of the agent that `lab` now measures, in one cell, on `wire`."""
    lab.one_cell()
    set_up(request.param, lab, wire)
    return request.param
