"""A matrix as the site may show it: with its verdict, with scores alone, with neither, or blind."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlencode

from trysquare.analysis.behaviour import Behaviour, read_behaviours
from trysquare.analysis.build import Withheld, build_report, score_of
from trysquare.analysis.explanation import Difference, TaskOutcome, task_outcomes
from trysquare.analysis.gaps import COMPARABLE, MetricKind, kind_of
from trysquare.analysis.report import Notice, Report, ScenarioCheck
from trysquare.analysis.withheld import withheld
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.matrix import Matrix
from trysquare.archive.prompts import PromptLabel, prompt_label_of
from trysquare.archive.records import Row
from trysquare.archive.sizes import size_awaiting_its_runs, size_with_an_unrecorded_form
from trysquare.archive.to_finish import ToFinish
from trysquare.errors import Refusal
from trysquare.masking.places import PROJECT, Places
from trysquare.render import figures
from trysquare.render.notices import is_simulated, matrix_notices, notices
from trysquare.render.tables import Table, TableEntry
from trysquare.site.views.changes import prompts
from trysquare.site.views.run import is_archived
from trysquare.text import one_line, printable, slug

STATES = {
    "valid": "valid",
    "validator_failed": "validator failed",
    "unscored": "not scored yet",
    "empty": "produced nothing",
    "missing": "not finished",
}


@dataclass(frozen=True)
class View:
    """Without a `report`, `reason` says why there is no verdict."""

    matrix: Matrix
    report: Report | None
    reason: str
    asked_elsewhere: bool = False
    """Whether a form that is not in this matrix's design, such as another size's, asks about its runs."""

    @classmethod
    def open(cls, path: Path, check: ScenarioCheck | None = None) -> "View":
        """Refuses a damaged matrix."""
        matrix = Matrix.open(path)
        other = size_awaiting_its_runs(matrix) or size_with_an_unrecorded_form(path)
        if reason := withheld(matrix):
            return cls(matrix, None, reason, asked_elsewhere=bool(other))
        if other:
            reason = f"The form of {other.name} lacks answers for runs that are here, so the verdict waits."
            return cls(matrix, None, reason, asked_elsewhere=True)
        try:
            return cls(matrix, replace(build_report(matrix), scenario_check=check), "")
        except Refusal as error:
            # Any other refusal that names a file is about damage, not about the figures.
            if not isinstance(error, Withheld) and str(path) in str(error):
                raise
            return cls(matrix, None, f"There is no verdict: {error}")

    @property
    def title(self) -> str:
        return (self.matrix.design and self.matrix.design.title) or self.matrix.ledger.scenario

    @cached_property
    def blind(self) -> bool:
        """A person has runs to score, or will have, so nothing may tie a run to its cell."""
        matrix = self.matrix
        if self.asked_elsewhere:
            return True
        if matrix.design is None:
            return (matrix.path / layout.FORM).exists()
        return bool(matrix.design.form_metrics and (matrix.awaiting_form or not matrix.complete))

    @cached_property
    def scored(self) -> bool:
        """Whether scores may be shown by cell."""
        return bool(self.report) or (self.matrix.complete and self.matrix.design is None and not self.blind)

    @cached_property
    def simulated(self) -> bool:
        return is_simulated(self.matrix.contents)

    @property
    def state(self) -> str:
        if not self.matrix.complete:
            return "incomplete"
        return "complete" if self.report else "awaiting a form" if self.blind else "no verdict"

    @cached_property
    def facts(self) -> dict[str, str]:
        return figures.facts(self.matrix.contents)

    @cached_property
    def notices(self) -> list[Notice]:
        return notices(self.report) if self.report else list(matrix_notices(self.matrix.contents))

    @cached_property
    def rows(self) -> list[Row]:
        """In the order they are shown in. A blind row has its label for an id, and their order tells nothing."""
        if self.blind:
            return [self.matrix.rows[run].but(id=label) for label, run in sorted(self._labelled.items())]
        cells, tasks = self._cells, self._tasks
        return sorted(
            self.matrix.rows.values(), key=lambda row: (cells[row.cell], tasks[row.task], row.repetition)
        )

    @cached_property
    def groups(self) -> dict[str, dict[str | None, list[Row]]]:
        found: dict[str, dict[str | None, list[Row]]] = {}
        for row in self.rows:
            found.setdefault(row.cell, {}).setdefault(row.task, []).append(row)
        return found

    @cached_property
    def kinds(self) -> dict[str, MetricKind]:
        """The metrics that runs are listed with, each with its type. With no design, all recorded ones."""
        if not self.scored:
            return {}
        design, valid = self.matrix.design, [row for row in self.rows if row.state == "valid"]
        names = (
            sorted(design.metrics, key=lambda name: name != design.criterion)
            if design
            else [m for row in valid for m in row.metrics]
        )
        kinds = {name: kind_of(name, valid) for name in dict.fromkeys(names)}
        return {name: kind for name, kind in kinds.items() if kind in COMPARABLE}

    @cached_property
    def counted(self) -> set[str]:
        return {row.id for cell in (self.report.cells if self.report else ()) for row in cell.counted}

    @cached_property
    def bare_scores(self) -> Table:
        """The score table of a matrix that has no verdict settings."""
        rates = [name for name, kind in self.kinds.items() if kind is MetricKind.BOOLEAN]

        def line(cell: str) -> tuple[TableEntry, ...]:
            valid = [row for row in self.rows if row.cell == cell and row.state == "valid"]
            scores = ((len(s.true), s.judged) for s in (score_of(name, valid) for name in rates))
            return TableEntry(cell), *(
                TableEntry(f"{x}/{len(n)}", x / len(n) if n else None, n) for x, n in scores
            )

        note = "Runs where the metric was true, of those that could be judged on it."
        return Table("scores", "Scores", ("cell", *rates), tuple(map(line, self.matrix.cells)), (note,))

    @cached_property
    def progress(self) -> dict[str, Counter[str]]:
        """How many runs of each declared cell are in each state."""
        matrix = self.matrix
        found: dict[str, Counter[str]] = {}
        for run, entry in matrix.ledger.runs.items():
            if entry.arm not in matrix.ledger.stale:
                state = matrix.rows[run].state if run in matrix.rows else "missing"
                found.setdefault(entry.cell, Counter())[state] += 1
        return found

    @cached_property
    def failures(self) -> dict[tuple[str, str], list[Row]]:
        """The runs that are not valid, by state and cause."""
        found: dict[tuple[str, str], list[Row]] = {}
        for row in (row for row in self.rows if row.state != "valid"):
            cause = row.detail or "; ".join(row.failures.values()) or "no cause was recorded"
            cause = self._nameless(cause) if self.blind else cause
            found.setdefault((STATES[row.state], one_line(cause)), []).append(row)
        return found

    @property
    def next_steps(self) -> str:
        """The `reason`, where the cause of a stop may quote a run's error. Its commands stay whole."""
        stopped = ToFinish.of(self.matrix.path).stopped.rstrip(".")
        return self.reason.replace(stopped, self._nameless(stopped), 1) if self.blind else self.reason

    @cached_property
    def sessions(self) -> dict[str, list[Path]]:
        """Listed once, so that every page links the same ones while a launch adds others."""
        found = {}
        for run in () if self.blind else self.matrix.rows:
            paths = layout.sessions_in(self.matrix.run_path(run))
            found[run] = sorted(filter(is_archived, paths))
        return found

    @cached_property
    def prompts(self) -> dict[str, list[str]]:
        """Each that the reference was given, with its tasks."""
        design = self.matrix.design
        return prompts(self.matrix, design.reference) if design and not self.blind else {}

    @cached_property
    def prompt_labels(self) -> dict[str | None, PromptLabel]:
        """By task. A flag may quote the fix, so it is kept from a person who scores blind."""
        found = {task: prompt_label_of(self.matrix.path, task) for task in self.matrix.tasks}
        return {
            task: PromptLabel(prompt_from=label.prompt_from) if self.blind else label
            for task, label in found.items()
            if label
        }

    @cached_property
    def behaviours(self) -> dict[str, Behaviour]:
        return read_behaviours(self.matrix) if self.report else {}

    @cached_property
    def outcomes(self) -> dict[str | None, TaskOutcome]:
        return {each.task: each for each in task_outcomes(self.report)} if self.report else {}

    def task_page(self, task: str | None, cell: str | None = None) -> str:
        """The page of that cell's pair of runs, if it has one, or else the task's own, which has its first pair."""
        page = f"task-{self._tasks[task]}"
        later_pairs = (pair.cell for pair in self.outcomes[task].pairs[1:])
        return f"{page}-{self.anchor(cell)}.html" if cell and cell in later_pairs else f"{page}.html"

    def runs_on(self, task: str | None) -> str:
        return self.runs_page + ("" if task is None else f"?{_query({'task': task})}")

    def runs_that_did(self, cell: str, difference: Difference) -> str:
        wanted = {"validity": "counted", "cell": cell, "act": difference.act.label}
        return f"{self.runs_page}?{_query(wanted | ({'task': difference.task} if difference.task else {}))}"

    @property
    def runs_page(self) -> str:
        return "runs.html" if self.report else "index.html"

    def id_of(self, row: Row) -> str:
        """What the archive calls one of `rows`."""
        return self._labelled[row.id] if self.blind else row.id

    def anchor(self, cell: str, task: str | None = None) -> str:
        """By number, since a name can hold anything."""
        return f"cell-{self._cells[cell]}" + ("" if task is None else f"-task-{self._tasks[task]}")

    def arm_link(self, base: str) -> Callable[[str, str], str]:
        return lambda cell, task: base + self._counted_runs(cell, task)

    def behind(self, table: Table, entry: TableEntry) -> str:
        """Where the runs behind a figure are listed."""
        row = self.matrix.rows[entry.runs[0]]
        if table.name == "scores":
            return f"{self.runs_page}#{self.anchor(row.cell)}"
        return self._counted_runs(row.cell, row.task if table.name == "tasks" else None)

    def _counted_runs(self, cell: str, task: str | None) -> str:
        """Where validity removed runs, the list is filtered down to those that a figure rests on."""
        wanted = {"validity": "counted", "cell": cell} | ({} if task is None else {"task": task})
        query = "" if len(self.counted) == len(self.rows) else f"?{_query(wanted)}"
        return f"{self.runs_page}{query}#{self.anchor(cell, task)}"

    def _nameless(self, text: str) -> str:
        return self._telling_names.sub("…", text)

    @cached_property
    def _telling_names(self) -> re.Pattern[str]:
        """The cells' names and the runs' ids, as whole words: "database" does not name the cell "base"."""
        names = {*self.matrix.cells, *map(slug, self.matrix.cells), *self.matrix.rows}
        longest_first = sorted(names, key=len, reverse=True)
        return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")

    @cached_property
    def _labelled(self) -> dict[str, str]:
        return {self.matrix.label(run): run for run in self.matrix.rows}

    @cached_property
    def _cells(self) -> dict[str, int]:
        return {cell: number for number, cell in enumerate(self.matrix.cells, 1)}

    @cached_property
    def _tasks(self) -> dict[str | None, int]:
        return {task: number for number, task in enumerate(self.matrix.tasks, 1)}


def _query(filters: dict[str, str]) -> str:
    """Spelled as the page spells what it filters."""
    return urlencode({name: printable(value) for name, value in filters.items()})


def without_paths(error: Exception, matrix: Path) -> str:
    """An error as a published page may show it: with its matrix's name, and no path of the builder's machine."""
    text = str(error) if isinstance(error, Refusal | OSError) else f"{matrix} could not be shown ({error!r})."
    # A command's relative path, such as `../../srv/results`, may end in the same words, and must stay whole.
    text = re.sub(rf"(?<![\w.]){re.escape(str(matrix))}", lambda _: matrix.name, text)
    if not isinstance(error, Refusal):
        text = Places.here({matrix.parent.parent: PROJECT}).hide(encode(text)).decode()
    return one_line(text if matrix.name in text else f"{matrix.name}: {text}", 2000)


DAMAGE = (Refusal, OSError, ArithmeticError, LookupError, TypeError, ValueError)
"""What reading a matrix that was cut or edited can raise."""
