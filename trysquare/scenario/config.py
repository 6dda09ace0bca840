"""The config, `trysquare.toml`, describes a machine and the prices of tokens, and never what is measured."""

import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, Tag, model_validator
from pydantic_core import PydanticCustomError, PydanticKnownError

from trysquare.errors import Refusal, suggest
from trysquare.scenario.hosts import Host
from trysquare.scenario.schema import Attempts, Concurrency, Draws, Name, Seconds
from trysquare.scenario.tables import TomlTable, at, by_shape, read_table
from trysquare.usage import Request

_MILLION = 1_000_000
_CHEAPEST = 0.0005
"""Below every published rate for a million input tokens, and above every rate for one."""


def _for_a_million(rate: float) -> float:
    if 0 < rate < _CHEAPEST:
        raise ValueError("rates are in USD for a million tokens, and this looks like the rate for one")
    return rate


Rate = Annotated[float, Field(ge=0), AfterValidator(_for_a_million)]


class Rates(TomlTable):
    input: Rate = Field(description="Tokens sent, other than those read from or written to a cache.")
    output: Rate = Field(description="Tokens received, thinking included.")
    cache_read: Rate | None = Field(None, description="Tokens read from a cache. By default, `input`.")
    cache_write: Rate | None = Field(None, description="Tokens written to a cache. By default, `input`.")
    cache_write_1h: Rate | None = Field(
        None, description="Tokens cached for an hour. By default, `cache_write`."
    )

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key[:1].isdigit():
            return 'put a model\'s name in quotes when it has a dot, as in [prices.openai."gpt-5.4"].'
        return super().explain_unknown(key)

    def price_of(self, request: Request) -> float:
        usage = request.usage
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        long_write = write if self.cache_write_1h is None else self.cache_write_1h
        charges = (
            (usage.input, self.input),
            (usage.output, self.output),
            (usage.cacheRead, read),
            (usage.cacheWrite - request.cached_for_an_hour, write),
            (request.cached_for_an_hour, long_write),
        )
        return sum(tokens / _MILLION * rate for tokens, rate in charges)


class Tier(Rates):
    above: Annotated[int, Field(gt=0)] = Field(description="The size of prompt past which it applies.")


class Tariff(Rates):
    tiers: list[Tier] = Field(
        [], description="Other rates, for the whole of a request whose prompt has more tokens than `above`."
    )

    def rates_for(self, request: Request) -> Rates:
        reached = [tier for tier in self.tiers if request.prompt_size > tier.above]
        return max(reached, key=lambda tier: tier.above) if reached else self


Prices = dict[
    Name,
    Annotated[
        Annotated[Name, Tag("<str>")] | Annotated[dict[Name, Tariff], Tag("<dict>")],
        by_shape("a table of models, or the name of the provider whose list prices it charges"),
    ],
]
"""The config's `[prices]`, by provider."""


FILE_NAME = "trysquare.toml"
_NEVER_INHERITED = {"provider", "model", "thinking", "etalon", "repetitions"}
_URL = re.compile(r"[a-z][a-z+]*://|[^/:]+:")
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([^}]*)\}")
_NO_LIMITS = "no backend limits this. Remove it, and lower defaults.concurrency to spare the machine."
# What takes the place of each key that only the earlier trysquare's Docker backend had.
_INSTEAD_OF_DOCKER = {
    "cpus": _NO_LIMITS,
    "memory": _NO_LIMITS,
    "models": "remove it. Runs get pi's own models.json, from ~/.pi/agent or PI_CODING_AGENT_DIR.",
    "secrets": "remove it. The provider's key reaches the agent; name other variables in `env`.",
}


class _MachineTable(TomlTable):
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
        None,
        description="A disposable folder for the runs' copies of the repository. "
        "By default, `trysquare` in the temporary folder.",
    )
    concurrency: Concurrency = Field(5, description="How many runs go on at once.")
    timeout: Seconds = Field(900, description="Seconds after which the agent is stopped.")
    attempts: Attempts = Field(3, description="How many times to try a run that gives no result.")
    draws: Draws = Field(10_000, description="How many resamples make an interval.")
    seed: int = Field(20260729, description="The resampling seed.")


def _web_address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise ValueError('write a base URL, such as "https://api.acme.example/v1"')
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError('write the name of a variable, such as "ACME_API_KEY", and not its value')
    return name


class ProviderTable(_MachineTable):
    url: Annotated[str, AfterValidator(_web_address)] = Field(description="The provider's base URL.")
    key_variable: Annotated[str, AfterValidator(_variable_name)] | None = Field(
        None, description="The variable that holds its key, here and for the agent."
    )
    url_variable: Annotated[str, AfterValidator(_variable_name)] | None = Field(
        None, description="A variable in which the agent also gets the address to call."
    )


SANDBOX_BACKENDS = {
    "none": "trysquare.sandbox.none:NoSandbox",
    "bwrap": "trysquare.sandbox.bwrap:Bubblewrap",
    "docker": "trysquare.sandbox.container:Container",
    "podman": "trysquare.sandbox.container:Container",
}
"""Where each `Sandbox` class is, by the name that configs use. To add a backend, add an entry."""
ENGINES = ("docker", "podman")
"""The backends that run an image."""


def _known_backend(name: object) -> object:
    if not (isinstance(name, str) and name in SANDBOX_BACKENDS):
        raise PydanticKnownError("literal_error", {"expected": " or ".join(map(repr, SANDBOX_BACKENDS))})
    return name


class IsolationTable(_MachineTable):
    backend: Annotated[str, BeforeValidator(_known_backend)] = Field(
        "none", description="What confines the agent.", json_schema_extra={"enum": list(SANDBOX_BACKENDS)}
    )
    home: Literal["shared", "private"] = Field(
        "shared", description="`private` gives each attempt and each validator a new `$HOME`."
    )
    toolchain: Literal["path"] | None = Field(
        None,
        description="`path` gives runs the programs on your `PATH`, less trysquare's own and the project's. "
        "Without it, a sandbox shows only the system's. A container has its image's, whatever this says.",
    )
    env: list[Name] = Field([], description="Names of more variables to let into the sandbox.")
    bind: list[Name] = Field([], description="More paths that the sandbox may read.")
    network: Literal["open", "provider"] = Field(
        "open",
        description="`provider` closes the sandbox: it reaches its provider and `allow`, and holds no key.",
    )
    allow: list[Annotated[str, AfterValidator(lambda text: str(Host.parse(text)))]] = Field(
        [], description="More hosts that a closed sandbox may reach, as `host` or `host:port`."
    )
    providers: dict[Name, ProviderTable] = Field(
        {}, description="For a `command` agent, where each provider is, by its name in the scenario."
    )

    @property
    def engine(self) -> str | None:
        return self.backend if self.backend in ENGINES else None

    @model_validator(mode="after")
    def _only_a_sandbox_closes(self) -> Self:
        if self.network == "provider" and self.backend == "none":
            raise ValueError(
                'network = "provider" needs a sandbox. Add backend = "bwrap", "docker" or "podman"'
            )
        if self.allow and self.network == "open":
            raise ValueError(
                '`allow` limits nothing on an open network. Add network = "provider", or remove it'
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _no_earlier_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        keys, advice = [], ""
        for key, instead in _INSTEAD_OF_DOCKER.items():
            if key in data:
                keys.append(key)
                advice += f"\n  {key}: {instead}"
        if keys:
            context = {"key": keys[0], "fix": f"this is a key of the earlier tool's Docker backend.{advice}"}
            raise PydanticCustomError("unknown_key", "{fix}", context)
        return data


class ClusterTable(_MachineTable):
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
    isolation: IsolationTable = Field(default_factory=IsolationTable)
    cluster: ClusterTable = Field(default_factory=ClusterTable)
    prices: Prices = {}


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
    isolation: IsolationTable
    scheduler: str | None
    prices: Prices = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    """Why each such entry, as `repos.<name>`, names no place. It stops only the work that needs it."""

    def source(self, table: Literal["repos", "harness"], name: str) -> Source:
        known = self.repos if table == "repos" else self.harness
        if name in known:
            return known[name]
        problem = self.unusable.get(f"{table}.{name}")
        if problem:
            raise Refusal(problem)
        if self.path is None:
            raise Refusal(
                f'no {FILE_NAME} was found above the scenario. Write one with [{table}] {name} = "path or '
                'URL", or name one with --config.'
            )
        raise Refusal(f'"{name}" is not in [{table}] of {self.path}. {suggest(name, known)}')


def load_config(scenario: Path, given: Path | None = None) -> Config:
    """Loads the config that was given, or else the nearest one above the scenario."""
    path = given or _nearest_config(scenario)
    file = read_table(path, ConfigFile) if path else ConfigFile()
    root = (path or scenario).parent
    unusable: dict[str, str] = {}

    def sources(table: str, entries: Mapping[str, str | Folder]) -> dict[str, Source]:
        found = {}
        for name, value in entries.items():
            try:
                found[name] = _source(value, root, f"{path}: {table}.{name}")
            except Refusal as refusal:
                unusable[f"{table}.{name}"] = str(refusal)
        return found

    with at(f"{path}: defaults.workdir"):
        workdir = _locate(file.defaults.workdir, root) if file.defaults.workdir else default_workdir()
    with at(f"{path}: isolation.bind"):
        bind = [str(_locate(each, root)) for each in file.isolation.bind]
    toolchain = None if file.isolation.engine else file.isolation.toolchain
    return Config(
        path=path,
        repos=sources("repos", file.repos),
        harness=sources("harness", file.harness),
        workdir=workdir,
        defaults=file.defaults,
        isolation=file.isolation.model_copy(update={"bind": bind, "toolchain": toolchain}),
        scheduler=file.cluster.scheduler,
        prices=file.prices,
        unusable=unusable,
    )


def _nearest_config(scenario: Path) -> Path | None:
    for folder in scenario.resolve().parents:
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    return None


def _source(value: str | Folder, root: Path, entry: str) -> Source:
    with at(entry):
        if isinstance(value, Folder):
            return Source("folder", str(_locate(value.folder, root)), entry)
        # A URL is left as written: a variable in one is likely a password, and messages quote URLs.
        location = value if _URL.match(value) else _expand(value, root)
        if _URL.match(location):
            return Source("url", location, entry)
        return Source("local", str(_locate(value, root)), entry)


def _locate(value: str, root: Path) -> Path:
    try:
        return (root / Path(_expand(value, root)).expanduser()).resolve()
    except RuntimeError as error:
        raise Refusal(f'"{value}" is not a usable path: {error}') from None
    except UnicodeEncodeError:
        raise Refusal(f'"{value}" cannot be a file name in this locale. Use a UTF-8 locale.') from None


def _expand(value: str, root: Path) -> str:
    """Replaces `$NAME` and `${NAME}`. One that is unset may be part of the name of a folder that exists."""

    def variable(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if os.environ.get(name):
            return os.environ[name]
        if name == "TMPDIR":
            return tempfile.gettempdir()
        if os.path.exists(root / os.path.expanduser(value)):
            return found[0]
        raise Refusal(f"{found[0]} is not set. Set it, or write the path in full.")

    return _VARIABLE.sub(variable, value)


def default_workdir() -> Path:
    return Path(tempfile.gettempdir(), "trysquare").resolve()
