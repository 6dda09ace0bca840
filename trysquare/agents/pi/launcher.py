"""The pi on PATH, seen through what launches it: its installer's script, or a version manager's shim.

A launcher reads files of the operator's home, which a sandbox hides, and a shim picks a version by the folder
that it starts in, which would be the agent's tree. So runs start the Node and the script that it ends at.
"""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from trysquare.agents import install
from trysquare.agents.protocol import Program

_MARK = b"trysquare: "
_BOOKKEEPING = ("NODE_OPTIONS", "PWD", "OLDPWD", "SHLVL", "_")


def on_path() -> Program | None:
    if not (path := shutil.which("pi")) or not (version := install.version_of(path)):
        return None
    if not (started := _how_it_starts(path)):
        real = Path(path).resolve()
        # A shim is one program under many names, and goes by the name that it is called.
        return Program(version, (os.path.abspath(path),), (os.path.abspath(path), str(_installation(real))))
    entry, *flags, _ = started["argv"]
    script, node = Path(entry).resolve(), Path(started["node"][0])
    added = {
        name: value
        for name, value in started["env"].items()
        if value != os.environ.get(name) and not name.startswith("_") and name not in _BOOKKEEPING
    }
    folders = (str(_runtime(node)), str(_installation(script)))
    return Program(version, (*started["node"], str(script), *flags), folders, added)


def _how_it_starts(path: str) -> dict[str, Any] | None:
    """None for a pi that is a native program. A launcher may run Node itself, before the one that is pi."""
    preload = json.dumps(str(Path(__file__).with_name("reveal.cjs")), ensure_ascii=False)
    env = os.environ | {"NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} --require {preload}"}
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        printed = subprocess.check_output(
            [path, "--version"], env=env, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=60
        )
        starts = (json.loads(line[len(_MARK) :]) for line in printed.splitlines() if line.startswith(_MARK))
        return [None, *(each for each in starts if each["argv"][1:][-1:] == ["--version"])][-1]
    return None


def _installation(program: Path) -> Path:
    """The folder that holds a program and its dependencies."""
    packages = (each for each in reversed(program.parents) if each.name == "node_modules")
    return next(packages, program.parent)


def _runtime(node: Path) -> Path:
    """Node's prefix, for its libraries, unless that is a folder such as ~/.local, which holds much else."""
    prefix = node.parents[1]
    return node if Path.home().is_relative_to(prefix) or prefix == Path.home() / ".local" else prefix
