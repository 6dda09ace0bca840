"""Agents that npm delivers as one native program. They are never taken from PATH."""

import os
from pathlib import Path

from trysquare.agents import install
from trysquare.agents.protocol import Program
from trysquare.errors import Refusal


def native_program(name: str, version: str, pattern: str) -> Program:
    """`pattern` finds the program in the package for this platform, which npm puts beside the named one."""
    package = install.package(name, version).resolve()
    found: list[Path] = sorted(package.parent.glob(f"{package.name}-*/{pattern}"))
    if not (program := next((each for each in found if each.is_file() and os.access(each, os.X_OK)), None)):
        raise Refusal(
            f"{name} {version} has no native program for this machine. Choose a later agent.version. If npm "
            f"is set to omit optional dependencies, change that and delete {package.parents[2]}."
        )
    return Program(version, (str(program),), (str(package.parent),))
