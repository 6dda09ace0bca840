"""Each real agent's tokens, priced as the provider's own accounts would price them."""

import pytest

from tests.agents.bench import ALL, among

RATES = {"input": 3, "output": 50, "cache_read": 0.7, "cache_write": 11}


@among(ALL)
def test_an_estimate_is_what_the_provider_billed(agent, lab, provider):
    lab.scenario["agent"]["model"] = "m-1"
    lab.config["prices"] = {lab.scenario["agent"]["provider"]: {"m-1": RATES}}
    lab.run()
    billed = provider.billed
    expected = 3 * billed["input"] + 50 * billed["output"]
    expected += 0.7 * billed["cacheRead"] + 11 * billed["cacheWrite"]
    usage = lab.row()["usage"]
    assert usage["cost"] == pytest.approx(expected / 1e6)
    assert usage["estimated"] == usage["cost"]
    lab.cli("parity", lab.matrix)
