"""Sessions as pages made by their own agent, for the agents that have an exporter."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from trysquare.agents.protocol import Exporter, Program
from trysquare.agents.registry import AGENTS
from trysquare.agents.sessions import author_of

_BATCH_SIZE = 500


def exporters() -> dict[str, Exporter]:
    """The exporter of each registered agent that has one."""
    return {name: agent.exporter for name, agent in AGENTS.items() if agent.exporter}


class InstalledAgents:
    """The agents that are already here to export. Finding one starts a process, so it is done once."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str | None], Program | None] = {}

    def find(self, agent: str, version: str | None) -> Program | None:
        """The agent at that version if it is here, or else at any."""
        if agent not in exporters():
            return None
        return self._at_hand(agent, version) or self._at_hand(agent, None)

    def _at_hand(self, agent: str, version: str | None) -> Program | None:
        if (agent, version) not in self._found:
            self._found[agent, version] = exporters()[agent].at_hand(version)
        return self._found[agent, version]


def exportable(sessions: Iterable[Path]) -> dict[str, list[Path]]:
    """The sessions that have an exporter, by agent."""
    found: dict[str, list[Path]] = {}
    for session in sessions:
        agent = author_of(session)
        if agent and agent in exporters():
            found.setdefault(agent, []).append(session)
    return found


def export_sessions(sessions: Sequence[Path], versions: Mapping[str, str]) -> Iterator[tuple[Path, bytes]]:
    """The page of each session that has an exporter, which is installed if need be."""
    for agent, own in exportable(sessions).items():
        exporter = exporters()[agent]
        program = AGENTS[agent].locate(versions.get(agent))
        for session, page in exported(agent, program, own):
            # The page keeps its agent's very bytes, unless opening it would fetch an image.
            if b"![" in exporter.embedded_session(page):
                page = exporter.guarded(page)
            yield session, page


def exported(
    agent: str, program: Program, sessions: Sequence[Path], for_site: bool = False
) -> Iterator[tuple[Path, bytes]]:
    """The page of each session that the program could export."""
    for first in range(0, len(sessions), _BATCH_SIZE):
        batch = sessions[first : first + _BATCH_SIZE]
        with tempfile.TemporaryDirectory() as folder:
            pages = {session: Path(folder, str(number)) for number, session in enumerate(batch)}
            failed = exporters()[agent].export(program, pages, for_site)
            for session, page in pages.items():
                if session not in failed:
                    yield session, page.read_bytes()


def embedded_session(page: bytes) -> bytes:
    """What any agent's page holds encoded, where no search for text would see it."""
    return b"".join(exporter.embedded_session(page) for exporter in exporters().values())


def with_session_edited(page: bytes, edit: Callable[[bytes], bytes]) -> bytes:
    for exporter in exporters().values():
        page = exporter.with_session_edited(page, edit)
    return page
