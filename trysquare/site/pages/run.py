"""A page for each run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.analysis.behaviour import Act
from trysquare.analysis.explanation import Pair, TaskOutcome
from trysquare.archive import format0, layout
from trysquare.archive.records import Configuration, Row
from trysquare.archive.solutions import FailedTest, failed_tests, solution_path
from trysquare.errors import Refusal
from trysquare.render.notices import varying_pieces
from trysquare.scenario.arm import PROMPT
from trysquare.site.output import Output
from trysquare.site.pages.matrix import menu
from trysquare.site.pages.templating import Page, render, run_page
from trysquare.site.views.matrix import DAMAGE, View, without_paths
from trysquare.site.views.run import AttemptView, Excerpt, ShownDiff, cut, excerpt, is_archived, shown_diff
from trysquare.text import slug

_FILES = {"prompt": layout.PROMPT, "response": layout.RESPONSE, "diff": layout.PATCH}


@dataclass
class RunView:
    """What the archive holds of a run, as far as the site may show it."""

    row: Row
    configuration: Configuration | None = None
    attempts: list[AttemptView] = field(default_factory=list)
    damage: str = ""
    judges: list[AttemptView] = field(default_factory=list)
    failed_tests: list[FailedTest] = field(default_factory=list)


def read_run(view: View, row: Row) -> RunView:
    matrix = view.matrix
    if view.blind:
        return RunView(row)
    try:
        ran, damage = matrix.configuration(row.id), ""
    except DAMAGE as error:
        ran, damage = Configuration(), without_paths(error, matrix.path)
    tries = {each.session: each for each in ran.tries}
    order = {name: number for number, name in enumerate(tries)}
    sessions = sorted(view.sessions[row.id], key=lambda path: order.get(path.name, -1))
    attempts = [
        AttemptView(row, number, path, tries.get(path.name), total=len(sessions))
        for number, path in enumerate(sessions, 1)
    ]
    judged = filter(
        is_archived, sorted((matrix.run_path(row.id) / layout.VALIDATION).glob("*/session.jsonl"))
    )
    judges = [
        AttemptView(row, number, path, None, judge=path.parent.name) for number, path in enumerate(judged, 1)
    ]
    failed = failed_tests(matrix.run_path(row.id))
    return RunView(row, ran if ran.model_fields_set else None, attempts, damage, judges, failed)


def read_solutions(view: View, output: Output) -> dict[str | None, ShownDiff]:
    """By task. A person who scores blind sees only what the form shows."""
    found = {}
    for number, task in enumerate(() if view.blind else view.matrix.tasks, 1):
        if diff := shown_diff(solution_path(view.matrix.path, task), output, f"solution-{number}.patch"):
            found[task] = diff
    return found


@dataclass(frozen=True)
class RunPages:
    """`unrendered` says why, for each session that has no page."""

    view: View
    runs: Sequence[RunView]
    unrendered: Mapping[Path, str]
    solutions: Mapping[str | None, ShownDiff]
    output: Output

    def __iter__(self) -> Iterator[Page]:
        rows, shown = [None, *(run.row for run in self.runs), None], _shown_pieces(self.view)
        for previous, run, following in zip(rows, self.runs, rows[2:], strict=False):
            yield self._page(run, shown, previous, following)

    def _page(self, run: RunView, shown: list[str], previous: Row | None, following: Row | None) -> Page:
        view, row = self.view, run.row
        folder = view.matrix.run_path(view.id_of(row))
        transcript, unreadable = transcript_of(run.attempts[-1].session) if run.attempts else (None, "")
        body = render(
            "run.html",
            view=view,
            run=run,
            row=row,
            pieces=self._texts(row, folder, shown, transcript),
            shows_diff="diff" in shown,
            diff=shown_diff(folder / layout.PATCH, self.output, f"{row.id}.patch")
            if "diff" in shown
            else None,
            solution=self.solutions.get(row.task),
            transcript=transcript,
            unreadable=unreadable,
            unrendered=self.unrendered,
            answers={} if view.blind else self._answers(row, folder),
            configuration=_settings(run.configuration),
            previous=previous,
            next=following,
            describe=describe,
        )
        return Page(run_page(row.id), f"Run {row.id}", body, menu(view))

    def _texts(
        self, row: Row, folder: Path, shown: list[str], transcript: Transcript | None
    ) -> dict[str, Excerpt | None]:
        pieces = {
            piece: excerpt(folder / _FILES[piece], self.output, f"{row.id}-{piece}.txt")
            for piece in shown
            if piece != "diff"
        }
        if transcript:
            for piece, text in zip(("prompt", "response"), format0.texts_in(transcript), strict=True):
                pieces[piece] = pieces[piece] or Excerpt(cut(text), len(text), False, None)
        return pieces

    def _answers(self, row: Row, folder: Path) -> dict[str, Excerpt]:
        paths = sorted((folder / layout.VALIDATION).glob("*.*"))
        answers = {path.name: excerpt(path, self.output, f"{row.id}-{slug(path.name)}.txt") for path in paths}
        return {name: answer for name, answer in answers.items() if answer}


def transcript_of(session: Path) -> tuple[Transcript | None, str]:
    """An agent can leave a session that nothing reads. That is a fact of its run, not damage."""
    try:
        return read_session(session), ""
    except Refusal as error:
        return None, str(error)


def describe(use: ToolUse) -> tuple[str, str]:
    """A call in a line, and its arguments in full."""
    first = next((value for value in use.arguments.values() if isinstance(value, str)), "")
    values = (
        (k, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for k, v in use.arguments.items()
    )
    return use.shell or ", ".join(use.writes or ()) or first, "\n".join(f"{k}: {v}" for k, v in values)


def _shown_pieces(view: View) -> list[str]:
    """While a form is pending: what the form itself shows, less a prompt that would give the cell away."""
    if not view.blind:
        return list(_FILES)
    design = view.matrix.design
    forms = [each for each in (design.validators if design else ()) if each.mode == "form"]
    pieces = [piece for piece in _FILES if any(piece in form.pieces for form in forms)]
    prompts = [(arm.task, arm.parts.get(PROMPT, "")) for arm in view.matrix.arms.values()]
    telling = varying_pieces(pieces, prompts) if prompts else ["prompt"]
    return [piece for piece in pieces if piece not in telling]


def _settings(ran: Configuration | None) -> dict[str, object]:
    values = ran.model_dump(exclude={"tries", "not_secret", "places"}) if ran else {}
    return {
        name: ", ".join(value)
        if isinstance(value, list) and all(isinstance(v, str) for v in value)
        else value
        for name, value in values.items()
        if value
    }


# MERGED A page for each task: two of its runs side by side, and its solution.


@dataclass(frozen=True)
class Side:
    """One of the two runs. `alone` is what it did and the other did not."""

    row: Row
    alone: list[Act]
    diff: ShownDiff | None
    transcript: Transcript | None


@dataclass(frozen=True)
class TaskPages:
    view: View
    runs: Mapping[str, RunView]
    solutions: Mapping[str | None, ShownDiff]
    output: Output

    def __iter__(self) -> Iterator[Page]:
        prompt_of = {task: text for text, tasks in self.view.prompts.items() for task in tasks or [""]}
        for outcome in self.view.outcomes.values():
            yield from self._pages_of(outcome, prompt_of.get(outcome.task or ""))

    def _pages_of(self, outcome: TaskOutcome, prompt: str | None) -> Iterator[Page]:
        """The task's own page has its first pair, and each other pair has a page like it."""
        view, task = self.view, outcome.task
        names = {pair.cell: view.task_page(task, pair.cell) for pair in outcome.pairs}
        for pair in outcome.pairs or (None,):
            body = render(
                "task.html",
                view=view,
                outcome=outcome,
                prompt=prompt,
                pair=pair,
                pages=names,
                sides=self._sides(pair) if pair else [],
                solution=self.solutions.get(task),
                describe=describe,
            )
            title = "Two runs side by side" if task is None else f"Task {task}"
            yield Page(names[pair.cell] if pair else view.task_page(task), title, body, menu(view))

    def _sides(self, pair: Pair) -> list[Side]:
        return [self._side(pair.worse, pair.better), self._side(pair.better, pair.worse)]

    def _side(self, row: Row, other: Row) -> Side:
        behaviours, attempts = self.view.behaviours, self.runs[row.id].attempts
        return Side(
            row=row,
            alone=behaviours[row.id].without(behaviours[other.id]),
            diff=shown_diff(self.view.matrix.run_path(row.id) / layout.PATCH, self.output, f"{row.id}.patch"),
            transcript=transcript_of(attempts[-1].session)[0] if attempts else None,
        )
