"""Sessions as pages made by their own agent, for the agents that have an exporter."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from trysquare.agents.protocol import Program
from trysquare.agents.registry import AGENTS
from trysquare.agents.sessions import author_of

EXPORTERS = {name: agent.exporter for name, agent in AGENTS.items() if agent.exporter}
_AT_ONCE = 250


class InstalledAgents:
    """The agents that are already here to export. Finding one starts a process, so it is done once."""

    def __init__(self) -> None:
        self._at_hand = cache(lambda agent, version: EXPORTERS[agent].at_hand(version))

    def find(self, agent: str, version: str | None) -> Program | None:
        """That version if it is here, or else any."""
        if agent not in EXPORTERS:
            return None
        return self._at_hand(agent, version) or self._at_hand(agent, None)


def exportable(sessions: Iterable[Path]) -> dict[str, list[Path]]:
    """The sessions that have an exporter, by agent."""
    found: dict[str, list[Path]] = {}
    for session in sessions:
        if (agent := author_of(session)) and agent in EXPORTERS:
            found.setdefault(agent, []).append(session)
    return found


def export_sessions(sessions: Sequence[Path], versions: Mapping[str, str]) -> Iterator[tuple[Path, bytes]]:
    """The page of each session that has an exporter, which is installed if need be."""
    for agent, own in exportable(sessions).items():
        exporter, program = EXPORTERS[agent], AGENTS[agent].locate(versions.get(agent))
        for session, page in exported(agent, program, own):
            # The page keeps its agent's very bytes, unless opening it would fetch an image.
            yield session, exporter.guarded(page) if b"![" in exporter.embedded_session(page) else page


def exported(
    agent: str, program: Program, sessions: Sequence[Path], for_site: bool = False
) -> Iterator[tuple[Path, bytes]]:
    """The page of each session that the program could export."""
    for first in range(0, len(sessions), _AT_ONCE):
        with tempfile.TemporaryDirectory() as folder:
            pages = {path: Path(folder, str(n)) for n, path in enumerate(sessions[first : first + _AT_ONCE])}
            failed = EXPORTERS[agent].export(program, pages, for_site)
            yield from (
                (session, page.read_bytes()) for session, page in pages.items() if session not in failed
            )


def embedded_session(page: bytes) -> bytes:
    """What any agent's page holds encoded, where no search for text would see it."""
    return b"".join(exporter.embedded_session(page) for exporter in EXPORTERS.values())


def with_session_edited(page: bytes, edit: Callable[[bytes], bytes]) -> bytes:
    for exporter in EXPORTERS.values():
        page = exporter.with_session_edited(page, edit)
    return page
