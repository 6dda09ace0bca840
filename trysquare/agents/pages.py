"""Sessions as pages made by their own agent, for the agents that can."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trysquare.agents.pi.agent import Pi
from trysquare.agents.pi.export import (
    embedded_session,
    export_pages,
    guarded,
    headed,
    is_exportable,
    without_blocks,
)
from trysquare.agents.protocol import Program

__all__ = [
    "LEGIBLE",
    "NO_EXPORTER",
    "Exporters",
    "embedded_session",
    "export_sessions",
    "exported",
    "guarded",
    "headed",
    "is_exportable",
    "without_blocks",
]

LEGIBLE = "dark"
"""pi's default theme follows the terminal, and with none it is dim grey and purple on black."""
NO_EXPORTER = (
    "pi renders this session, and it was not installed where the site was built. "
    "Install pi, or run `trysquare render --html`, then build again."
)
_AT_ONCE = 250


class Exporters:
    """The exporters that are already installed. Finding one starts a process, so it is done once."""

    def __init__(self) -> None:
        self._found: dict[str | None, Program | None] = {}

    def at_hand(self, versions: Mapping[str, str]) -> Program | None:
        """The version that ran if it is here, or else any."""
        if (version := versions.get("pi")) not in self._found:
            self._found[version] = Pi().at_hand(version) or (self.at_hand({}) if version else None)
        return self._found[version]


def export_sessions(sessions: Sequence[Path], versions: Mapping[str, str]) -> Iterator[tuple[Path, bytes]]:
    """The page of each session that has an exporter, which is installed if need be."""
    if exportable := list(filter(is_exportable, sessions)):
        for session, page in exported(Pi().locate(versions.get("pi")), exportable):
            # The page keeps pi's very bytes, unless opening it would fetch an image.
            yield session, guarded(page) if b"![" in embedded_session(page) else page


def exported(program: Program, sessions: Sequence[Path], theme: str = "") -> Iterator[tuple[Path, bytes]]:
    """The page of each session that the program could export."""
    for first in range(0, len(sessions), _AT_ONCE):
        with tempfile.TemporaryDirectory() as folder:
            pages = {path: Path(folder, str(n)) for n, path in enumerate(sessions[first : first + _AT_ONCE])}
            failed = export_pages(program, pages, theme)
            yield from (
                (session, page.read_bytes()) for session, page in pages.items() if session not in failed
            )
