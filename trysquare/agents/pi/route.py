"""pi in a closed sandbox: it gets the proxy's address, and a stand-in for each of its keys.

Only pi knows its built-in providers' addresses and variables, so it is asked first, outside the sandbox,
in an empty folder and with nothing of the cell's loaded.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trysquare.agents import logins
from trysquare.agents.pi import home
from trysquare.agents.pi.program import bundled, environment
from trysquare.agents.protocol import Call, Invocation
from trysquare.errors import Refusal
from trysquare.providers.proxy.policy import Route, Uplink

_BASE_URL = "AZURE_OPENAI_BASE_URL"
_RESOURCE = "AZURE_OPENAI_RESOURCE_NAME"
_SETTINGS = ("AZURE_OPENAI_DEPLOYMENT_NAME_MAP", "AZURE_OPENAI_API_VERSION")
_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".ai.azure.com")
_ROOTS = ("", "/openai", "/openai/v1/responses")

_MARK = "trysquare: "
# These sign each request, or fetch their own tokens, so there is no key to swap.
_CLOUD_APIS = ("bedrock-converse-stream", "google-vertex")
_RESOLVED_BY_PI = ("apiKey", "headers", "authHeader", "oauth")
_resolved = logins.KeyCache[dict[str, Any]]()


class Azure:
    """Where pi sends a request for Azure. It works that out only as it sends, so it cannot be asked beforehand.

    These rules are those of `azure-openai-config.js` in pi-ai, to which a test compares them.
    """

    def __init__(self, stored: Mapping[str, str]) -> None:
        """`stored` is the `env` of the provider's entry in auth.json, which outranks the environment."""
        self._env = os.environ | {name: value for name, value in stored.items() if value}

    @staticmethod
    def serves(provider: str, api: str) -> bool:
        return provider == "azure" or api == "azure-openai-responses"

    def base_url(self, of_the_model: str) -> str:
        """The variables outrank a model's own address, and a resource's root stands for its API."""
        url = self._env.get(_BASE_URL, "").strip()
        if not url and self._env.get(_RESOURCE):
            url = f"https://{self._env[_RESOURCE]}.openai.azure.com"
        parts = urlsplit((url or of_the_model).strip())
        if (parts.hostname or "").endswith(_HOSTS) and parts.path.rstrip("/") in _ROOTS:
            parts = parts._replace(path="/openai/v1", query="")
        return parts.geturl().rstrip("/")

    def variables_inside(self) -> dict[str, str]:
        """The sandbox gets the settings. An address there would outrank the proxy's, so those are emptied."""
        settings = {name: self._env[name] for name in _SETTINGS if name in self._env}
        return settings | {_BASE_URL: "", _RESOURCE: ""}


def routed(call: Call, folder: Path, invocation: Invocation) -> Invocation:
    """Fills `folder`, a call's agent directory, with its providers as they look from inside."""
    for provider, login in home.in_use(call, home.read("auth.json")).items():
        if isinstance(login, dict) and login.get("type") == "oauth":
            instead = f"Run `pi auth login {provider} --api-key`"
            raise logins.unusable_login(f'your subscription login to "{provider}"', instead)
    declared = home.declared_providers(call)
    question = (call.arm.settings.model, tuple(home.models_in_use(call).items()))
    resolved = _resolved.get(call, question, lambda: _resolve(call))

    env = dict(invocation.env)
    providers = {}
    routes: list[Route] = []
    for name, found in resolved.items():
        base_url: Callable[[str], str] = str
        if Azure.serves(name, found["api"]):
            azure = Azure(found["auth"].get("env") or {})
            base_url = azure.base_url
            env |= azure.variables_inside()
        _refuse_if_unroutable(name, found | {"url": base_url(found["url"])})
        providers[name], used = _from_inside(declared.get(name, {}), found, base_url)
        routes += used
    home.write_providers(folder, call, providers)
    return replace(invocation, env=env, variables=(), routes=routes)


def _from_inside(
    declared: dict[str, Any], found: dict[str, Any], base_url: Callable[[str], str]
) -> tuple[dict[str, Any], list[Route]]:
    """A provider's entry in models.json, and its routes. Models that have an address of their own share its keys.

    `base_url` turns a model's address into the one that pi would send to.
    """
    auth = found["auth"]
    main = Route(base_url(auth.get("baseUrl") or found["url"]), _uplink())
    routes = [main]
    entry: dict[str, Any] = _keyless(declared) | {"baseUrl": main.address}
    if auth.get("apiKey"):
        entry["apiKey"] = main.stand_in(auth["apiKey"])
    if headers := auth.get("headers"):
        entry["headers"] = {name: main.stand_in(value, name) for name, value in headers.items() if value}
    if "modelOverrides" in entry:
        entry["modelOverrides"] = {name: _keyless(each) for name, each in entry["modelOverrides"].items()}
    if "models" in entry:
        entry["models"] = [_keyless(model) for model in entry["models"]]
    for model in entry.get("models", ()):
        if url := model.get("baseUrl", declared.get("baseUrl")):
            route = replace(main, url=base_url(url))
            routes.append(route)
            model["baseUrl"] = route.address
    return entry, routes


def _uplink() -> Uplink:
    """The way out of this machine. pi's own setting for a proxy gives way to the environment."""
    proxy = home.proxy().get("httpProxy")
    settings = {}
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        if proxy and name not in os.environ:
            settings[name] = proxy
    return Uplink.of(settings)


def _keyless(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name not in _RESOLVED_BY_PI}


def _refuse_if_unroutable(provider: str, found: dict[str, Any]) -> None:
    if not found["auth"]["ok"]:
        raise Refusal(
            f'pi cannot find the key of the provider "{provider}". See `pi auth check --provider {provider}`.'
        )
    if found["api"] in _CLOUD_APIS:
        raise logins.unusable_login(f'the cloud login of "{provider}"', "Choose a provider that takes a key")
    if not found["url"] or "{" in found["url"]:
        raise Refusal(
            f'a closed sandbox needs the address of the provider "{provider}". '
            f"Give its baseUrl in full in {home.operator_home() / 'models.json'}."
        )


def _resolve(call: Call) -> dict[str, Any]:
    """Asks pi for the address, the API and the keys of each provider in use."""
    settings = call.arm.settings
    with tempfile.TemporaryDirectory(dir=call.scratch.parent) as name:
        folder = Path(name)
        home.write_providers(folder, call, home.declared_providers(call))
        (folder / "auth.json").write_text(json.dumps(home.in_use(call, home.read("auth.json"))))
        extension = bundled(folder, "resolve", {"wanted": list(home.models_in_use(call).items())})
        argv = [
            *call.program.argv,
            "--mode",
            "rpc",
            "--no-session",
            "-ns",
            "-np",
            "-ne",
            "-nc",
            "-e",
            extension,
        ]
        if settings.provider == "llama.cpp":
            argv += ["-e", "builtin:llama.cpp"]
        argv += ["--provider", settings.provider, "--model", settings.model]
        env = os.environ | dict(call.program.env) | environment(folder)
        try:
            done = subprocess.run(
                argv, cwd=folder, env=env, input=b"", capture_output=True, timeout=logins.KEY_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise Refusal(f"pi did not find its provider's key in {logins.KEY_TIMEOUT} s.") from None
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            return dict(json.loads(line.removeprefix(_MARK)))
    raise Refusal(
        f'pi does not tell where the provider "{settings.provider}" is. In a closed sandbox it must be built in, '
        f"or declared in {home.operator_home() / 'models.json'}: an extension cannot add it."
    )
