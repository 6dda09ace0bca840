"""Where pi sends a request for Azure. It works that out only as it sends, so it cannot be asked beforehand.

These rules are those of `azure-openai-config.js` in pi-ai, to which a test compares them.
"""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

_BASE_URL = "AZURE_OPENAI_BASE_URL"
_RESOURCE = "AZURE_OPENAI_RESOURCE_NAME"
_SETTINGS = ("AZURE_OPENAI_DEPLOYMENT_NAME_MAP", "AZURE_OPENAI_API_VERSION")
_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".ai.azure.com")
_ROOTS = ("", "/openai", "/openai/v1/responses")


class Azure:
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
