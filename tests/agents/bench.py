"""Each agent, set up as its operator would: a key for the loopback provider in the agent's own place."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

from tests.conftest import installing
from tests.lab import write
from tests.provider import KEY
from trysquare.agents.registry import AGENTS
from trysquare.agents.sessions import read_session

LARGE = [pytest.param(name, marks=pytest.mark.slow) for name in ("claude-code", "codex")]
BUILT_IN = ["pi", *LARGE]
ALL = [*BUILT_IN, "command"]
MODELS = {"claude-code": "claude-sonnet-4-6"}


def among(agents):
    return pytest.mark.parametrize("agent", agents, indirect=True)


@cache
def install(name):
    with installing():
        AGENTS[name].locate(None)


def skill(name):
    return f"---\nname: {name}\ndescription: Helps.\n---\nBody of {name}.\n"


def transcript(lab, cell="base"):
    return read_session(next(lab.run_folder(cell).rglob("*.jsonl")))


def set_up(name, lab, provider, key=KEY, retries=1):
    """Retries are few and quick, through the settings that each agent has for that."""
    lab.scenario["agent"] = {
        "name": name,
        "provider": "acme",
        "model": MODELS.get(name, "m-1"),
        "thinking": "low",
    }
    if name == "pi":
        models = [{"id": "m-1", "reasoning": True}]
        acme = {"baseUrl": f"{provider.url}/v1", "api": "openai-completions", "apiKey": key, "models": models}
        write(Path.home(), {".pi/agent/models.json": json.dumps({"providers": {"acme": acme}})})
        lab.commit({".pi/settings.json": json.dumps({"retry": {"baseDelayMs": 20, "maxRetries": retries}})})
        lab.scenario["agent"]["version"] = AGENTS[name].default_version
    elif name == "claude-code":
        install(name)
        os.environ["ANTHROPIC_BASE_URL"] = provider.url
        write(Path.home(), {".claude.json": json.dumps({"primaryApiKey": key})})
        lab.commit({".claude/settings.json": json.dumps({"env": {"CLAUDE_CODE_MAX_RETRIES": str(retries)}})})
        lab.scenario["agent"]["provider"] = "anthropic"
    elif name == "codex":
        install(name)
        table = f'name = "Acme"\nbase_url = "{provider.url}/v1"\n'
        table += f"request_max_retries = 0\nstream_max_retries = {retries}"
        config = f'[model_providers.acme]\n{table}\nexperimental_bearer_token = "{key}"\n'
        write(Path.home(), {".codex/config.toml": config})
    else:
        os.environ.update(ACME_URL=f"{provider.url}/v1", ACME_KEY=key)
        lab.write({"agent.py": Path(__file__).with_name("small_agent.py").read_text()})
        lab.scenario["agent"]["command"] = "agent.py"
