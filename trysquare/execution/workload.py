"""What all the jobs of one launch share, and the files that the launcher gathers for them."""

import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from trysquare.agents import install
from trysquare.agents.config_files import McpServer
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.sandbox.protocol import Sandbox
from trysquare.scenario.arm import EXTENSIONS, Arm, Extension, digest_of
from trysquare.scenario.config import Config, Prices
from trysquare.scenario.schema import VerdictTable
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator
from trysquare.workspace.sources import Sources
from trysquare.workspace.start import check_out, files_of

ETALONS_AT_ONCE = 4
"""Runs go in batches of this many etalons, so that the workdir does not grow with the number of tasks."""


@dataclass(frozen=True)
class Workload:
    """The arms, validators and settings of one launch. It can travel to a worker."""

    arms: dict[str, Arm]
    """By their keys, in the order in which they are first needed."""
    measured: frozenset[str]
    """The arms that the agent will run on. The others are only scored."""
    validators: dict[str, Validator]
    tasks: dict[str | None, Task]
    verdict: VerdictTable
    timeout: int
    sandbox: Sandbox
    """It runs the agents, the judges and the tasks' tests."""
    validator_sandbox: Sandbox
    """It runs script validators, which are the operator's own code and need this machine's trysquare."""
    judges: dict[str, Arm] = field(default_factory=dict)
    """What each judge is started with, by its name."""
    versions: dict[str, str] = field(default_factory=dict)
    """The agents that are pinned."""
    prices: Prices = field(default_factory=dict)
    toolchain: Literal["path"] | None = None
    projects: tuple[Path, ...] = ()
    """The work trees of the repositories, whose programs are never part of the toolchain."""
    servers: dict[str, list[McpServer]] = field(default_factory=dict)
    """The MCP servers of each arm that is measured."""
    varied_servers: dict[str, set[str]] = field(default_factory=dict)
    """The names of those that another cell lacks, or has otherwise."""
    ping: bool = False
    only_checks: bool = False
    """Its jobs check tasks, any of which may be rejected. Nothing is prepared ahead, and no run is captured."""

    @cached_property
    def etalons(self) -> dict[str, list[Arm]]:
        """The arms that start from each etalon, by its key."""
        found: dict[str, list[Arm]] = {}
        for key, arm in self.arms.items():
            found.setdefault(self.etalon_of[key], []).append(arm)
        return found

    @cached_property
    def etalon_of(self) -> dict[str, str]:
        """A tag is part of the key, since an agent can see it in its tree."""
        return {key: digest_of([arm.settings.commit, arm.settings.etalon]) for key, arm in self.arms.items()}

    @property
    def measured_arms(self) -> list[Arm]:
        return [arm for key, arm in self.arms.items() if key in self.measured]

    def needs_trees(self, arm: Arm) -> bool:
        """False if the arm's runs are only scored, by validators that read no more than the archive holds."""
        if arm.key in self.measured or not self.validators:
            return True
        task = self.tasks[arm.task]
        return any(each.scorer.needs_tree(each, task) for each in self.validators.values())

    @property
    def first_batch(self) -> list[str]:
        """The etalons that are prepared before any job starts."""
        return [] if self.only_checks else list(self.etalons)[:ETALONS_AT_ONCE]


EXTENSIONS_FOLDER = "extensions"
_TOO_LARGE_TO_COPY = {"node_modules", ".git"}


def extension_folder(extension: Extension, scratch: Path) -> Path:
    return scratch / EXTENSIONS_FOLDER / (extension.commit or extension.name)


def copy_extension(extension: Extension, scratch: Path, call_scratch: Path) -> Path:
    """Copies an extension for one call, and links its packages. It may keep notes, which no later run must find."""
    source, copy = extension_folder(extension, scratch), extension_folder(extension, call_scratch)
    shared: list[Path] = []

    def set_apart(folder: str, names: list[str]) -> set[str]:
        large = _TOO_LARGE_TO_COPY.intersection(names)
        for name in large:
            shared.append(Path(folder, name))
        return large

    if not copy.exists():  # The extensions of one commit share a folder.
        shutil.copytree(source, copy, symlinks=True, ignore=set_apart)
        for path in shared:
            (copy / path.relative_to(source)).symlink_to(path)
    return copy


def gather_extensions(workload: Workload, config: Config, scratch: Path) -> None:
    """Puts the agents' extensions in one folder, which can be sent to a worker."""
    sources, installed = Sources(config.workdir), set[Path]()
    (scratch / EXTENSIONS_FOLDER).mkdir()
    for arm in workload.measured_arms:
        for extension in arm.settings.extensions:
            folder = extension_folder(extension, scratch)
            if extension.repo and extension.commit:
                if not folder.exists():
                    source = config.source("harness", extension.repo)
                    check_out(sources, source, extension.commit, None, folder)
                _install_dependencies(extension, folder, installed)
            elif not folder.exists():
                _copy_local(arm, extension, folder)


def _install_dependencies(extension: Extension, folder: Path, installed: set[Path]) -> None:
    """The extensions of one commit share its folder, and may share packages, which `installed` remembers."""
    entry = folder / extension.load
    if not entry.exists():
        raise Refusal(
            f"harness.{extension.name}.load: {extension.repo} has no {extension.load} at {extension.tag}."
        )
    for package in (entry, *entry.parents):
        if package in installed or not package.is_relative_to(folder):
            continue
        installed.add(package)
        manifest = package / "package.json"
        if manifest.is_file() and b'"dependencies"' in manifest.read_bytes():
            note(f"Installing the npm dependencies of the extension {extension.name}.")
            verb = "ci" if (package / "package-lock.json").exists() else "install"
            install.npm(install.node(), package, [verb, "--omit=dev", "--omit=peer"])


def _copy_local(arm: Arm, extension: Extension, folder: Path) -> None:
    """It runs from a copy, so that an edit during the launch cannot change what is measured."""
    files = arm.under(f"{EXTENSIONS}{extension.name}/")
    for name, blob in files.items():
        blob.write(folder / name)
    for blob in files.values():
        for parent in blob.origin.parents if blob.origin else ():
            if (parent / "node_modules").is_dir():
                (folder / "node_modules").symlink_to(parent / "node_modules")
                return


class Checkouts:
    """Checks etalons out from the operator's repositories, which only the launcher can reach."""

    def __init__(self, workload: Workload, config: Config) -> None:
        self._workload, self._config = workload, config
        self._file_lists: dict[str, list[str]] = {}

    def check_out(self, etalon: str, path: Path) -> None:
        settings = self._workload.etalons[etalon][0].settings
        source = self._config.source("repos", settings.repo)
        check_out(Sources(self._config.workdir), source, settings.commit, settings.etalon, path)
        self._file_lists[settings.commit] = files_of(path)

    def new_file_lists(self) -> dict[str, list[str]]:
        """Returns the paths at each commit that was checked out since the last call, from any thread."""
        taken = {}
        for commit in list(self._file_lists):
            paths = self._file_lists.pop(commit, None)
            if paths is not None:  # Another thread may have taken it first.
                taken[commit] = paths
        return taken
