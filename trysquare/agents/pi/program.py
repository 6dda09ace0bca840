"""Finding pi: on PATH, or else in the cache."""

import json
from pathlib import Path

from trysquare.agents import install
from trysquare.agents.pi import launcher
from trysquare.agents.protocol import Program

PACKAGE = "@earendil-works/pi-coding-agent"
DEFAULT_VERSION = "1.10.0"


def locate(version: str | None) -> Program:
    if found := at_hand(version):
        return found
    version = version or DEFAULT_VERSION
    return _cached(version, install.package(PACKAGE, version), install.node())


def at_hand(version: str | None) -> Program | None:
    """The pi on PATH if it will do, or else the cache's. It installs nothing."""
    if (found := launcher.on_path()) and version in (None, found.version):
        return found
    version = version or DEFAULT_VERSION
    if (package := install.package_at_hand(PACKAGE, version)) and (node := install.node_at_hand()):
        return _cached(version, package, node)
    return None


def _cached(version: str, package: Path, node: Path) -> Program:
    entry = package / json.loads((package / "package.json").read_bytes())["bin"]["pi"]
    return Program(version, (str(node), str(entry)), (str(node.parents[1]), str(package.parents[1])))
