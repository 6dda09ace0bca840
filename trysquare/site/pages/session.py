"""A page for each session: its agent's own where there is one, with the blocks they all share stored once."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from markupsafe import escape

from trysquare.agents import pages
from trysquare.archive.commands import matrix_command
from trysquare.archive.files import encode, write
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, SYSTEM, Arm
from trysquare.site.output import Output
from trysquare.site.pages.matrix import menu
from trysquare.site.pages.run import describe, transcript_of
from trysquare.site.pages.templating import Frame, Page, render
from trysquare.site.views.matrix import View
from trysquare.site.views.run import AttemptView, is_archived

SHARED = "_shared"
_GIVEN = {SYSTEM: "system prompt of this cell", CONTEXT: "context file of this cell"}
_VERSION = version("trysquare")
_NOT_INSTALLED = (
    "{agent} renders this session, and it was not installed where the site was built. "
    "Install {agent}, or run `{render}`, then build again."
)
_OPENING = re.compile(rb"<(script|style)>")
_LINKED = re.compile(rb'="\.\./%s/(\w+\.(?:js|css))"' % SHARED.encode())


@dataclass
class Exports:
    """What all the matrices of a build share. Blocks are kept in `folder`, named by their content."""

    folder: Path
    installed: pages.InstalledAgents = field(default_factory=pages.InstalledAgents)
    _names: dict[bytes, str] = field(default_factory=dict)

    def slim(self, agent: str, page: bytes) -> bytes:
        return _without_blocks(pages.EXPORTERS[agent].guarded(page), self._store)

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
    awaited: dict[str, str] = field(default_factory=dict)
    """The agents that could have rendered a session and are not installed, with the versions that ran."""
    _instructions: dict[str, dict[str, str]] = field(default_factory=dict)

    def write(self, attempts: Sequence[AttemptView]) -> None:
        left = {attempt.session: attempt for attempt in attempts}
        for attempt in attempts:
            self.output.copy(f"{attempt.stem}.jsonl", attempt.session)
        for agent, session, page in self._own_pages(list(left)):
            attempt = left.pop(session)
            self.blocks.update(_blocks_of(page))
            banner = render("banner.html", view=self.view, attempt=attempt)
            page = pages.EXPORTERS[agent].headed(page, encode(escape(_title(attempt))), encode(banner))
            self.output.write(f"{attempt.stem}.html", page)
        for attempt in left.values():
            self.output.write(f"{attempt.stem}.html", self.frame.around(self._plain_page(attempt)))

    def _own_pages(self, sessions: Sequence[Path]) -> Iterator[tuple[str, Path, bytes]]:
        """Each session's agent and page: the archived page, or else the cache's, or else a new export."""
        kept: set[Path] = set()
        self.cache.mkdir(parents=True, exist_ok=True)
        for agent, own in pages.exportable(sessions).items():
            wanted: dict[Path, Path] = {}
            for session in own:
                if is_archived(archived := session.with_suffix(".html")):
                    yield agent, session, self.exports.slim(agent, archived.read_bytes())
                    continue
                digest = hashlib.sha256(session.read_bytes()).hexdigest()[:32]
                kept.add(cached := self.cache / f"{digest}-{_VERSION}")
                if page := self._cached(cached):
                    yield agent, session, page
                else:
                    wanted[session] = cached
            if wanted:
                yield from self._export(agent, wanted)
        for path in set(self.cache.iterdir()) - kept:
            path.unlink()

    def _export(self, agent: str, wanted: dict[Path, Path]) -> Iterator[tuple[str, Path, bytes]]:
        """`wanted` gives each session's place in the cache."""
        ran = self.view.matrix.ledger.agents.get(agent)
        program = self.exports.installed.find(agent, ran)
        if program is None:
            self.awaited[agent] = ran or ""
            command = matrix_command("render", self.view.matrix.path, "--html")
            self.unrendered |= dict.fromkeys(wanted, _NOT_INSTALLED.format(agent=agent, render=command))
            return
        for session, whole in pages.exported(agent, program, list(wanted), for_site=True):
            wanted.pop(session).write_bytes(page := self.exports.slim(agent, whole))
            yield agent, session, page
        self.unrendered |= dict.fromkeys(wanted, "Its agent could not export this session.")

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
        key, matrix = attempt.run.arm, self.view.matrix
        if key not in self._instructions:
            self._instructions[key] = _instructions(matrix.arm(key)) if key in matrix.arms else {}
        return self._instructions[key]


def _instructions(arm: Arm) -> dict[str, str]:
    """What a cell told the agent outside the conversation, which a transcript does not hold."""
    files = {label: arm.files[name] for name, label in _GIVEN.items() if name in arm.files}
    for name, blob in arm.under(AGENT_FILES).items():
        if "/" not in name and name.endswith(".md") and not blob.is_link:
            files[f"{name}, among this cell's agent files"] = blob
    return {label: blob.data.decode(errors="replace") for label, blob in files.items()}


def _title(attempt: AttemptView) -> str:
    return f"Session of run {attempt.run.id}, {attempt.label}"


def _without_blocks(page: bytes, store: Callable[[bytes, str], str]) -> bytes:
    """Links the script and style that all pages share. `store` gives the URL for a block and a suffix."""
    parts, start = [], 0
    while (found := _OPENING.search(page, start)) and (
        end := page.find(b"</%s>" % found[1], found.end())
    ) > 0:
        is_script = found[1] == b"script"
        url = store(page[found.end() : end], ".js" if is_script else ".css").encode()
        tag = b'<script src="%s"></script>' if is_script else b'<link rel="stylesheet" href="%s">'
        parts += [page[start : found.start()], tag % url]
        start = end + len(found[1]) + 3
    return b"".join([*parts, page[start:]])


def _blocks_of(page: bytes) -> list[str]:
    return [name.decode() for name in _LINKED.findall(page)]
