"""The backends, by the names that configs use."""

from collections.abc import Iterable
from pathlib import Path

from trysquare.sandbox.bwrap import Bubblewrap
from trysquare.sandbox.none import Home, NoIsolation
from trysquare.sandbox.protocol import Isolation, Network
from trysquare.scenario.config import IsolationTable
from trysquare.scenario.hosts import Host


def isolation_for(settings: IsolationTable, hidden: Iterable[Path]) -> Isolation:
    """`hidden` are the folders that would show an agent its validators, the other runs or the source."""
    network = Network(settings.network == "provider", [*map(Host.parse, settings.allow)], settings.providers)
    match settings.backend:
        case "none":
            return NoIsolation(home_for(settings), network)
        case "bwrap":
            return Bubblewrap(settings.env, settings.bind, [str(path.resolve()) for path in hidden], network)


def home_for(settings: IsolationTable) -> Home:
    return Home(private=settings.home == "private", lent=tuple(settings.bind))
