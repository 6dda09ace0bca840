"""Azure OpenAI in a closed sandbox, with a server on loopback in its place."""

import json
import os
import subprocess

import pytest

from tests.agents.bench import among
from tests.agents.test_closed import CLOSED, SEARCH, pi_files
from tests.lab import write
from tests.provider import KEY, Handler, in_turn
from trysquare.agents.pi.login import Azure
from trysquare.execution.pricing import quote


class AzureHandler(Handler):
    def do_POST(self):
        if "Api-Key" in self.headers:
            self.headers["X-Api-Key"] = self.headers["Api-Key"]
        super().do_POST()


@among(["pi"])
@pytest.mark.parametrize("source", ["environment", "isolation.env", "auth.json"])
def test_pi_takes_its_address_deployment_and_version_from_variables(agent, lab, provider, home, source):
    variables = {
        "AZURE_OPENAI_BASE_URL": f"{provider.url}/openai/v1/",
        "AZURE_OPENAI_DEPLOYMENT_NAME_MAP": "gpt-5-mini=our-mini",
        "AZURE_OPENAI_API_VERSION": "2025-04-01-preview",
    }
    if source == "auth.json":
        pi_files(home, {}, {"azure": {"type": "api_key", "key": KEY, "env": variables}})
    else:
        os.environ.update(variables, AZURE_OPENAI_API_KEY=KEY)
    lab.scenario["agent"] |= {"provider": "azure", "model": "gpt-5-mini"}
    lab.config["isolation"] = CLOSED | {"env": ["AZURE_*"] if source == "isolation.env" else []}
    provider.RequestHandlerClass = AzureHandler
    provider.reply = in_turn({"tool": "bash", "arguments": {"command": SEARCH}})
    lab.run()
    last = provider.requests[-1]
    assert last.path == "/openai/v1/responses?api-version=2025-04-01-preview"
    assert (last.key, last.body["model"]) == (KEY, "our-mini")
    assert "stand-in-" in last.text
    assert KEY not in last.text
    assert lab.row()["usage"]["cost"] > 0


ADDRESSES = [
    ({"AZURE_OPENAI_BASE_URL": "https://made-up.openai.azure.com"}, ""),
    ({"AZURE_OPENAI_BASE_URL": " https://made-up.ai.azure.com/ "}, "https://other.invalid/v1"),
    ({"AZURE_OPENAI_BASE_URL": "https://made-up.cognitiveservices.azure.com/openai/"}, ""),
    ({"AZURE_OPENAI_BASE_URL": "https://made-up.openai.azure.com/openai/v1/responses?api-version=v1"}, ""),
    ({"AZURE_OPENAI_BASE_URL": "https://gateway.invalid", "AZURE_OPENAI_RESOURCE_NAME": "made-up"}, ""),
    ({"AZURE_OPENAI_BASE_URL": "", "AZURE_OPENAI_RESOURCE_NAME": "made-up"}, "https://other.invalid/v1"),
    ({}, "https://made-up.openai.azure.com"),
    ({}, "https://made-up.openai.azure.com/team/v1"),
]


def test_the_address_is_the_one_that_pi_works_out(pinned_pi):
    """Nothing is sent: pi's own function is called on each address."""
    node, package = pinned_pi
    rules = package.parent / "pi-ai/dist/api/azure-openai-config.js"
    script = f"""
        const {{ resolveAzureBaseUrl }} = await import({json.dumps(rules.as_uri())});
        for (const [env, baseUrl] of {json.dumps(ADDRESSES)})
            console.log(resolveAzureBaseUrl({{ baseUrl }}, {{ env }}));
    """
    by_pi = subprocess.check_output([node, "--input-type=module", "-e", script], text=True).split()
    assert by_pi[0] == "https://made-up.openai.azure.com/openai/v1"
    assert [Azure(env).base_url(url) for env, url in ADDRESSES] == by_pi


@pytest.mark.slow
@among(["codex"])
@pytest.mark.parametrize("model", ["gpt-5.4", "our-deployment"])
def test_codex_has_the_price_of_the_model_behind_its_deployment(agent, lab, provider, home, model):
    table = f'name = "Azure"\nbase_url = "{provider.url}/openai/v1"\nenv_key = "AZURE_OPENAI_API_KEY"\n'
    write(home, {".codex/config.toml": f"[model_providers.azure]\n{table}"})
    os.environ["AZURE_OPENAI_API_KEY"] = KEY
    lab.scenario["agent"] |= {"provider": "azure", "model": model}
    if model != "gpt-5.4":
        lab.scenario["agent"]["aliases"] = {model: "gpt-5.4"}
    lab.config["isolation"] = CLOSED
    lab.run()
    rates, billed = quote({}, "openai", "gpt-5.4").tariff, provider.billed
    price = (
        billed["input"] * rates.input
        + billed["output"] * rates.output
        + billed["cacheRead"] * rates.cache_read
    )
    assert lab.row()["usage"]["cost"] == pytest.approx(price / 1e6)
