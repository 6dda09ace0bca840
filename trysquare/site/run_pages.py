"""The pages that show runs: each run alone, each beside one that went the other way, and each task's pairs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from trysquare.agents.transcript import Message, Transcript
from trysquare.analysis.behaviour import EARLY_ENDS
from trysquare.analysis.explanation import Pair, TaskOutcome, opposite_of
from trysquare.analysis.report import Score
from trysquare.archive import formats, layout
from trysquare.archive.files import read_json
from trysquare.archive.inputs import solution_path
from trysquare.archive.records import Configuration, FailedTest, Row
from trysquare.archive.runs import failed_tests
from trysquare.render.notices import prompt_varies
from trysquare.site.excerpts import Excerpt, ShownDiff, cut, excerpt, is_archived, shown_diff
from trysquare.site.matrix_pages import menu
from trysquare.site.output import Output
from trysquare.site.session_pages import AttemptView, judges_sessions, run_notices, transcript_of
from trysquare.site.templating import Page, render, run_page
from trysquare.site.view import DAMAGE, MatrixView, without_paths
from trysquare.text import slug


@dataclass
class RunView:
    """What the archive holds of a run, as far as the site may show it."""

    row: Row
    configuration: Configuration | None = None
    attempts: list[AttemptView] = field(default_factory=list)
    damage: str = ""
    judges: list[AttemptView] = field(default_factory=list)
    failed_tests: list[FailedTest] = field(default_factory=list)

    def last_transcript(self) -> tuple[Transcript | None, str]:
        """That of the attempt that was kept, or else why it cannot be read."""
        return transcript_of(self.attempts[-1].session) if self.attempts else (None, "")


def read_run(view: MatrixView, row: Row) -> RunView:
    run = RunView(row)
    if view.blind:
        return run
    matrix, folder = view.matrix, view.matrix.run_path(row.id)
    try:
        configuration = matrix.loaded_configuration(row.id)
    except DAMAGE as error:
        configuration = Configuration()
        run.damage = without_paths(error, matrix.path)
    if configuration.model_fields_set:
        run.configuration = configuration

    records = {record.session: record for record in configuration.tries}
    order = {name: number for number, name in enumerate(records)}
    sessions = sorted(view.sessions[row.id], key=lambda path: order.get(path.name, -1))
    for number, path in enumerate(sessions, 1):
        run.attempts.append(AttemptView(row, number, path, records.get(path.name), total=len(sessions)))

    for number, path in enumerate(judges_sessions(folder), 1):
        run.judges.append(AttemptView(row, number, path, None, judge=path.parent.name))
    run.failed_tests = failed_tests(folder)
    return run


@dataclass
class Deciders:
    """The calls, messages and files that decided a run's checks, as its page shows them."""

    links: dict[str, tuple[str, str]] = field(default_factory=dict)
    """An anchor of the page and its label, by metric."""
    calls: set[int] = field(default_factory=set)
    """They count from 1."""
    messages: dict[int, Message] = field(default_factory=dict)
    """By their place among the session's events."""

    def add(self, metric: str, place: dict[str, Any], transcript: Transcript, files: Sequence[str]) -> None:
        """A place that the page does not show gets no link."""
        call, event, path = place["call"], place["event"], place["path"]
        if call in range(1, len(transcript.tool_uses) + 1):
            self.calls.add(call)
            self.links[metric] = f"call-{call}", f"call {call}"
        elif path in files:
            self.links[metric] = f"file-{files.index(path) + 1}", "the diff"
        elif event in range(len(transcript.events)):
            message = transcript.events[event]
            if isinstance(message, Message):
                self.messages[event] = message
                self.links[metric] = f"message-{event}", "the message"


def _read_deciders(
    view: MatrixView, folder: Path, transcript: Transcript | None, diff: ShownDiff | None
) -> Deciders:
    deciders = Deciders()
    if view.blind or not view.matrix.design:
        return deciders
    files = [file.name for file in diff.patch.files] if diff and diff.patch else []
    for validator in view.matrix.design.validators:
        path = folder / layout.VALIDATION / validator.name / layout.PLACES
        if validator.checks and is_archived(path):
            with suppress(*DAMAGE, AttributeError):  # The reasons stand without their links.
                for metric, place in read_json(path).items():
                    deciders.add(metric, place, transcript or Transcript(), files)
    return deciders


def read_solutions(view: MatrixView, output: Output) -> dict[str | None, ShownDiff]:
    """Each task's solution. A person who scores blind sees only what the form shows."""
    if view.blind:
        return {}
    solutions = {}
    for number, task in enumerate(view.matrix.tasks, 1):
        diff = shown_diff(solution_path(view.matrix.path, task), output, f"solution-{number}.patch")
        if diff:
            solutions[task] = diff
    return solutions


class Side(NamedTuple):
    """One of two runs that are shown side by side."""

    row: Row
    work: str
    """Its diff and its tool calls, in HTML."""

    @classmethod
    def of(cls, row: Row, diff: ShownDiff | None, transcript: Transcript | None) -> "Side":
        return cls(row, render("side.html", row=row, diff=diff, transcript=transcript))

    @classmethod
    def read(cls, view: MatrixView, run: RunView, output: Output) -> "Side":
        diff = shown_diff(view.matrix.run_path(run.row.id) / layout.PATCH, output, f"{run.row.id}.patch")
        return cls.of(run.row, diff, run.last_transcript()[0])


@dataclass(frozen=True)
class RunPages:
    """The pages of each run. `unrendered` says why, for each session that has no page of its agent's."""

    view: MatrixView
    runs: Sequence[RunView]
    unrendered: Mapping[Path, str]
    solutions: Mapping[str | None, ShownDiff]
    output: Output

    def __iter__(self) -> Iterator[Page]:
        shown = _shown_pieces(self.view)
        by_id = {run.row.id: run for run in self.runs}
        # The runs of an arm come together, and share their few opposites.
        side_of = lru_cache(maxsize=4)(lambda run: Side.read(self.view, by_id[run], self.output))
        for index, run in enumerate(self.runs):
            previous = self.runs[index - 1].row if index > 0 else None
            following = self.runs[index + 1].row if index + 1 < len(self.runs) else None
            opposite = None
            if self.view.report:
                opposite = opposite_of(self.view.report, self.view.outcomes[run.row.task], run.row)
            yield from self._pages(
                run, shown, (previous, following), side_of(opposite.id) if opposite else None
            )

    def _pages(
        self, run: RunView, shown: list[str], neighbours: tuple[Row | None, Row | None], opposite: Side | None
    ) -> Iterator[Page]:
        view, row = self.view, run.row
        folder = view.matrix.run_path(view.id_of(row))
        transcript, unreadable = run.last_transcript()
        diff = None
        if "diff" in shown:
            diff = shown_diff(folder / layout.PATCH, self.output, f"{row.id}.patch")
        body = render(
            "run.html",
            view=view,
            run=run,
            row=row,
            notices=run_notices(row),
            checks=view.matrix.design.checks_on(row.task) if view.matrix.design else {},
            deciders=_read_deciders(view, folder, transcript, diff),
            pieces=self._texts(row, folder, shown, transcript),
            shows_diff="diff" in shown,
            diff=diff,
            solution=self.solutions.get(row.task),
            transcript=transcript,
            unreadable=unreadable,
            unrendered=self.unrendered,
            answers={} if view.blind else self._answers(row, folder),
            configuration=_settings(run.configuration),
            errors=self._errors(run, folder),
            opposite=opposite,
            previous=neighbours[0],
            next=neighbours[1],
        )
        yield Page(run_page(row.id), f"Run {row.id}", body, self.menu)
        if opposite:
            title = f"Run {row.id} beside run {opposite.row.id}"
            body = render(
                "beside.html", view=view, title=title, sides=[Side.of(row, diff, transcript), opposite]
            )
            yield Page(f"beside-{row.id}.html", title, body, self.menu)

    @cached_property
    def menu(self) -> dict[str, str]:
        return menu(self.view)

    def _errors(self, run: RunView, folder: Path) -> dict[int, Excerpt]:
        """What each attempt printed on its standard error, which is kept for those that ended early."""
        errors = {}
        for attempt in run.attempts:
            if attempt.record and attempt.record.ended == "finished":
                continue
            found = excerpt(
                folder / layout.stderr_of(attempt.session.name), self.output, f"{attempt.stem}.txt"
            )
            if found:
                errors[attempt.number] = found
        return errors

    def _texts(
        self, row: Row, folder: Path, shown: list[str], transcript: Transcript | None
    ) -> dict[str, Excerpt | None]:
        """The prompt and the response, from their files or else from the session."""
        texts = {}
        for piece in shown:
            if piece != "diff":
                texts[piece] = excerpt(folder / layout.PIECES[piece], self.output, f"{row.id}-{piece}.txt")
        if transcript:
            for piece, text in zip(("prompt", "response"), formats.texts_in(transcript), strict=True):
                texts[piece] = texts[piece] or Excerpt(cut(text), len(text), False, None)
        return texts

    def _answers(self, row: Row, folder: Path) -> dict[str, Excerpt]:
        """What the validators wrote, by file."""
        answers = {}
        for path in sorted((folder / layout.VALIDATION).glob("*.*")):
            answer = excerpt(path, self.output, f"{row.id}-{slug(path.name)}.txt")
            if answer:
                answers[path.name] = answer
        return answers


def _shown_pieces(view: MatrixView) -> list[str]:
    """While a form is pending, pages show what the form does, less a prompt that would give the cell away."""
    if not view.blind:
        return list(layout.PIECES)
    matrix = view.matrix
    asked: set[str] = set()
    if matrix.design:
        for form in matrix.design.forms:
            asked.update(form.pieces)
    if not matrix.arms or prompt_varies(matrix):
        asked.discard("prompt")
    return [piece for piece in layout.PIECES if piece in asked]


def _settings(configuration: Configuration | None) -> dict[str, object]:
    if configuration is None:
        return {}
    settings = {}
    for name, value in configuration.model_dump(exclude={"tries", "not_secret", "places"}).items():
        if not value:
            continue
        is_names = isinstance(value, list) and all(isinstance(item, str) for item in value)
        settings[name] = ", ".join(value) if is_names else value
    return settings


@dataclass(frozen=True)
class TaskPages:
    """The pages of each task: two of its runs side by side, and its solution."""

    view: MatrixView
    runs: Mapping[str, RunView]
    solutions: Mapping[str | None, ShownDiff]
    output: Output

    def __iter__(self) -> Iterator[Page]:
        prompts = {}
        for text, tasks in self.view.prompts.items():
            for task in tasks or [""]:
                prompts[task] = text
        for outcome in self.view.outcomes.values():
            # The task's own page has its first pair, and each other pair has a page like it.
            pages = {}
            for each in outcome.pairs:
                pages[each.cell] = self.view.task_page(outcome.task, each.cell)
            for pair in outcome.pairs or (None,):
                yield self._page(outcome, pair, pages, prompts.get(outcome.task or ""))

    def _page(
        self, outcome: TaskOutcome, pair: Pair | None, pages: dict[str, str], prompt: str | None
    ) -> Page:
        view, task = self.view, outcome.task
        name, sides = view.task_page(task), []
        if pair:
            name = pages[pair.cell]
            for row in (pair.worse, pair.better):
                sides.append(Side.read(view, self.runs[row.id], self.output))
        body = render(
            "task.html",
            view=view,
            outcome=outcome,
            endings=_early_ends(view, task),
            prompt=prompt,
            pair=pair,
            pages=pages,
            sides=sides,
            solution=self.solutions.get(task),
        )
        title = "Two runs side by side" if task is None else f"Task {task}"
        return Page(name, title, body, menu(view))


def _early_ends(view: MatrixView, task: str | None) -> dict[tuple[str, str], Score]:
    """The scored runs of a task that ended early, by their cell and the words for that end."""
    ends = {}
    for cell, by_task in view.groups.items():
        scored = []
        by_end: dict[str | None, list[str]] = {}
        for row in by_task.get(task, ()):
            if row.state == "valid" and row.id not in view.matrix.beyond:
                scored.append(row.id)
                by_end.setdefault(row.ended, []).append(row.id)
        for ended, words in EARLY_ENDS.items():
            if ended in by_end:
                ends[cell, words] = Score(tuple(by_end[ended]), tuple(scored))
    return ends
