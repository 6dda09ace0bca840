"""The tools with which a provider would browse on an agent's behalf."""

import json
import re
from collections.abc import Iterator
from typing import Any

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
    """Agents are started with these off. This catches an extension or a command that asks for one anyway."""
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
