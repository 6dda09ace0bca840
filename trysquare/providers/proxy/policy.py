"""What one sandbox may reach, and what the proxy tells of it afterwards."""

import json
import os
import re
import secrets
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from trysquare.errors import Refusal
from trysquare.masking import SHORTEST, credentials_in
from trysquare.masking.secrets import is_words
from trysquare.masking.stream import StreamMask
from trysquare.scenario.hosts import Host

_AUTHORITIES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)


@dataclass(frozen=True)
class ClientCertificate:
    file: str
    key: str | None
    passphrase: str | None = field(repr=False)


@dataclass(frozen=True)
class Uplink:
    """How this machine reaches the outside: the operator's own proxy, authorities and client certificate."""

    proxies: Mapping[str, str] = field(repr=False)
    """By scheme, with the hosts that are reached directly under `no`, as `urllib` has them."""
    authorities: tuple[str, ...]
    """Files and folders, trusted besides the system's."""
    certificate: ClientCertificate | None = None

    @classmethod
    def of(
        cls,
        settings: Mapping[str, str] = {},
        authorities: Iterable[str] = (),
        certificate: ClientCertificate | None = None,
    ) -> Self:
        """`settings` are variables from an agent's own files, which outrank the environment."""
        proxies = {"no": _variable(settings, "NO_PROXY")}
        for scheme in ("http", "https"):
            if address := _variable(settings, f"{scheme.upper()}_PROXY", "ALL_PROXY"):
                proxies[scheme] = _web_proxy(address)
        trusted = []
        for name in (*_AUTHORITIES, *authorities):
            path = _variable(settings, name)
            if os.path.exists(path):
                trusted.append(os.path.abspath(path))
        return cls(proxies, tuple(trusted), certificate)


def _variable(settings: Mapping[str, str], *names: str) -> str:
    """The first of these variables that has a value, in lower case or as it is given."""
    for env in (settings, os.environ):
        for name in names:
            if value := env.get(name.lower()) or env.get(name):
                return value
    return ""


def _web_proxy(address: str) -> str:
    scheme, has_scheme, _ = address.partition("://")
    if has_scheme and scheme not in ("http", "https"):
        raise Refusal(
            f"a closed sandbox cannot go through a {scheme} proxy. Set HTTP_PROXY and HTTPS_PROXY to an HTTP one."
        )
    return address if has_scheme else f"http://{address}"


PORT = 61873
"""The proxy's, on each sandbox's own loopback. It lies above the ports that Linux hands out."""
ADDRESS = f"http://127.0.0.1:{PORT}"
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")

# Agents tell a key's kind, and so how to send it, from these first letters.
_KIND = re.compile(r"(sk-(ant-(oat|api)\d\d-)?)?")
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class _Key:
    real: str = field(repr=False)
    stand_in: str
    carriers: Sequence[str]

    def secrets(self) -> list[str]:
        """What a model would never write by chance: not a header's plain setting, nor a key like `lm-studio`."""
        found = list(credentials_in(self.carriers[0], self.real))
        if not is_words(self.real):
            found.append(self.real)
        return [each for each in found if len(each) >= (SHORTEST if is_words(each) else _SHORTEST_SECRET)]


@dataclass
class Route:
    """The way to a provider for one call of an agent, which is given `address` and stand-ins for its keys."""

    url: str
    uplink: Uplink
    keys: list[_Key] = field(default_factory=list)
    proxy: str = ADDRESS
    """Where the agent finds the proxy."""

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.url):
            raise Refusal(
                "a closed sandbox needs its provider's address as a plain http or https URL, "
                "with no password and no query in it."
            )

    @property
    def path(self) -> str:
        """It holds the provider's host, since agents look for that in a base URL to suit their requests to it."""
        parts = urlsplit(self.url)
        return f"/{re.sub(r'[][]', '', parts.netloc)}{parts.path}"

    @property
    def address(self) -> str:
        return f"{self.proxy}{self.path}"

    def stand_in(self, key: str, carrier: str | None = None) -> str:
        """`carrier` is the header or query parameter in which the key travels, if not a usual one."""
        key = key.strip()
        if not key.isprintable():
            raise Refusal("the provider's key has a line break or a control character in it. Set it again.")
        kind = _KIND.match(key)
        stand_in = f"{kind[0] if kind else ''}stand-in-{secrets.token_hex(16)}"
        self.keys.append(_Key(key, stand_in, (carrier.lower(),) if carrier else KEY_HEADERS))
        return stand_in

    def url_for(self, path: str) -> str | None:
        """Where a request for this path of the proxy goes. None unless it stays under the base URL."""
        if not f"{path}/".startswith(f"{self.path}/") or ".." in re.split(r"[/\\;]", unquote(path)):
            return None
        return self.url + path.removeprefix(self.path)

    def with_real_keys(self, carrier: str, value: str) -> str:
        """Each in its own carrier alone: a provider may quote any other back to the agent."""
        for key in self.keys:
            if carrier.lower() in key.carriers:
                value = value.replace(key.stand_in, key.real)
        return value

    def with_stand_ins(self, text: str) -> str:
        for key in self.keys:
            if len(key.real) >= _SHORTEST_SECRET:
                text = text.replace(key.real, key.stand_in)
        return text

    def mask_for_errors(self) -> StreamMask:
        """Hides every value that has a stand-in. It is for errors and headers, which no model writes."""
        hidden = {}
        for key in self.keys:
            for secret in key.secrets():
                hidden[secret] = key.stand_in
        for key in self.keys:
            if len(key.real) >= _SHORTEST_SECRET:
                hidden[key.real] = key.stand_in
        return StreamMask(hidden)

    def mask_for_answer(self, request: bytes) -> StreamMask:
        """Hides the keys and spares the model's work, which may well repeat what the agent itself sent."""
        hidden = {}
        for key in self.keys:
            for secret in key.secrets():
                if secret.encode() not in request:
                    hidden[secret] = key.stand_in
        return StreamMask(hidden)


@dataclass(frozen=True)
class Policy:
    """What the proxy lets one sandbox reach."""

    routes: Sequence[Route]
    allow: Sequence[Host]
    uplink: Uplink
    """For the hosts in `allow`."""
    journal: Path | None = None
    """With one, the proxy waits out rate limits, and writes there how the provider serves the agent."""
    port: int = PORT
    is_closed: bool = True
    """On an open network, the provider's own tools may browse."""

    def allows(self, host: Host) -> bool:
        return any(each.covers(host) for each in self.allow)


@dataclass(frozen=True)
class Traffic:
    """What the proxy tells of one sandbox once it has ended."""

    refused: Sequence[str] = ()
    """The first requests that were refused, each once."""
    failure: str = ""
    """What went wrong in the proxy itself, after which nothing that the sandbox did can be trusted."""

    @property
    def problem(self) -> str:
        return self.failure and f"the sandbox's proxy failed: {self.failure}"


class Gateway:
    """A port on this machine's loopback that leads to one provider. It adds no key to what it is sent."""

    def __init__(self, route: Route) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.route = replace(route, proxy=f"http://127.0.0.1:{self.port}")

    def hand_over(self, entrance: Path) -> None:
        """Gives the port to the proxy, as a starting sandbox gives its own."""
        with self._listener, socket.socket(socket.AF_UNIX) as proxy:
            proxy.connect(str(entrance))
            socket.send_fds(proxy, [b"+"], [self._listener.fileno()])


_BROWSING = re.compile(
    r"(?:openrouter:)?(?:web_(?:search|fetch).*|mcp(?:_toolset)?)|openrouter:(?:browser_use|fusion)"
    r"|x_search|browser_search|google_?search.*|enterprise_?web_?search|url_?context",
    re.IGNORECASE,
)
_SWITCHES = ("mcp_servers", "web_search_options")
# OpenRouter's. Its `fusion` gives web search to a panel of models.
_BROWSING_PLUGINS = ("web", "web-fetch", "fusion")
_BROWSING_MODEL = re.compile(r".*:online(?::.*)?|openrouter/fusion")


def browsing_tool_in(body: bytes) -> str | None:
    """Names a tool in a request with which the provider would browse on the agent's behalf.

    Agents are started with these off. This catches an extension or a command that asks for one anyway.
    """
    try:
        request = json.loads(body)
        return next(_ways_to_browse(request), None) if isinstance(request, dict) else None
    except (ValueError, RecursionError):
        return None


def _ways_to_browse(request: dict[str, Any]) -> Iterator[str]:
    # The Responses API also declares tools in the middle of a conversation, in an item of its input.
    for holder in (request, *_objects_in(request, "input")):
        for tool in _tools_in(holder):
            # A tool's kind is its `type`, except with Google, where it is its key.
            yield from filter(_BROWSING.fullmatch, [str(tool.get("type")), *tool])
    for switch in _SWITCHES:
        if request.get(switch) not in (None, []):
            yield switch
    for plugin in _objects_in(request, "plugins"):
        if plugin.get("id") in _BROWSING_PLUGINS and plugin.get("enabled") is not False:
            yield plugin["id"]
    if _BROWSING_MODEL.fullmatch(str(request.get("model"))):
        yield request["model"]


def _tools_in(holder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the tools that an object declares, and those inside them, as in a namespace."""
    for tool in [*_objects_in(holder, "tools"), *_objects_in(holder, "additional_tools")]:
        yield tool
        yield from _tools_in(tool)


def _objects_in(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = holder.get(key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
