"""An arm is one cell on one task: everything that reaches the agent, held by content."""

import fcntl
import hashlib
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from trysquare.globs import matches_any
from trysquare.scenario.schema import LATEST, Thinking

PROMPT = "prompt.md"
CONTEXT = "context.md"
SYSTEM = "system.md"
SETUP = "setup"
SERVICES = "services"
COMMAND = "command"
SCRIPT = "script.toml"
FOLLOW_UPS = "follow_up/"
SKILLS = "skills/"
SUBAGENTS = "agents/"
GIVEN = "files/"
EXTENSIONS = "extensions/"
AGENT_FILES = "agent_files/"

SCRIPTED = "scripted"
OWN_PYTHON = b"# Run by trysquare's own Python.\n"


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def follow_up_file(number: int) -> str:
    """The name, among an arm's files, of a follow-up. They are counted from 1."""
    return f"{FOLLOW_UPS}{number}.md"


def arm_key(cell: str, task: str | None) -> str:
    return cell if task is None else f"{cell} @ {task}"


@dataclass(frozen=True)
class Blob:
    """A file's content, and the user's file that it was read from."""

    data: bytes
    executable: bool = False
    origin: Path | None = field(default=None, compare=False)
    is_link: bool = False
    """Its data is then its target."""
    masked_from: str | None = field(default=None, compare=False)
    """For an archived copy that was masked, the digest of the original, by which it is still known."""

    @cached_property
    def digest(self) -> str:
        """Blind to the line ends of text, which git converts on some machines."""
        data = self.data if b"\0" in self.data else self.data.replace(b"\r\n", b"\n")
        return self.masked_from or hashlib.sha256(data).hexdigest()[:16]

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if self.is_link:
            path.symlink_to(os.fsdecode(self.data))
            return
        if self.executable:
            _write_program(path, self.data)
        else:
            path.write_bytes(self.data)
        path.chmod(0o755 if self.executable else 0o644)

    def install(self, path: Path, python: str = sys.executable) -> list[str]:
        """Writes a program, and gives the words that run it. `python` is trysquare's own, where it will run."""
        self.write(path)
        return [python, "-B", str(path)] if self.data.startswith(OWN_PYTHON) else [str(path)]


def _write_program(path: Path, data: bytes) -> None:
    """Returns once no process has the file open for writing, since it could not start: "Text file busy".

    A process that another thread starts meanwhile inherits the descriptor for a moment, and its lock with it.
    """
    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(data)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)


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

    @property
    def identity(self) -> str:
        """What an arm's digest covers of it."""
        identity = self.load
        if self.repo:
            identity += f" at {self.commit or self.tag}"
        if self.nested:
            identity += " nested"
        return identity


class Image(_Value):
    """The container image in which an arm runs."""

    name: str
    """Its name in a registry, or its Dockerfile's path from the scenario."""
    dockerfile: str | None = None
    """The digest of that Dockerfile."""
    context: str | None = None
    id: str = ""
    """It is filled when the arm is pinned."""

    @property
    def short_id(self) -> str:
        return self.id[:12]

    def with_id(self, image_id: str) -> Self:
        return self.model_copy(update={"id": image_id})


class Subagent(_Value):
    model: str
    source: str


class AgentFiles(_Value):
    """Where a cell's agent files come from. With neither `ref` nor `folder`, it has none."""

    ref: str | None = None
    folder: str | None = None
    also: tuple[str, ...] = ()
    optional: bool = False
    # The others are filled when the scenario is resolved.
    commit: str | None = None
    replaces: tuple[str, ...] = ()
    """Patterns for the etalon's files that give way."""
    absent: tuple[str, ...] = ()
    """Paths that the files refer to, and that the source lacks."""
    kept: tuple[str, ...] = ()
    """Paths that stay as the etalon has them, lest they give the task's solution away."""
    unread: dict[str, str] = Field(default_factory=dict)
    """The digest of each of the source's agent files that this cell's agent does not load."""
    withheld: dict[str, str] = Field(default_factory=dict, exclude_if=lambda value: not value)
    """The digest of each file that the source was asked for, and that the agent is not given."""
    cautions: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        if self.ref:
            return self.ref
        return f'the folder "{self.folder}"' if self.folder else "nowhere"

    @property
    def as_declared(self) -> "AgentFiles":
        return AgentFiles(ref=self.ref, folder=self.folder, also=self.also, optional=self.optional)

    @property
    def effect(self) -> str:
        """What shapes the tree besides the files themselves. Where they came from does not."""
        effect = "set"
        if self.also:
            effect += f"; also {', '.join(self.also)}"
        if self.kept:
            effect += f"; keeping the etalon's {', '.join(self.kept)}"
        return effect

    def clears(self, path: str) -> bool:
        return path not in self.kept and (path in self.absent or matches_any(path, self.replaces))

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Cut(_Value):
    """The section that an ablation removed from a file of `cell`."""

    cell: str
    file: str
    heading: str
    words: int


class Settings(_Value):
    """All of an arm that is not a file. A matrix stores it as it is."""

    repo: str
    etalon: str
    commit: str = ""
    agent: str = "pi"
    version: str | None = Field(default=None, exclude_if=lambda value: not value)
    """The cell's own. Without one it runs the version that its matrix records for the agent."""
    was_latest: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether `version` is what "latest" stood for when it was looked up."""
    provider: str
    model: str
    alias: str | None = None
    thinking: Thinking
    own_context: bool = False
    history: bool = True
    setup_once: bool = False
    path: tuple[str, ...] = Field(default=(), exclude_if=lambda value: not value)
    max_turns: int | None = Field(default=None, exclude_if=lambda value: not value)
    extensions: tuple[Extension, ...] = ()
    subagents: dict[str, Subagent] = Field(default_factory=dict)
    agent_files: AgentFiles | None = Field(default=None, exclude_if=lambda value: not value)
    image: Image | None = Field(default=None, exclude_if=lambda value: not value)
    """Only under a backend that runs one."""
    without: Cut | None = Field(default=None, exclude_if=lambda value: not value)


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
    def prompts(self) -> list[Blob]:
        """The prompt, and then its follow-ups."""
        numbers = range(1, len(self.under(FOLLOW_UPS)) + 1)
        return [self.files[PROMPT], *(self.files[follow_up_file(number)] for number in numbers)]

    @property
    def all_prompts(self) -> bytes:
        """Those as one text, for whoever scores or reads a run."""
        text, *follow_ups = (prompt.data for prompt in self.prompts)
        for number, follow_up in enumerate(follow_ups, 1):
            text = b"%b\n\n--- Follow-up %d ---\n\n%b" % (text.rstrip(), number, follow_up)
        return text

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
        """Returns the files under a prefix such as `SKILLS`, by their names without it."""
        found = {}
        for name, blob in self.files.items():
            if name.startswith(prefix):
                found[name.removeprefix(prefix)] = blob
        return found

    def with_settings(self, **changes: object) -> "Arm":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def pinned_like(self, recorded: Settings) -> "Arm":
        """Takes the commits, version and image that a matrix recorded for the same names, and looks nothing up."""
        commits = {(each.repo, each.tag): each.commit for each in recorded.extensions}
        extensions = []
        for extension in self.settings.extensions:
            commit = commits.get((extension.repo, extension.tag))
            extensions.append(extension.model_copy(update={"commit": commit}))
        arm = self.with_settings(commit=recorded.commit, extensions=tuple(extensions))
        if recorded.image and recorded.image.with_id("") == self.settings.image:
            arm = arm.with_settings(image=recorded.image)
        return arm.with_latest(recorded.version) if recorded.was_latest else arm

    def with_latest(self, version: str | None) -> "Arm":
        """Puts a version in the place of "latest". An arm that asks for another stays as it is."""
        if version and self.settings.version == LATEST:
            return self.with_settings(version=version, was_latest=True)
        return self

    @cached_property
    def parts(self) -> dict[str, str]:
        """What the digest covers, by name. Changing this orphans paid runs: it is part of the format."""
        settings = self.settings
        parts = {
            "etalon commit": settings.commit,
            "agent": settings.agent,
            "provider": settings.provider,
            "model": settings.model,
            "thinking": settings.thinking,
            "context": "the repository's own" if settings.own_context else "",
            "history": "" if settings.history else "false",
            "extensions": ", ".join(extension.identity for extension in settings.extensions),
        }
        if settings.version:
            parts["version"] = settings.version
        if settings.image:
            parts["image"] = settings.image.short_id or settings.image.name
        if settings.path:
            parts["path"] = ":".join(settings.path)
        if settings.max_turns:
            parts["max_turns"] = str(settings.max_turns)
        if settings.agent_files:
            parts["agent_files"] = settings.agent_files.effect
        for name in sorted(self.files):
            parts[name] = self.files[name].digest
        return parts

    @cached_property
    def digest(self) -> str:
        return digest_of({name: value for name, value in self.parts.items() if value})
