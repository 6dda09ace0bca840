"""The hosts that a closed sandbox may reach, as `isolation.allow` names them."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_HOST = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w-]+(?:\.[\w-]+)*)\.?)(?::(?P<port>[0-9]{1,5}))?"
)
_USUAL_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_HIGHEST_PORT = 65535


@dataclass(frozen=True)
class Host:
    name: str
    port: int | None = None
    """None stands for every port."""

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _HOST.fullmatch(text.strip().lower())
        port = int(found["port"]) if found and found["port"] else None
        if not found or (port is not None and not 0 < port <= _HIGHEST_PORT):
            raise ValueError(
                'write a host or host:port, such as "pypi.org" or "localhost:5432", with no scheme, path or *'
            )
        return cls(found["ipv6"] or found["name"].encode("idna").decode(), port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.name).is_loopback
        except ValueError:
            return self.name == "localhost"

    def covers(self, other: "Host") -> bool:
        is_same_machine = self.name == other.name or {self.name, other.name} <= _USUAL_LOOPBACK
        return is_same_machine and self.port in (None, other.port)


def shared_state_warning(allow: Iterable[str]) -> str | None:
    """Warns of the entries of `allow` that look like a service: those of this machine, or off the web's ports."""
    services = []
    for entry in dict.fromkeys(allow):
        host = Host.parse(entry)
        if host.is_loopback or host.port not in (None, 80, 443):
            services.append(entry)
    if not services:
        return None
    return (
        f"All runs and their tests share the state of {', '.join(services)}: what one run writes there "
        "can change the score of another, in any cell."
    )
