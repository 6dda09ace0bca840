"""Sessions as pages made by their own agent, for the agents that can."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trysquare.agents.pi.agent import Pi
from trysquare.agents.pi.export import export_pages, is_exportable
from trysquare.text import Say

_AT_ONCE = 200


def export_sessions(
    sessions: Sequence[Path], versions: Mapping[str, str], say: Say
) -> Iterator[tuple[Path, bytes]]:
    """The page of each session that has an exporter, which is installed if need be."""
    if not (exportable := list(filter(is_exportable, sessions))):
        return
    program = Pi().locate(versions.get("pi"), say)
    for first in range(0, len(exportable), _AT_ONCE):
        with tempfile.TemporaryDirectory() as folder:
            pages = {
                path: Path(folder, str(n)) for n, path in enumerate(exportable[first : first + _AT_ONCE])
            }
            failed = export_pages(program, pages)
            yield from (
                (session, page.read_bytes()) for session, page in pages.items() if session not in failed
            )
