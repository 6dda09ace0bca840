"""What the harness needs from a way of confining commands."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, TypedDict

AUTHORITIES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT"),
)
"""The variables that name a private certificate authority's file, which a sandbox must show."""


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


class Wrapper(TypedDict):
    """How a validator, which is another process, confines the agent's code."""

    prefix: list[str]
    """The words to put before a command."""
    share: list[str]
    """The words that follow, once for each folder that it may write in. `{}` stands for the folder."""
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

    def hiding(self, folder: Path) -> Self:
        """The same, with one more folder kept out of sight even if it lies inside the toolchain."""

    def check(self) -> None:
        """Refuses if it cannot work on this machine."""

    def confined(self, command: CommandLine, access: Access) -> AbstractContextManager[CommandLine]:
        """What to start in the command's place, for as long as the block lasts."""

    def wrapper(self) -> Wrapper | None:
        """None if it confines nothing."""
