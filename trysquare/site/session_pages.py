"""A page for each session: its agent's own where there is one, with the blocks they all share stored once."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from markupsafe import escape

from trysquare.agents import pages
from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import COMPACTION, ENVIRONMENT, Message, ToolUse, Transcript
from trysquare.analysis.behaviour import EARLY_ENDS
from trysquare.archive import layout
from trysquare.archive.commands import matrix_command
from trysquare.archive.files import encode, write
from trysquare.archive.records import AttemptRecord, Row
from trysquare.errors import Refusal
from trysquare.render import figures
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, SYSTEM, Arm
from trysquare.site.excerpts import is_archived
from trysquare.site.matrix_pages import menu
from trysquare.site.output import Output
from trysquare.site.templating import Frame, Page, render
from trysquare.site.view import MatrixView
from trysquare.text import both_ends, count, slug
from trysquare.usage import Usage

SHARED = "_shared"
_GIVEN = {SYSTEM: "system prompt of this cell", CONTEXT: "context file of this cell"}
_VERSION = version("trysquare")
_NOT_INSTALLED = (
    "{agent} renders this session, and it was not installed where the site was built. "
    "Install {agent}, or run `{render}`, then build again."
)
_OPENING = re.compile(rb"<(script|style)>")
_LINKED = re.compile(rb'="\.\./%s/(\w+\.(?:js|css))"' % SHARED.encode())
_MOST_EVENTS = 2000


@dataclass(frozen=True)
class AttemptView:
    """One session of a run. The last of `total` is the one that was kept. With `judge`, it is that judge's."""

    run: Row
    number: int
    session: Path
    record: AttemptRecord | None
    total: int = 1
    judge: str = ""

    @property
    def stem(self) -> str:
        """Names its page and its copy on the site."""
        if self.judge:
            return f"judge-{self.run.id}-{self.number}-{slug(self.judge)}"
        return f"session-{self.run.id}-{self.number}"

    @property
    def neighbours(self) -> dict[str, str]:
        """The pages of the attempts before and after it, by their links' words."""
        pages = {}
        if not self.judge and self.number > 1:
            pages["← Previous attempt"] = f"{replace(self, number=self.number - 1).stem}.html"
        if not self.judge and self.number < self.total:
            pages["Next attempt →"] = f"{replace(self, number=self.number + 1).stem}.html"
        return pages

    @property
    def label(self) -> str:
        return f"judge {self.judge}" if self.judge else f"attempt {self.number}"

    @property
    def title(self) -> str:
        return f"Session of run {self.run.id}, {self.label}"

    @property
    def notices(self) -> list[str]:
        """What a reader must know before reading it."""
        if self.judge:
            failure = self.run.failures.get(self.judge)
            return [f"This judge gave no verdict: {both_ends(failure, 1000)}"] if failure else []
        record, ended = self.record, []
        if record:
            ended = _ending("This session", record.ended, record.duration, record.detail)
        if self.number == self.total:
            ended = ended or _ending("This session", self.run.ended, self.run.duration)
            return ended + _retries(self.run)
        discarded = f"Attempt {self.number} of {self.total} was discarded, and the run was tried again."
        if record:
            discarded += f" It used {_spending(record.usage)}."
        return [*ended, discarded]


def run_notices(row: Row) -> list[str]:
    """What a run's own page says of its sessions: that the last ended early, or that there were several."""
    return _ending("This run", row.ended, row.duration) + _retries(row)


def _ending(subject: str, ended: str | None, seconds: float, detail: str = "") -> list[str]:
    """A sentence on an early end. There is none for an agent that finished, or if the archive does not say."""
    if ended is None or ended == "finished":
        return []
    said = f"{subject} {EARLY_ENDS[ended]} after {figures.number(seconds, 'seconds')} s"
    return [f"{said}: {both_ends(detail, 1000)}" if detail else f"{said}."]


def _retries(row: Row) -> list[str]:
    if row.attempts < 2:
        return []
    outcome = "only the last is scored" if row.state == "valid" else "none is scored"
    said = f"This run took {count(row.attempts, 'attempt')}, and {outcome}."
    if row.discarded_usage:
        said += f" Before the last, {_spending(row.discarded_usage)} were spent, which its figures leave out."
    return [said]


def _spending(usage: Usage) -> str:
    tokens = f"{figures.number(usage.tokens, 'count')} tokens"
    return f"{tokens} and {figures.number(usage.cost, 'price')}{usage.price_label}" if usage.cost else tokens


def judges_sessions(run_folder: Path) -> list[Path]:
    return sorted(filter(is_archived, (run_folder / layout.VALIDATION).glob("*/session.jsonl")))


def transcript_of(session: Path) -> tuple[Transcript | None, str]:
    """Reads a session, or says why it cannot. One that nothing reads is a fact of its run, and no damage."""
    try:
        return read_session(session), ""
    except Refusal as error:
        return None, str(error)


@dataclass
class Exports:
    """What all the matrices of a build share. Blocks are kept in `folder`, named by their content."""

    folder: Path
    installed: pages.InstalledAgents = field(default_factory=pages.InstalledAgents)
    _stored: list[tuple[bytes, str]] = field(default_factory=list)
    """Each block with its name. There are a few large ones, which are quicker to compare than to hash."""

    def slim(self, agent: str, page: bytes) -> bytes:
        """An agent's page, with links in place of the script and style that all its pages share."""
        return _without_blocks(pages.exporters()[agent].guarded(page), self._store)

    def holds(self, blocks: Sequence[str]) -> bool:
        return all((self.folder / name).is_file() for name in blocks)

    def _store(self, block: bytes, suffix: str) -> str:
        for stored, name in self._stored:
            if stored == block:
                return f"../{SHARED}/{name}"
        name = hashlib.sha256(block).hexdigest()[:16] + suffix
        write(self.folder / name, block)
        self._stored.append((block, name))
        return f"../{SHARED}/{name}"


@dataclass
class Sessions:
    """Writes a matrix's sessions. `unrendered` then says why, for each that has no page of its agent's."""

    view: MatrixView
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
        left = {}
        for attempt in attempts:
            left[attempt.session] = attempt
            self.output.copy(f"{attempt.stem}.jsonl", attempt.session)
        for agent, session, page in self._own_pages(list(left)):
            attempt = left.pop(session)
            self.blocks.update(_blocks_of(page))
            transcript = transcript_of(session)[0] or Transcript()
            banner = render("banner.html", view=self.view, attempt=attempt, calls=transcript.tool_uses)
            page = pages.exporters()[agent].headed(page, encode(escape(attempt.title)), encode(banner))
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
                archived = session.with_suffix(".html")
                if is_archived(archived):
                    yield agent, session, self.exports.slim(agent, archived.read_bytes())
                    continue
                digest = hashlib.sha256(session.read_bytes()).hexdigest()[:32]
                cached = self.cache / f"{digest}-{_VERSION}"
                kept.add(cached)
                page = self._cached(cached)
                if page:
                    yield agent, session, page
                else:
                    wanted[session] = cached
            if wanted:
                yield from self._export(agent, wanted)
        for path in set(self.cache.iterdir()) - kept:
            path.unlink()

    def _export(self, agent: str, wanted: dict[Path, Path]) -> Iterator[tuple[str, Path, bytes]]:
        """`wanted` gives each session's place in the cache."""
        ran = self.view.matrix.versions.get(agent, [""])[-1] or None
        program = self.exports.installed.find(agent, ran)
        if program is None:
            self.awaited[agent] = ran or ""
            command = matrix_command("render", self.view.matrix.path, "--html")
            self.unrendered |= dict.fromkeys(wanted, _NOT_INSTALLED.format(agent=agent, render=command))
            return
        for session, whole in pages.exported(agent, program, list(wanted), for_site=True):
            page = self.exports.slim(agent, whole)
            wanted.pop(session).write_bytes(page)
            yield agent, session, page
        self.unrendered |= dict.fromkeys(wanted, "Its agent could not export this session.")

    def _cached(self, path: Path) -> bytes | None:
        """Reads a cached page, unless a killed build left it cut or without its blocks."""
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
            lines=lines_of(transcript or Transcript(), {} if attempt.judge else self._given(attempt)),
            most=_MOST_EVENTS,
            why=unreadable or self.unrendered.get(attempt.session, ""),
        )
        return Page(f"{attempt.stem}.html", attempt.title, body, menu(self.view))

    def _given(self, attempt: AttemptView) -> dict[str, str]:
        key, matrix = attempt.run.arm, self.view.matrix
        if key not in self._instructions:
            self._instructions[key] = _instructions(matrix.arm(key)) if key in matrix.arms else {}
        return self._instructions[key]


class Line(NamedTuple):
    """An event as a session's page shows it."""

    event: Message | ToolUse
    call: int = 0
    """A call's number, as the reasons of checks give it."""
    heading: str = ""
    """The part of the session that it starts, which the top of the page links to."""


def lines_of(transcript: Transcript, given: dict[str, str]) -> list[Line]:
    """The session in order, except that what the agent was told beside a prompt comes after that prompt."""
    prompts = len(transcript.prompt_starts) + transcript.unsent
    headings = {start: f"Prompt {n} of {prompts}" for n, start in enumerate(transcript.prompt_starts, 1)}
    waiting = [Line(Message("context", text, label)) for label, text in given.items()]
    lines, heading, calls = [], "", 0
    for index, event in enumerate(transcript.events):
        if index in transcript.compactions:
            lines.append(
                Line(Message("raw", transcript.compactions[index], COMPACTION), heading="Compaction")
            )
        heading = headings.get(index, heading)
        if isinstance(event, ToolUse):
            calls += 1
            lines.append(Line(event, calls, heading))
        elif event.aside == ENVIRONMENT:
            waiting.append(Line(event))
            continue
        else:
            lines.append(Line(event, heading=heading or ("Compaction" if event.aside == COMPACTION else "")))
        lines += waiting
        waiting, heading = [], ""
    if summary := transcript.compactions.get(len(transcript.events)):
        lines.append(Line(Message("raw", summary, COMPACTION), heading="Compaction"))
    return lines + waiting


def _instructions(arm: Arm) -> dict[str, str]:
    """What a cell told the agent outside the conversation, which a transcript does not hold."""
    texts = {}
    for name, label in _GIVEN.items():
        if name in arm.files:
            texts[label] = arm.files[name].data.decode(errors="replace")
    for name, blob in arm.under(AGENT_FILES).items():
        if "/" not in name and name.endswith(".md") and not blob.is_link:
            texts[f"{name}, among this cell's agent files"] = blob.data.decode(errors="replace")
    return texts


def _without_blocks(page: bytes, store: Callable[[bytes, str], str]) -> bytes:
    """Links the script and style that all pages share. `store` gives the URL for a block and a suffix."""
    parts, start = [], 0
    while opening := _OPENING.search(page, start):
        closing = b"</%s>" % opening[1]
        end = page.find(closing, opening.end())
        if end < 0:
            break
        block = page[opening.end() : end]
        if opening[1] == b"script":
            link = f'<script src="{store(block, ".js")}"></script>'
        else:
            link = f'<link rel="stylesheet" href="{store(block, ".css")}">'
        parts += [page[start : opening.start()], link.encode()]
        start = end + len(closing)
    return b"".join([*parts, page[start:]])


def _blocks_of(page: bytes) -> list[str]:
    return [name.decode() for name in _LINKED.findall(page)]
