import pytest

from tests.agents.bench import set_up


@pytest.fixture
def agent(request, home, lab, provider):
    """The name of the agent that `lab` now measures, in one cell, on `provider`."""
    lab.one_cell()
    set_up(request.param, lab, provider)
    return request.param
