"""`trysquare.toml`: what describes a machine, and never what is measured."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, Tag

from trysquare.errors import Refusal, suggest
from trysquare.scenario.schema import Attempts, Concurrency, Draws, Name, Seconds
from trysquare.scenario.tables import Table, by_shape, read_table

FILE_NAME = "trysquare.toml"
_NEVER_INHERITED = {"provider", "model", "thinking", "etalon", "repetitions"}
_URL = re.compile(r"[a-z][a-z+]*://|[^/:]+:")


class _MachineTable(Table):
    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key in _NEVER_INHERITED:
            return (
                "a config may not set this. It decides what is measured, so move it to the scenario: "
                "one scenario must measure the same thing on every machine."
            )
        return super().explain_unknown(key)


class Defaults(_MachineTable):
    workdir: Name | None = Field(
        None, description="Disposable room for trees. By default, `trysquare` in the temporary folder."
    )
    concurrency: Concurrency = Field(5, description="Runs at once.")
    timeout: Seconds = Field(900, description="Seconds an attempt may take.")
    attempts: Attempts = Field(3, description="Tries while nothing is produced.")
    draws: Draws = Field(10_000, description="Resampling draws.")
    seed: int = Field(20260729, description="The resampling seed.")


class Isolation(_MachineTable):
    backend: Literal["none", "bwrap"] = Field("none", description="What confines the agent.")
    env: list[Name] = Field([], description="Names of more variables to let into the sandbox.")
    bind: list[Name] = Field([], description="More paths that the sandbox may read.")


class Cluster(_MachineTable):
    scheduler: Name | None = Field(None, description="The address of a Dask scheduler.")


class Folder(_MachineTable):
    folder: Name


class ConfigFile(_MachineTable):
    repos: dict[
        Name,
        Annotated[
            Annotated[Name, Tag("<str>")] | Annotated[Folder, Tag("<dict>")],
            by_shape('a path, a git URL or { folder = "path" }'),
        ],
    ] = {}
    harness: dict[Name, Name] = {}
    defaults: Defaults = Field(default_factory=Defaults)
    isolation: Isolation = Field(default_factory=Isolation)
    cluster: Cluster = Field(default_factory=Cluster)


@dataclass(frozen=True)
class Source:
    """Where a repository is, and the config entry that says so."""

    kind: Literal["local", "url", "folder"]
    location: str
    entry: str


@dataclass(frozen=True)
class Config:
    path: Path | None
    repos: dict[str, Source]
    harness: dict[str, Source]
    workdir: Path
    defaults: Defaults
    isolation: Isolation
    scheduler: str | None

    def source(self, table: Literal["repos", "harness"], name: str) -> Source:
        known = self.repos if table == "repos" else self.harness
        if name in known:
            return known[name]
        if self.path is None:
            raise Refusal(
                f'no {FILE_NAME} was found above the scenario. Write one with [{table}] {name} = "path or '
                'URL", or name one with --config.'
            )
        raise Refusal(f'"{name}" is not in [{table}] of {self.path}. {suggest(name, known)}')


def load_config(scenario: Path, given: Path | None = None) -> Config:
    """The config that was given, or else the nearest one above the scenario."""
    above = (folder / FILE_NAME for folder in scenario.resolve().parents)
    path = given or next((candidate for candidate in above if candidate.is_file()), None)
    file = read_table(path, ConfigFile) if path else ConfigFile()

    def locate(value: str) -> Path:
        try:
            return ((path or scenario).parent / Path(value).expanduser()).resolve()
        except RuntimeError as error:
            raise Refusal(f'{path}: "{value}" is not a usable path: {error}') from None

    def source(key: str, value: str | Folder) -> Source:
        entry = f"{path}: {key}"
        if isinstance(value, Folder):
            return Source("folder", str(locate(value.folder)), entry)
        return (
            Source("url", value, entry) if _URL.match(value) else Source("local", str(locate(value)), entry)
        )

    return Config(
        path=path,
        repos={name: source(f"repos.{name}", value) for name, value in file.repos.items()},
        harness={name: source(f"harness.{name}", value) for name, value in file.harness.items()},
        workdir=locate(file.defaults.workdir) if file.defaults.workdir else default_workdir(),
        defaults=file.defaults,
        isolation=file.isolation.model_copy(update={"bind": [str(locate(p)) for p in file.isolation.bind]}),
        scheduler=file.cluster.scheduler,
    )


def default_workdir() -> Path:
    return Path(tempfile.gettempdir(), "trysquare").resolve()
