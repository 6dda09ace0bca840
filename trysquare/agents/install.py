"""Pinned npm packages, and the Node they need, installed into the user's cache on first use.

A `platform` is that of a container image, by conda's name for it. Without one, a program is for this machine.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from trysquare.agents.protocol import Program
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.process.scratch import remove
from trysquare.text import one_line

OLDEST_NODE = (22, 19)
OLDEST_GLIBC = "2.28"
_FETCHED_NODE = "24"
_FETCHED_PYTHON = "3.13"
_NPM_CPUS = {"linux-64": "x64", "linux-aarch64": "arm64"}
# No script needs these, and ncurses has files whose names differ only by case, which a Mac's disk cannot hold.
_INTERACTIVE = ("ncurses", "readline", "tk")


def cache() -> Path:
    return user_cache_path("trysquare")


def version_of(*argv: str) -> str | None:
    """The version that a program prints, if it starts."""
    try:
        done = subprocess.run([*argv, "--version"], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"\d+\.\d+\.\d+[\w.+-]*", done.stdout + done.stderr)
    return found[0].decode() if found and done.returncode == 0 else None


def node_at_hand() -> Path | None:
    """A Node that is recent enough and has its npm: the cache's, or else the machine's."""
    cached = cache() / f"node-{_FETCHED_NODE}"
    if _is_installed(cached):
        return cached / "bin/node"
    version = version_of("node") if shutil.which("npm") else None
    if not version:
        return None
    major, minor = version.split(".")[:2]
    if (int(major), int(minor)) < OLDEST_NODE:
        return None
    # Asked of Node itself, since what is on PATH may be a version manager's shim.
    return Path(subprocess.check_output(["node", "-p", "process.execPath"], text=True).strip())


def node(platform: str | None = None) -> Path:
    """A Node that is recent enough, installed if need be."""
    if platform:
        return _for_an_image("nodejs", _FETCHED_NODE, platform) / "bin/node"
    return node_at_hand() or _once(cache() / f"node-{_FETCHED_NODE}", _install_node) / "bin/node"


def python(platform: str) -> Path:
    """The Python that stands in for trysquare's own in the images of a platform."""
    return _for_an_image("python", _FETCHED_PYTHON, platform) / f"bin/python{_FETCHED_PYTHON}"


def _install_node(prefix: Path) -> None:
    oldest = ".".join(map(str, OLDEST_NODE))
    note(
        f"Installing Node {_FETCHED_NODE} from conda-forge into {prefix}: no Node {oldest} or later is here."
    )
    try:
        _from_conda_forge(f"nodejs {_FETCHED_NODE}.*", prefix)
    except Exception as error:  # noqa: BLE001 (rattler's errors share no narrower base)
        raise Refusal(f"cannot install Node: {error}. Put Node {oldest} or later on PATH.") from None


def _for_an_image(name: str, version: str, platform: str) -> Path:
    def fetch(prefix: Path) -> None:
        note(f"Installing {name} {version} for containers from conda-forge into {prefix}.")
        try:
            _from_conda_forge(f"{name} {version}.*", prefix, platform)
        except Exception as error:  # noqa: BLE001
            raise Refusal(f"cannot install {name} for {platform}: {error}. It needs conda-forge.") from None

    return _once(_prefix(name, version, platform), fetch)


def _from_conda_forge(spec: str, prefix: Path, platform: str | None = None) -> None:
    import asyncio

    import rattler

    async def for_this_machine() -> None:
        found = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(found, prefix, show_progress=False)

    async def for_the_platform() -> None:
        system = []
        for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", OLDEST_GLIBC)):
            parts = rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            system.append(rattler.GenericVirtualPackage(*parts))
        platforms: list[Any] = [platform, "noarch"]
        found = await rattler.solve(["conda-forge"], [spec], platforms=platforms, virtual_packages=system)
        needed = [record for record in found if record.name.normalized not in _INTERACTIVE]
        await rattler.install(needed, prefix, show_progress=False)

    asyncio.run(for_the_platform() if platform else for_this_machine())


def package_at_hand(name: str, version: str) -> Path | None:
    prefix = _prefix(name, version)
    return prefix / "node_modules" / name if _is_installed(prefix) else None


def package(name: str, version: str, platform: str | None = None) -> Path:
    """The folder of an npm package at an exact version."""

    def fetch(prefix: Path) -> None:
        runtime = node()
        note(f"Installing {name} {version} with npm into {prefix}.")
        prefix.mkdir()
        words = ["install", "--prefix", str(prefix), "--ignore-scripts", f"{name}@{version}"]
        if platform:
            words += ["--os=linux", f"--cpu={_NPM_CPUS[platform]}", "--libc=glibc"]
        try:
            npm(runtime, prefix, words)
        except Refusal:
            remove(prefix)
            refuse_unpublished(name, version)
            raise

    return _once(_prefix(name, version, platform), fetch) / "node_modules" / name


def latest_version(name: str) -> str:
    """The version of an npm package that its registry tags as the latest."""
    return _published(name, "dist-tags.latest")[-1]


def refuse_unpublished(name: str, version: str) -> None:
    """Refuses a version that the registry does not list. If the registry does not answer, it says nothing."""
    try:
        versions = _published(name, "versions")
    except Refusal:
        return
    if version not in versions:
        raise Refusal(
            f"{name} has no version {version} in npm's registry. "
            f'Set `version` to one that it has, such as {", ".join(versions[-3:])}, or to "latest".'
        )


def _published(name: str, field: str) -> list[str]:
    """Asks the registry. It runs in the cache, as installs do, so that a project's .npmrc plays no part."""
    runtime = node()
    cache().mkdir(parents=True, exist_ok=True)
    printed = npm(runtime, cache(), ["view", "--prefix", str(cache()), "--json", name, field])
    try:
        found = json.loads(printed)
    except ValueError:
        raise Refusal(f"npm's registry does not tell the {field} of {name}.") from None
    return found if isinstance(found, list) else [found]


def npm(runtime: Path, folder: Path, words: Sequence[str]) -> str:
    """Runs npm, and gives what it printed."""
    env = os.environ | {"PATH": f"{runtime.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    done = subprocess.run(["npm", *words, *quiet], cwd=folder, env=env, capture_output=True, errors="replace")
    if done.returncode:
        raise Refusal(f"npm {words[0]} failed in {folder}: {one_line(done.stderr, 600)}")
    return done.stdout


def _prefix(name: str, version: str, platform: str | None = None) -> Path:
    return cache() / (platform or "") / f"{name.rpartition('/')[2]}-{version}"


def _is_installed(prefix: Path) -> bool:
    return (prefix / ".installed").exists()


def _once(prefix: Path, install: Callable[[Path], None]) -> Path:
    """An install that was cut short has no mark, and is done again."""
    if not _is_installed(prefix):
        with FileLock(f"{prefix}.lock"):
            if not _is_installed(prefix):
                remove(prefix)
                install(prefix)
                (prefix / ".installed").touch()
    return prefix


def native_program(name: str, version: str, pattern: str, platform: str | None = None) -> Program:
    """Installs an agent that npm delivers as one native program. Such an agent is never taken from PATH.

    `pattern` finds the program in the package for this platform, which npm puts beside the named one.
    """
    folder = package(name, version, platform).resolve()
    for program in sorted(folder.parent.glob(f"{folder.name}-*/{pattern}")):
        if program.is_file() and os.access(program, os.X_OK):
            return Program(version, (str(program),), (str(folder.parent),))
    raise Refusal(
        f"{name} {version} has no native program for {platform or 'this machine'}. Choose a later `version`. "
        f"If npm is set to omit optional dependencies, change that and delete {folder.parents[2]}."
    )
