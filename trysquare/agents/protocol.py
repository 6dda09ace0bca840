"""What the harness needs from an agent, and what it hands to one."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from trysquare.agents.config_files import ConfigFiles
from trysquare.agents.transcript import Message, SessionFormat, ToolUse
from trysquare.process.supervisor import Finished
from trysquare.providers.proxy.policy import Gateway, Route
from trysquare.providers.signs import Sign
from trysquare.scenario.arm import Arm, Blob
from trysquare.scenario.config import ProviderTable

_NEVER = "(?!)"


@dataclass(frozen=True)
class Wording:
    """How an agent words its first request, for a preview to take it apart.

    Each field is a regular expression, in which `^` matches at each line.
    """

    skill_list: str = _NEVER
    """The whole passage that offers skills."""
    skill: str = _NEVER
    """One entry of that passage. Its first group is the name."""
    noise: str = _NEVER
    """What changes from one request to the next, and tells the model nothing."""

    def split(self, text: str) -> tuple[str, dict[str, str]]:
        """Gives the instructions, and each skill's entry by its name."""
        text = re.sub(self.noise, "", text, flags=re.MULTILINE)
        passages = [found[0] for found in re.finditer(self.skill_list, text, re.MULTILINE)]
        skills = {}
        for entry in re.finditer(self.skill, "\n".join(passages), re.MULTILINE):
            skills[entry[1]] = entry[0].strip()
        return re.sub(self.skill_list, "", text, flags=re.MULTILINE), skills


class Confinement(Enum):
    """How far a call is shut in, which decides the logins that it gets."""

    NONE = auto()
    SANDBOX = auto()
    """The agent is given the login of its own provider, and no other."""
    CLOSED = auto()
    """It is given no login: only a `Route` to its provider. Tools that browse from there are turned off."""


@dataclass(frozen=True)
class Program:
    """An installed agent: the words that start it, and the folders that a sandbox must show for that."""

    version: str
    argv: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """What its launcher adds to the operator's variables."""
    on_this_machine: "Program | None" = None
    """For a program that was installed for an image, the same one for this machine."""

    @property
    def here(self) -> "Program":
        """The program to start outside the sandbox, as when a login is renewed."""
        return self.on_this_machine or self


@dataclass(frozen=True)
class Call:
    """One start of an agent. `scratch` is its own folder, which holds `tree` and is removed afterwards."""

    arm: Arm
    program: Program
    scratch: Path
    extensions: Mapping[str, Path] = field(default_factory=dict)
    """The entry of each of the arm's extensions, by name."""
    endpoint: str | None = None
    """The scripted provider's base URL, when the arm uses it. The operator's logins are then left out."""
    timeout: float = 0
    """The seconds that it may last, for which its login must hold."""
    confinement: Confinement = Confinement.NONE
    provider: ProviderTable | None = None
    """What the config says of the arm's provider."""
    python: str = sys.executable
    """trysquare's own Python, as the call can start it."""
    turn: int = 1
    """Which of the arm's prompts it is at, counted from 1."""
    session_so_far: bytes = field(default=b"", repr=False)
    """For a follow-up, the session as the turn before left it."""
    temporary: Path | None = None
    """Its `TMPDIR`, if that is to last until its session has been read."""

    @property
    def prompt(self) -> bytes:
        return self.arm.prompts[self.turn - 1].data

    @property
    def is_closed(self) -> bool:
        return self.confinement is Confinement.CLOSED

    @property
    def tree(self) -> Path:
        return self.scratch / "repo"

    @property
    def longest_silence(self) -> float:
        """The seconds after which a silent request is sent again, where the agent's own default is longer."""
        return max(self.timeout, 10)

    @property
    def logs(self) -> Path:
        return self.scratch / "logs"

    @property
    def journal(self) -> Path:
        """Where the proxy, or an extension of the agent, writes the signs of the provider."""
        return self.logs / "provider.jsonl"


@dataclass(frozen=True)
class Invocation:
    """How to start a call in its tree, and what it needs from outside its scratch folder."""

    argv: Sequence[str]
    stdin: bytes
    env: Mapping[str, str] = field(default_factory=dict)
    variables: Sequence[str] = ()
    """Patterns for the operator's variables that reach the provider. They pass `steering` and a sandbox."""
    writable: Sequence[str] = ()
    readable: Sequence[str] = ()
    routes: Sequence[Route] = ()
    """In a closed sandbox, where its providers are and which keys they get."""
    endpoint: str | None = None
    """A scripted provider that it asks in place of its call's own."""
    sign_in: Callable[[dict[str, Any]], Sign | None] | None = None
    """What a line of its standard output tells of its provider. Without it, the proxy alone can tell."""
    proxy_waits: bool = False
    """Whether the proxy waits out rate limits for it, because it cannot be made to."""
    gateway: Gateway | None = None
    """Its way to the proxy on an open network."""

    def needs(self, variable: str) -> bool:
        return any(fnmatchcase(variable, pattern) for pattern in self.variables)


Start = Callable[[Invocation], Finished]


class Exporter(Protocol):
    """An agent's own way to show a session as a page."""

    def at_hand(self, version: str | None) -> Program | None:
        """The agent at that version, or at any, if it is already installed."""

    def export(self, program: Program, pages: Mapping[Path, Path], for_site: bool) -> list[Path]:
        """Writes each session's page, and gives the sessions that it could not export."""

    def guarded(self, page: bytes) -> bytes:
        """The page, made to fetch nothing when it is opened."""

    def headed(self, page: bytes, title: bytes, banner: bytes) -> bytes:
        """The page under another title, with some HTML above the session."""

    def embedded_session(self, page: bytes) -> bytes:
        """What the page holds encoded, where no search for text would see it. Empty for any other page."""

    def with_session_edited(self, page: bytes, edit: Callable[[bytes], bytes]) -> bytes:
        """The page with that encoded part edited. Any other page is left as it is."""


@runtime_checkable
class HasReleases(Protocol):
    """An agent for which a scenario may ask for the version "latest"."""

    def latest_version(self) -> str:
        """The exact version that is the newest today. It may use the network."""


@runtime_checkable
class RunsInImages(Protocol):
    """An agent that can run in a container."""

    def locate_for(self, platform: str, version: str) -> Program:
        """The agent for `linux-64` or `linux-aarch64`, installed if need be. Its `folders` are mounted."""


@runtime_checkable
class Resumable(Protocol):
    """An agent that takes follow-ups."""

    def resume(self, call: Call, first: Sequence[str], turns_left: int | None) -> Sequence[str]:
        """The words that start it again on the call's session, with the next prompt on standard input.

        `first` are the words of its first start, whose variables and sandbox it keeps.
        `turns_left` is what remains of `max_turns`.
        """


class Agent(Protocol):
    """All that is particular to an agent. `registry.register` gives it a name."""

    default_version: str
    steering: tuple[str, ...]
    """Prefixes of the variables that would let the operator's shell steer a run."""
    context_files: tuple[str, ...]
    """The files that it reads as context, in the tree and in the folders above."""
    config_files: ConfigFiles
    wording: Wording
    session_format: SessionFormat
    exporter: Exporter | None
    """Without one, the site shows a session as a plain transcript."""

    def check_arm(self, arm: Arm) -> None:
        """Refuses what it cannot honour."""

    def injects(self, arm: Arm) -> dict[str, Blob | None]:
        """The files to put in the tree. None removes one that would take their place."""

    def locate(self, version: str | None) -> Program:
        """The agent at that version, installed if need be."""

    def probe(self, call: Call, start: Start) -> str | None:
        """Refuses, for free, a provider, model or level it would not honour. Gives the model, if known."""

    def invoke(self, call: Call) -> Invocation:
        """Prepares the call's scratch folder and says how to start it."""

    def session(self, call: Call, finished: Finished) -> Path | None:
        """The file to archive once a call has ended, from which its outcome is read."""

    def last_event(self, call: Call) -> Message | ToolUse | None:
        """What a call that is still running last said or did. It is asked from another thread."""

    def credentials(self, provider: str) -> list[str]:
        """The operator's keys and logins for a provider, in words. The first is the one that it uses."""

    def secrets(self) -> Iterable[str]:
        """The operator's keys and logins for this agent."""

    def accounts(self) -> Iterable[str]:
        """The emails and ids of the subscriptions that the operator has logged it in to."""
