"""How this machine reaches the outside: the operator's own proxy, authorities and client certificate."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from trysquare.errors import Refusal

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

        def variable(*names: str) -> str:
            spellings = [each for name in names for each in (name.lower(), name)]
            return next(
                (env[name] for env in (settings, os.environ) for name in spellings if env.get(name)), ""
            )

        proxies = {"no": variable("NO_PROXY")}
        for scheme in ("http", "https"):
            if address := variable(f"{scheme.upper()}_PROXY", "ALL_PROXY"):
                proxies[scheme] = _web_proxy(address)
        named = (variable(name) for name in (*_AUTHORITIES, *authorities))
        return cls(
            proxies, tuple(os.path.abspath(path) for path in named if os.path.exists(path)), certificate
        )


def _web_proxy(address: str) -> str:
    scheme, has_scheme, _ = address.partition("://")
    if has_scheme and scheme not in ("http", "https"):
        raise Refusal(
            f"a closed sandbox cannot go through a {scheme} proxy. Set HTTP_PROXY and HTTPS_PROXY to an HTTP one."
        )
    return address if has_scheme else f"http://{address}"
