"""The backends, by the names that configs use."""

from collections.abc import Iterable
from pathlib import Path

from trysquare.isolation.bwrap import Bubblewrap
from trysquare.isolation.home import Home
from trysquare.isolation.none import NoIsolation
from trysquare.isolation.protocol import Isolation
from trysquare.scenario.config import IsolationTable


def isolation_for(settings: IsolationTable, hidden: Iterable[Path]) -> Isolation:
    """`hidden` are the folders that would show an agent its validators, the other runs or the source."""
    match settings.backend:
        case "none":
            return NoIsolation(home_for(settings))
        case "bwrap":
            return Bubblewrap(settings.env, settings.bind, [str(path.resolve()) for path in hidden])


def home_for(settings: IsolationTable) -> Home:
    return Home(private=settings.home == "private", lent=tuple(settings.bind))
