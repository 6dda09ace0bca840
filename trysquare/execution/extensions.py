"""The agents' extensions, gathered into one folder that can be sent to a worker."""

import shutil
from pathlib import Path

from trysquare.agents import install
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.workload import Workload
from trysquare.scenario.arm import EXTENSIONS, Arm, Extension
from trysquare.scenario.config import Config
from trysquare.workspace.checkout import check_out
from trysquare.workspace.sources import Sources

FOLDER = "extensions"
_TOO_LARGE_TO_COPY = {"node_modules", ".git"}


def folder_of(extension: Extension, scratch: Path) -> Path:
    return scratch / FOLDER / (extension.commit or extension.name)


def copy_for_call(extension: Extension, scratch: Path, call_scratch: Path) -> Path:
    """An extension may keep notes beside its code, which no later run must find. Its packages are only linked."""
    source, copy = folder_of(extension, scratch), folder_of(extension, call_scratch)
    shared: list[Path] = []

    def set_apart(folder: str, names: list[str]) -> set[str]:
        large = _TOO_LARGE_TO_COPY.intersection(names)
        shared.extend(Path(folder, name) for name in large)
        return large

    if not copy.exists():  # The extensions of one commit share a folder.
        shutil.copytree(source, copy, symlinks=True, ignore=set_apart)
        for path in shared:
            (copy / path.relative_to(source)).symlink_to(path)
    return copy


def gather_extensions(workload: Workload, config: Config, scratch: Path) -> None:
    sources, installed = Sources(config.workdir), set[Path]()
    (scratch / FOLDER).mkdir()
    measured = (arm for key, arm in workload.arms.items() if key in workload.measured)
    for arm in measured:
        for extension in arm.settings.extensions:
            folder = folder_of(extension, scratch)
            if extension.repo and extension.commit:
                if not folder.exists():
                    check_out(
                        sources, config.source("harness", extension.repo), extension.commit, None, folder
                    )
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
    for package in (each for each in (entry, *entry.parents) if each.is_relative_to(folder)):
        if package in installed:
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
    above = (
        parent / "node_modules" for blob in files.values() if blob.origin for parent in blob.origin.parents
    )
    if modules := next(filter(Path.is_dir, above), None):
        (folder / "node_modules").symlink_to(modules)
