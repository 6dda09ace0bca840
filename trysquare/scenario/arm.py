"""An arm is one cell on one task: everything that reaches the agent, held by content."""

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from trysquare.scenario.schema import AgentName, Thinking

PROMPT = "prompt.md"
CONTEXT = "context.md"
SYSTEM = "system.md"
SETUP = "setup"
COMMAND = "command"
SCRIPT = "script.toml"
SKILLS = "skills/"
SUBAGENTS = "agents/"
GIVEN = "files/"
EXTENSIONS = "extensions/"

SCRIPTED = "scripted"
OWN_PYTHON = b"# Run by trysquare's own Python.\n"


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def arm_key(cell: str, task: str | None) -> str:
    return cell if task is None else f"{cell} @ {task}"


@dataclass(frozen=True)
class Blob:
    """A file's content, and the user's file that it was read from."""

    data: bytes
    executable: bool = False
    origin: Path | None = field(default=None, compare=False)

    @cached_property
    def digest(self) -> str:
        """Blind to the line ends of text, which git converts on some machines."""
        data = self.data if b"\0" in self.data else self.data.replace(b"\r\n", b"\n")
        return hashlib.sha256(data).hexdigest()[:16]

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(self.data)
        path.chmod(0o755 if self.executable else 0o644)

    def install(self, path: Path) -> list[str]:
        """Writes a program, and gives the words that run it."""
        self.write(path)
        return [sys.executable, "-B", str(path)] if self.data.startswith(OWN_PYTHON) else [str(path)]


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Extension(_Value):
    """Loaded from `repo` at `commit`, or else from the arm's own files under `extensions/<name>/`."""

    name: str
    load: str
    nested: bool = False
    repo: str | None = None
    tag: str | None = None
    commit: str | None = None


class Subagent(_Value):
    model: str
    source: str


class Settings(_Value):
    repo: str
    etalon: str
    commit: str = ""
    agent: AgentName = "pi"
    provider: str
    model: str
    alias: str | None = None
    thinking: Thinking
    own_context: bool = False
    history: bool = True
    setup_once: bool = False
    extensions: tuple[Extension, ...] = ()
    subagents: dict[str, Subagent] = Field(default_factory=dict)


@dataclass(frozen=True)
class Arm:
    cell: str
    task: str | None
    settings: Settings
    files: Mapping[str, Blob]

    @property
    def key(self) -> str:
        return arm_key(self.cell, self.task)

    @property
    def loads_context(self) -> bool:
        return self.settings.own_context or CONTEXT in self.files

    @property
    def has_setup(self) -> bool:
        return SETUP in self.files

    @property
    def executable(self) -> frozenset[str]:
        return frozenset(name for name, blob in self.files.items() if blob.executable)

    @property
    def identity(self) -> tuple[str, tuple[str, ...], bool]:
        """All that can change a result: the digest, and what a matrix records beside it."""
        return self.digest, tuple(sorted(self.executable)), self.has_setup and self.settings.setup_once

    def under(self, prefix: str) -> dict[str, Blob]:
        return {
            name.removeprefix(prefix): blob for name, blob in self.files.items() if name.startswith(prefix)
        }

    def with_settings(self, **changes: object) -> "Arm":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def pinned_like(self, recorded: Settings) -> "Arm":
        """With the commits that a matrix recorded for the same names, in place of resolving them again."""
        commits = {(each.repo, each.tag): each.commit for each in recorded.extensions}
        extensions = tuple(
            each.model_copy(update={"commit": commits.get((each.repo, each.tag))})
            for each in self.settings.extensions
        )
        return self.with_settings(commit=recorded.commit, extensions=extensions)

    @cached_property
    def parts(self) -> dict[str, str]:
        """What the digest covers, by name. Changing this orphans paid runs: it is part of the format."""
        settings = self.settings
        return {
            "etalon commit": settings.commit,
            "agent": settings.agent,
            "provider": settings.provider,
            "model": settings.model,
            "thinking": settings.thinking,
            "context": "the repository's own" if settings.own_context else "",
            "history": "" if settings.history else "false",
            "extensions": ", ".join(
                f"{each.load}{f' at {each.commit or each.tag}' if each.repo else ''}{' nested' * each.nested}"
                for each in settings.extensions
            ),
            **{name: blob.digest for name, blob in sorted(self.files.items())},
        }

    @cached_property
    def digest(self) -> str:
        return digest_of({name: value for name, value in self.parts.items() if value})
