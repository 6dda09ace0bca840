"""Gathers what a kit needs from repositories, into one folder that can be sent to a worker."""

from pathlib import Path

from trysquare.agents import install
from trysquare.errors import Refusal
from trysquare.jobs.kit import Kit, checkout_in, extension_in
from trysquare.scenario.arm import EXTENSIONS, Arm, Extension
from trysquare.scenario.config import Config
from trysquare.text import Say
from trysquare.workspace.checkout import check_out
from trysquare.workspace.sources import Sources


def gather(kit: Kit, config: Config, supplies: Path, say: Say) -> None:
    sources, installed = Sources(config.workdir), set[Path]()
    supplies.mkdir(exist_ok=True)
    for key, arm in kit.arms.items():
        settings = arm.settings
        if not (checkout := checkout_in(supplies, arm)).exists():
            check_out(
                sources, config.source("repos", settings.repo), settings.commit, settings.etalon, checkout
            )
        for extension in settings.extensions if key in kit.measured else ():
            folder = extension_in(supplies, arm, extension.name)
            if extension.repo and extension.commit:
                if not folder.exists():
                    check_out(
                        sources, config.source("harness", extension.repo), extension.commit, None, folder
                    )
                _install_dependencies(extension, folder, installed, say)
            elif not folder.exists():
                _copy_local(arm, extension, folder)


def _install_dependencies(extension: Extension, folder: Path, installed: set[Path], say: Say) -> None:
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
        if (package / "package.json").is_file() and b'"dependencies"' in (
            package / "package.json"
        ).read_bytes():
            say(f"Installing the npm dependencies of the brick {extension.name}.")
            verb = "ci" if (package / "package-lock.json").exists() else "install"
            install.npm(install.node(say), package, [verb, "--omit=dev", "--omit=peer"])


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
