"""A page for each task: two of its runs side by side, and its solution."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trysquare.agents.transcript import Transcript
from trysquare.analysis.why.behaviour import Act
from trysquare.analysis.why.pairs import Pair, TaskOutcome
from trysquare.archive import layout
from trysquare.archive.records import Row
from trysquare.site.output import Output
from trysquare.site.pages.matrix import menu
from trysquare.site.pages.run import RunView, describe, transcript_of
from trysquare.site.pages.templating import Page, render
from trysquare.site.views.diffs import ShownDiff, shown_diff
from trysquare.site.views.matrix import View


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
