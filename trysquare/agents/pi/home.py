"""pi's private agent directory: the operator's providers and logins, and nothing else of theirs."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trysquare.agents.logins import account_in, json_object, lend_login, passwords
from trysquare.agents.protocol import Call, Confinement, Invocation
from trysquare.errors import Refusal
from trysquare.masking import credentials_in, looks_secret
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
