"""What the harness needs from a way of confining commands."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self, TypedDict

from trysquare.sandbox.toolchain import Toolchain
from trysquare.scenario.config import ProviderTable
from trysquare.scenario.hosts import Host

AUTHORITIES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT"),
)
"""The variables that name a private certificate authority's file, which a sandbox must show."""


@dataclass(frozen=True)
class Network:
    is_closed: bool = False
    """Whether a command has a loopback of its own, and no way out but its `Egress`."""
    allow: Sequence[Host] = ()
    providers: Mapping[str, ProviderTable] = field(default_factory=dict)
    """Those that the config describes, for an agent that cannot say where they are."""


@dataclass(frozen=True)
class Egress:
    """A closed sandbox's way out: ports of its own loopback, which the proxy at `socket` serves."""

    socket: Path
    ports: Sequence[Host]
    env: Mapping[str, str]
    """The variables that lead programs to the proxy, in place of the operator's."""


@dataclass(frozen=True)
class CommandLine:
    argv: Sequence[str]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Access:
    """What a command needs from the machine, besides its toolchain."""

    scratch: Path
    """Its own folder, where it may write."""
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    variables: Sequence[str] = ()
    """Patterns for the operator's variables."""
    egress: Egress | None = None


class Wrapper(TypedDict):
    """How a validator, which is another process, confines the agent's code."""

    prefix: list[str]
    """The words to put before a command."""
    share: list[str]
    """The words that follow, once for each folder that it may write in. `{}` stands for the folder."""
    start: list[str]
    """The words that come last, just before the command."""
    variables: list[str]
    """The names of the validator's variables that the command gets."""
    env: dict[str, str]


class Isolation(Protocol):
    """A backend is a frozen value, so that it can travel to a worker."""

    @property
    def name(self) -> str: ...

    @property
    def hides_the_machine(self) -> bool:
        """Whether a command sees only its toolchain and what its `Access` names."""

    @property
    def network(self) -> Network: ...

    def hiding(self, folder: Path) -> Self:
        """The same, with one more folder kept out of sight even if it lies inside the toolchain."""

    def showing(self, toolchain: Toolchain) -> Self:
        """The same, with the programs that were found on this machine."""

    def check(self) -> None:
        """Refuses if it cannot work on this machine."""

    def confined(self, command: CommandLine, access: Access) -> AbstractContextManager[CommandLine]:
        """What to start in the command's place, for as long as the block lasts."""

    def wrapper(self, egress: Egress | None = None) -> Wrapper | None:
        """None if it confines nothing."""
