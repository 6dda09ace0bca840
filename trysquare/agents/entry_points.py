"""Loads the agents that installed packages offer. Validators load this, so it needs the standard library only."""

import sys
import threading
from contextlib import redirect_stdout
from functools import cache
from typing import Any

from trysquare.errors import Refusal
from trysquare.text import one_line

GROUP = "trysquare.agents"
_LOADING = threading.RLock()


def plugins() -> dict[str, Any]:
    """Each plug-in by its name, or the `Refusal` for whoever names it. One that fails troubles nobody else."""
    with _LOADING:
        return _plugins()


@cache
def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    found: dict[str, Any] = {}
    packages: dict[str, list[str]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        name, package = entry.name, entry.dist.name if entry.dist else entry.module
        packages.setdefault(name, []).append(package)
        if name in found:
            both = " and ".join(sorted(packages[name]))
            found[name] = Refusal(f'the packages {both} each offer an agent "{name}". Uninstall all but one.')
            continue
        try:
            with redirect_stdout(sys.stderr):  # What it prints would spoil a command's output, such as JSON.
                loaded = entry.load()
                found[name] = loaded() if isinstance(loaded, type) else loaded
        except (Exception, SystemExit) as error:  # noqa: BLE001 (it is another package's code)
            found[name] = Refusal(
                f'the plug-in "{name}" ({entry.value}) cannot be loaded: {type(error).__name__}: '
                f"{one_line(str(error)).rstrip('.')}. Mend or reinstall the package {package}."
            )
    return found
