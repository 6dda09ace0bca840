"""What confines an agent: one protocol, and a file for each backend."""

from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name

from trysquare.sandbox.protocol import Sandbox
from trysquare.scenario.config import SANDBOX_BACKENDS, IsolationTable


def sandbox_for(settings: IsolationTable, hidden: Iterable[Path] = ()) -> Sandbox:
    """Makes the sandbox that a config asks for.

    `hidden` are the folders that would show an agent its validators, the other runs or the source.
    """
    backend: type[Sandbox] = resolve_name(SANDBOX_BACKENDS[settings.backend])
    sandbox = backend.configured(settings)
    for folder in hidden:
        sandbox = sandbox.hiding(folder.resolve())
    return sandbox
