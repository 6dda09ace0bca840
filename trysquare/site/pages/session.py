"""A page for each session: its agent's own where there is one, with the blocks they all share stored once."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from markupsafe import escape

from trysquare.agents import pages
from trysquare.archive import layout
from trysquare.archive.files import encode, write
from trysquare.scenario.arm import CONTEXT, SYSTEM
from trysquare.site.output import Output
from trysquare.site.pages.frame import Frame
from trysquare.site.pages.matrix import menu
from trysquare.site.pages.run import describe, transcript_of
from trysquare.site.pages.templating import Page, render
from trysquare.site.views.attempts import AttemptView
from trysquare.site.views.excerpts import is_archived
from trysquare.site.views.matrix import View

SHARED = "_shared"
_GIVEN = {SYSTEM: "system prompt of this cell", CONTEXT: "context file of this cell"}
_VERSION = version("trysquare")
_LINKED = re.compile(rb'="\.\./%s/(\w+\.(?:js|css))"' % SHARED.encode())


@dataclass
class Exports:
    """What all the matrices of a build share. Blocks are kept in `folder`, named by their content."""

    folder: Path
    exporters: pages.Exporters = field(default_factory=pages.Exporters)
    _names: dict[bytes, str] = field(default_factory=dict)

    def slim(self, page: bytes) -> bytes:
        return pages.without_blocks(pages.guarded(page), self._store)

    def holds(self, blocks: Sequence[str]) -> bool:
        return all((self.folder / name).is_file() for name in blocks)

    def _store(self, block: bytes, suffix: str) -> str:
        if block not in self._names:
            self._names[block] = hashlib.sha256(block).hexdigest()[:16] + suffix
            write(self.folder / self._names[block], block)
        return f"../{SHARED}/{self._names[block]}"


@dataclass
class Sessions:
    """Writes a matrix's sessions. `unrendered` then says why, for each that has no page of its agent's."""

    view: View
    exports: Exports
    cache: Path
    output: Output
    frame: Frame
    unrendered: dict[Path, str] = field(default_factory=dict)
    blocks: set[str] = field(default_factory=set)
    lacked_exporter: bool = False

    def write(self, attempts: Sequence[AttemptView]) -> None:
        left = {attempt.session: attempt for attempt in attempts}
        for attempt in attempts:
            self.output.copy(f"{attempt.stem}.jsonl", attempt.session)
        for session, page in self._own_pages(list(left)):
            attempt = left.pop(session)
            self.blocks.update(_blocks_of(page))
            banner = render("banner.html", view=self.view, attempt=attempt)
            page = pages.headed(page, encode(escape(_title(attempt))), encode(banner))
            self.output.write(f"{attempt.stem}.html", page)
        for attempt in left.values():
            self.output.write(f"{attempt.stem}.html", self.frame.around(self._plain_page(attempt)))

    def _own_pages(self, sessions: Sequence[Path]) -> Iterator[tuple[Path, bytes]]:
        """The archived page, or else the cache's, or else a new export."""
        wanted: dict[Path, Path] = {}
        kept: set[Path] = set()
        self.cache.mkdir(parents=True, exist_ok=True)
        for session in filter(pages.is_exportable, sessions):
            if is_archived(archived := session.with_suffix(".html")):
                yield session, self.exports.slim(archived.read_bytes())
                continue
            digest = hashlib.sha256(session.read_bytes()).hexdigest()[:32]
            kept.add(cached := self.cache / f"{digest}-{_VERSION}")
            if page := self._cached(cached):
                yield session, page
            else:
                wanted[session] = cached
        for path in set(self.cache.iterdir()) - kept:
            path.unlink()
        program = self.exports.exporters.at_hand(self.view.matrix.ledger.agents) if wanted else None
        for session, whole in pages.exported(program, list(wanted), pages.LEGIBLE) if program else ():
            wanted.pop(session).write_bytes(page := self.exports.slim(whole))
            yield session, page
        self.lacked_exporter = bool(wanted) and program is None
        why = "Its agent could not export this session." if program else pages.NO_EXPORTER
        self.unrendered = dict.fromkeys(wanted, why)

    def _cached(self, path: Path) -> bytes | None:
        """A killed build may have left it cut."""
        with suppress(FileNotFoundError):
            page = path.read_bytes()
            if page.rstrip().endswith(b"</html>") and self.exports.holds(_blocks_of(page)):
                return page
        return None

    def _plain_page(self, attempt: AttemptView) -> Page:
        transcript, unreadable = transcript_of(attempt.session)
        body = render(
            "session.html",
            view=self.view,
            attempt=attempt,
            transcript=transcript,
            given={} if attempt.judge else self._given(attempt),
            why=unreadable or self.unrendered.get(attempt.session, ""),
            describe=describe,
        )
        return Page(f"{attempt.stem}.html", _title(attempt), body, menu(self.view))

    def _given(self, attempt: AttemptView) -> dict[str, str]:
        """What the cell told the agent outside the conversation, which a transcript does not hold."""
        folder = self.view.matrix.path / layout.arm_folder(attempt.run.cell, attempt.run.task)
        paths = {label: folder / name for name, label in _GIVEN.items() if is_archived(folder / name)}
        return {label: path.read_text("utf-8", errors="replace") for label, path in paths.items()}


def _title(attempt: AttemptView) -> str:
    return f"Session of run {attempt.run.id}, {attempt.label}"


def _blocks_of(page: bytes) -> list[str]:
    return [name.decode() for name in _LINKED.findall(page)]
