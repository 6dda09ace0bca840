"""The variables by which an agent finds its way out of a company's network."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

PROXIES = tuple(
    spelling
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelling in (name, name.lower())
)


def passwords(addresses: Iterable[str]) -> Iterator[str]:
    for address in addresses:
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", address)


def files_named(variables: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """The paths in those variables, for a sandbox to show. `env` outranks the operator's environment."""
    return [path for name in variables if os.path.isabs(path := env.get(name, os.environ.get(name, "")))]
