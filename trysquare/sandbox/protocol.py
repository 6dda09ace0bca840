"""What the harness needs from a way of confining commands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self, TypedDict, TypeVar

from trysquare.sandbox.toolchain import Toolchain
from trysquare.scenario.config import IsolationTable, ProviderTable
from trysquare.scenario.hosts import Host

AUTHORITIES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT"),
)
"""The variables that name a private certificate authority's file, which a sandbox must show."""

Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Network:
    """What the commands in a sandbox may reach."""

    is_closed: bool = False
    """Whether a command has a loopback of its own, and no way out but its `Egress`."""
    allow: Sequence[Host] = ()
    providers: Mapping[str, ProviderTable] = field(default_factory=dict)
    """The providers that the config describes, for an agent that cannot say where they are."""

    @classmethod
    def configured(cls, settings: IsolationTable) -> Self:
        allow = [Host.parse(host) for host in settings.allow]
        return cls(settings.network == "provider", allow, settings.providers)


@dataclass(frozen=True)
class Egress:
    """A closed sandbox's way out: ports of its own loopback, which the proxy at `socket` serves."""

    socket: Path
    ports: Sequence[Host]
    env: Mapping[str, str]
    """The variables that lead programs to the proxy. The caller puts them in the command's environment."""


@dataclass(frozen=True)
class Mounts:
    """The paths that a command needs, besides its toolchain. Each keeps its name in the sandbox."""

    scratch: Path
    """The command's own folder, where it may write."""
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    ports: Sequence[Host] = ()
    """The harness's own servers on this machine's loopback, for a command that has no `Egress` to reach them by."""


class Spawn(Protocol[Result]):
    """Runs one process on this machine to its end. The caller has chosen its deadline, input and logs."""

    def __call__(self, argv: Sequence[str], /, *, env: Mapping[str, str], cwd: Path) -> Result: ...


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


class Sandbox(Protocol):
    """Runs commands, confined. It is a frozen value, so that it can travel to a worker."""

    @classmethod
    def configured(cls, settings: IsolationTable) -> Self:
        """Makes the sandbox from the config's `[isolation]`."""

    @property
    def name(self) -> str:
        """Its name in `SANDBOX_BACKENDS`, which each run records."""

    @property
    def hides_the_machine(self) -> bool:
        """Whether a command sees only its toolchain and its `Mounts`."""

    @property
    def network(self) -> Network: ...

    def hiding(self, folder: Path) -> Self:
        """Returns the same sandbox, with one more folder out of sight even if it lies inside the toolchain."""

    def showing(self, toolchain: Toolchain) -> Self:
        """Returns the same sandbox, with the programs that were found on this machine."""

    def for_setup(self) -> "Sandbox":
        """Returns the sandbox in which `setup` makes a starting point, before any agent has touched it."""

    def check(self) -> None:
        """Refuses if it cannot work on this machine."""

    def inherit(self, env: Mapping[str, str], scratch: Path, needed: Sequence[str] = ()) -> dict[str, str]:
        """Returns those of the operator's variables that a command may have, with its `HOME`.

        `needed` are patterns for more names. The caller adds the command's own variables, and then calls `run`.
        """

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        mounts: Mounts,
        spawn: Spawn[Result],
        egress: Egress | None = None,
    ) -> Result:
        """Runs a command to its end through `spawn`, and returns what that returns.

        `env` is the command's whole environment: all of it must reach the command, and nothing else need.
        """

    def wrapper(self, egress: Egress | None = None) -> Wrapper | None:
        """Returns how a validator confines a command, or None if this sandbox confines nothing."""
