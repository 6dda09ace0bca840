"""The tools with which a provider would browse on an agent's behalf."""

import json
import re

_BROWSING = re.compile(
    r"(?:openrouter:)?web_(?:search|fetch).*|x_search|browser_search|mcp(?:_toolset)?|google_?search.*|url_?context",
    re.IGNORECASE,
)
_SWITCHES = ("mcp_servers", "web_search_options")


def browsing_tool_in(body: bytes) -> str | None:
    """Agents are started with these off. This catches an extension or a command that asks for one anyway."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        return None
    if not isinstance(request, dict):
        return None
    tools = request["tools"] if isinstance(request.get("tools"), list) else []
    # A tool's kind is its `type`, except with Google, where it is its key.
    kinds = [str(kind) for tool in tools if isinstance(tool, dict) for kind in (tool.get("type"), *tool)]
    switched_on = [name for name in _SWITCHES if request.get(name) not in (None, [])]
    return next(iter([*filter(_BROWSING.fullmatch, kinds), *switched_on]), None)
