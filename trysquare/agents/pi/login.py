"""The operator's pi providers and logins, in a private agent directory that holds nothing else of theirs."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trysquare.agents.logins import (
    KEY_TIMEOUT,
    KeyCache,
    account_in,
    json_object,
    lend_login,
    passwords,
    unusable_login,
)
from trysquare.agents.pi.program import bundled, environment
from trysquare.agents.protocol import Call, Confinement, Invocation
from trysquare.errors import Refusal
from trysquare.masking import credentials_in, looks_secret
from trysquare.providers.proxy.policy import Route, Uplink
from trysquare.scenario.arm import SCRIPTED

_TOKEN = re.compile(r'("(?:[^"\\\n]|\\.)*")(\s*:)?|([{}])')
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*')
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_CREDENTIAL_FIELDS = ("key", "access", "refresh")
_FALLBACKS = "allowedFallbackModels"
# A built-in provider's variables start with its name, except for these.
_PREFIXES = {
    "amazon": ("AWS",),
    "github": ("COPILOT",),
    "google": ("GOOGLE", "GEMINI", "GCLOUD"),
    "huggingface": ("HF",),
    "moonshotai": ("MOONSHOT",),
    "vercel": ("AI_GATEWAY",),
}

_AZURE_BASE_URL = "AZURE_OPENAI_BASE_URL"
_AZURE_RESOURCE = "AZURE_OPENAI_RESOURCE_NAME"
_AZURE_SETTINGS = ("AZURE_OPENAI_DEPLOYMENT_NAME_MAP", "AZURE_OPENAI_API_VERSION")
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".ai.azure.com")
_AZURE_ROOTS = ("", "/openai", "/openai/v1/responses")
_MARK = "trysquare: "
# These sign each request, or fetch their own tokens, so there is no key to swap.
_CLOUD_APIS = ("bedrock-converse-stream", "google-vertex")
_RESOLVED_BY_PI = ("apiKey", "headers", "authHeader", "oauth")
_resolved = KeyCache[dict[str, Any]]()


def operator_home() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser().absolute()


def make_home(home: Path, call: Call, nested: list[str]) -> None:
    """Fills a call's agent directory."""
    settings = call.arm.settings
    home.mkdir(exist_ok=True)
    own: dict[str, object] = {
        "defaultProvider": settings.provider,
        "defaultModel": settings.model,
        "defaultThinkingLevel": settings.thinking,
        # These two are for the sessions that the agent starts, which do not get its flags.
        "extensions": nested,
        "skills": ["!*"],
        # pi sends a stalled request again, by default after five minutes.
        "httpIdleTimeoutMs": round(1000 * min(call.longest_silence, 300)),
    }
    if not call.endpoint and not call.is_closed:
        own |= proxy()
    (home / "settings.json").write_text(json.dumps(own))
    if call.endpoint:
        (home / "models.json").write_text(json.dumps(_scripted_models(call)))


def lend(call: Call, home: Path, invocation: Invocation) -> Invocation:
    """Gives a call, whose agent directory is `home`, the operator's providers and logins."""
    if call.confinement is Confinement.NONE:
        _write_models(home, read("models.json"))
        with suppress(FileNotFoundError):
            shutil.copyfile(operator_home() / "models-store.json", home / "models-store.json")
    else:
        write_providers(home, call, declared_providers(call))
    login = (operator_home() / "auth.json").resolve()
    if not login.exists():
        return invocation
    # pi renews a login under a lock beside the link's target, so all runs must see the same folder there.
    folder, invocation = lend_login(call, login, invocation, entries=models_in_use(call))
    (home / "auth.json").symlink_to(folder / login.name)
    return invocation


def read(name: str) -> dict[str, Any]:
    """One of the operator's files, in which pi allows comments and trailing commas."""
    path = operator_home() / name
    try:
        text = _COMMENT.sub(r"\1", path.read_text("utf-8-sig"))
        return dict(json.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}"))
    except FileNotFoundError:
        return {}
    except (OSError, TypeError, ValueError) as error:
        raise Refusal(f"{path} cannot be read: {error}") from None


def models_in_use(call: Call) -> dict[str, str]:
    """A model's pattern for each provider that the call names. In lower case, since pi ignores case in both."""
    settings = call.arm.settings
    models = {}
    for subagent in settings.subagents.values():
        provider, _, model = subagent.model.lower().partition("/")
        models[provider] = model.partition(":")[0]
    models[settings.provider.lower()] = settings.model.lower()
    return models


def in_use(call: Call, by_provider: dict[str, Any]) -> dict[str, Any]:
    return {name: entry for name, entry in by_provider.items() if name.lower() in models_in_use(call)}


def declared_providers(call: Call) -> dict[str, Any]:
    return in_use(call, read("models.json").get("providers", {}))


def write_providers(home: Path, call: Call, providers: dict[str, Any]) -> None:
    """Writes the providers, and the models that pi has learnt from them."""
    _write_models(home, {"providers": providers})
    (home / "models-store.json").write_text(json.dumps(in_use(call, read("models-store.json"))))


def _write_models(home: Path, declared: dict[str, Any]) -> None:
    """Writes models.json with every server-side fallback off, so that no other model answers for the one asked."""
    # pi's own catalogue gives some of Anthropic's models a fallback, and a provider's `compat` outranks it.
    table = declared
    for key in ("providers", "anthropic", "compat"):
        table = table.setdefault(key, {})
        if not isinstance(table, dict):
            raise Refusal(f'{operator_home() / "models.json"}: "{key}" must be an object, in braces.')
    table[_FALLBACKS] = []
    (home / "models.json").write_text(json.dumps(_without_fallbacks(declared)))


def _without_fallbacks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: [] if key == _FALLBACKS else _without_fallbacks(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_fallbacks(each) for each in value]
    return value


def proxy() -> dict[str, str]:
    address = json_object(operator_home() / "settings.json").get("httpProxy")
    return {"httpProxy": address} if isinstance(address, str) else {}


def _scripted_models(call: Call) -> object:
    names = {call.arm.settings.model}
    for subagent in call.arm.settings.subagents.values():
        names.add(subagent.model.removeprefix(f"{SCRIPTED}/"))
    levels = {"xhigh": "xhigh", "max": "max"}
    provider = {
        "baseUrl": f"{call.endpoint}/v1",
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{"id": name, "reasoning": True, "thinkingLevelMap": levels} for name in sorted(names)],
    }
    return {"providers": {SCRIPTED: provider}}


def provider_variables(call: Call) -> list[str]:
    """The variables of the providers in use: a built-in one's own, and those that the operator's files name."""
    if call.endpoint:
        return []
    providers = [call.arm.settings.provider]
    for subagent in call.arm.settings.subagents.values():
        providers.append(subagent.model.partition("/")[0])
    variables = []
    for provider in providers:
        variables += [f"{prefix}_*" for prefix in _prefixes(provider)]
    for _, keys, value in _entries():
        if set(keys[:2]) & set(providers):
            variables += _VARIABLE.findall(value)
    return variables


def credentials(provider: str) -> Iterator[str]:
    """Describes the operator's keys and logins, in the order that pi prefers them."""
    entries = {(file, *keys): value for file, keys, value in _entries()}
    if kind := entries.get(("auth.json", provider, "type")):
        yield "your login in auth.json" if kind == "oauth" else "your key in auth.json"
    declared = entries.get(("models.json", "providers", provider, "apiKey"), "")
    if declared:
        yield "the apiKey of your models.json"
    variables = set()
    for prefix in _prefixes(provider):
        for name, value in os.environ.items():
            is_key = fnmatchcase(name, f"{prefix}_*API_KEY") or fnmatchcase(name, f"{prefix}_*TOKEN")
            if is_key and value:
                variables.add(name)
    variables -= set(_VARIABLE.findall(declared))
    # Which of several variables a provider takes is its own affair, so they are named together.
    if variables:
        yield " or ".join(sorted(variables))


def _prefixes(provider: str) -> list[str]:
    family = re.split(r"\W", provider)[0]
    return [prefix for prefix in _PREFIXES.get(family, (family.upper(),)) if prefix != "PI"]


def secrets() -> Iterator[str]:
    yield from passwords(proxy().values())
    for file, keys, value in _entries():
        name = "API_KEY" if file == "auth.json" and keys[-1] in _CREDENTIAL_FIELDS else keys[-1]
        for variable in _VARIABLE.findall(value):
            if looks_secret(name):
                yield from credentials_in(name, os.environ.get(variable, ""))
        is_command = value.startswith("!")
        is_variable = _VARIABLE.fullmatch(value.removesuffix("}"))
        if not is_command and not is_variable:
            yield from credentials_in(name, value)
            yield from credentials_in(name, value.replace("$$", "$"))


def account() -> Iterator[str]:
    return account_in(json_object(operator_home() / "auth.json"))


def _entries() -> Iterator[tuple[str, list[str], str]]:
    """Yields each text value of the operator's files, after its file and the keys that lead to it.

    They are scanned, not parsed: pi allows comments there, and a file that is cut still holds keys to mask.
    """
    for file in ("models.json", "auth.json", "mcp.json"):
        try:
            text = (operator_home() / file).read_text("utf-8", "replace")
        except OSError:
            continue
        keys: list[str] = []  # The latest key of each object that is open.
        for quoted, colon, brace in _TOKEN.findall(text):
            if brace == "{":
                keys.append("")
            elif not keys:
                continue
            elif brace == "}":
                keys.pop()
            elif colon:
                keys[-1] = quoted[1:-1]
            else:
                with suppress(ValueError):
                    yield file, list(keys), json.loads(quoted)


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
        url = self._env.get(_AZURE_BASE_URL, "").strip()
        if not url and self._env.get(_AZURE_RESOURCE):
            url = f"https://{self._env[_AZURE_RESOURCE]}.openai.azure.com"
        parts = urlsplit((url or of_the_model).strip())
        if (parts.hostname or "").endswith(_AZURE_HOSTS) and parts.path.rstrip("/") in _AZURE_ROOTS:
            parts = parts._replace(path="/openai/v1", query="")
        return parts.geturl().rstrip("/")

    def variables_inside(self) -> dict[str, str]:
        """The sandbox gets the settings. An address there would outrank the proxy's, so those are emptied."""
        settings = {name: self._env[name] for name in _AZURE_SETTINGS if name in self._env}
        return settings | {_AZURE_BASE_URL: "", _AZURE_RESOURCE: ""}


def routed(call: Call, folder: Path, invocation: Invocation) -> Invocation:
    """Gives a call in a closed sandbox the proxy's address, and a stand-in for each of its keys.

    It fills `folder`, the call's agent directory, with its providers as they look from inside.
    """
    for provider, login in in_use(call, read("auth.json")).items():
        if isinstance(login, dict) and login.get("type") == "oauth":
            instead = f"Run `pi auth login {provider} --api-key`"
            raise unusable_login(f'your subscription login to "{provider}"', instead)
    declared = declared_providers(call)
    question = (call.arm.settings.model, tuple(models_in_use(call).items()))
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
    write_providers(folder, call, providers)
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
    address = proxy().get("httpProxy")
    settings = {}
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        if address and name not in os.environ:
            settings[name] = address
    return Uplink.of(settings)


def _keyless(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name not in _RESOLVED_BY_PI}


def _refuse_if_unroutable(provider: str, found: dict[str, Any]) -> None:
    if not found["auth"]["ok"]:
        raise Refusal(
            f'pi cannot find the key of the provider "{provider}". See `pi auth check --provider {provider}`.'
        )
    if found["api"] in _CLOUD_APIS:
        raise unusable_login(f'the cloud login of "{provider}"', "Choose a provider that takes a key")
    if not found["url"] or "{" in found["url"]:
        raise Refusal(
            f'a closed sandbox needs the address of the provider "{provider}". '
            f"Give its baseUrl in full in {operator_home() / 'models.json'}."
        )


def _resolve(call: Call) -> dict[str, Any]:
    """Asks pi for the address, the API and the keys of each provider in use.

    Only pi knows its built-in providers' addresses and variables, so it is asked outside the sandbox, in an empty
    folder and with nothing of the cell's loaded.
    """
    settings = call.arm.settings
    with tempfile.TemporaryDirectory(dir=call.scratch.parent) as name:
        folder = Path(name)
        write_providers(folder, call, declared_providers(call))
        (folder / "auth.json").write_text(json.dumps(in_use(call, read("auth.json"))))
        extension = bundled(folder, "resolve", {"wanted": list(models_in_use(call).items())})
        argv = [
            *call.program.here.argv,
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
        env = os.environ | dict(call.program.here.env) | environment(folder)
        try:
            done = subprocess.run(
                argv, cwd=folder, env=env, input=b"", capture_output=True, timeout=KEY_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise Refusal(f"pi did not find its provider's key in {KEY_TIMEOUT} s.") from None
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            return dict(json.loads(line.removeprefix(_MARK)))
    raise Refusal(
        f'pi does not tell where the provider "{settings.provider}" is. In a closed sandbox it must be built in, '
        f"or declared in {operator_home() / 'models.json'}: an extension cannot add it."
    )
