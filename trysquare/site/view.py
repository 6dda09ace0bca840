"""What the site may show of a matrix, and where it shows it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from trysquare.analysis.behaviour import Behaviour, read_behaviours
from trysquare.analysis.build import build_report
from trysquare.analysis.explanation import TaskOutcome, task_outcomes
from trysquare.analysis.gaps import COMPARABLE, MetricKind, Unit, kind_of
from trysquare.analysis.report import Notice, Report, ScenarioCheck, scores_by_cell
from trysquare.analysis.status import withheld
from trysquare.analysis.stops import with_its_stops
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.inputs import prompt_label_of
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import PromptLabel, Row
from trysquare.archive.sizes import size_awaiting_its_runs, size_with_an_unrecorded_form
from trysquare.errors import Refusal
from trysquare.masking.places import PROJECT, Places
from trysquare.render.answer import Answer, of_report, of_unfinished
from trysquare.render.notices import matrix_notices, notices
from trysquare.render.tables import Table, table_of_scores
from trysquare.site.changes import reference_prompts
from trysquare.site.counts import address_of
from trysquare.site.excerpts import is_archived
from trysquare.text import both_ends, one_line, printable, reworded, slug
from trysquare.usage import ESTIMATED

STATES = {
    "valid": "valid",
    "validator_failed": "validator failed",
    "unscored": "not scored yet",
    "empty": "produced nothing",
    "missing": "not run yet",
}
DAMAGE = (Refusal, OSError, ArithmeticError, LookupError, TypeError, ValueError)
"""Reading a matrix that was cut or edited can raise any of these."""


class Column(NamedTuple):
    """A figure in the list of runs. With a `usual` value, it is listed only if some run has another."""

    label: str
    unit: Unit
    read: Callable[[Row], float]
    usual: int | None = None
    estimated: Callable[[Row], float] = lambda _: 0


_COLUMNS = (
    Column("tokens in", "count", lambda row: row.usage.input),
    Column("tokens out", "count", lambda row: row.usage.output),
    Column("turns", "count", lambda row: row.usage.turns),
    Column("duration (s)", "seconds", lambda row: row.duration),
    Column("price", "price", lambda row: row.usage.cost, usual=0, estimated=lambda row: row.usage.estimated),
    Column("retries", "count", lambda row: row.usage.retries, usual=0),
    Column("attempts", "count", lambda row: row.attempts, usual=1),
    Column(
        "discarded price",
        "price",
        lambda row: row.discarded_usage.cost,
        usual=0,
        estimated=lambda row: row.discarded_usage.estimated,
    ),
)


@dataclass(frozen=True)
class MatrixView:
    """The rules for showing a `Matrix` and its `Report`: with a verdict, with scores alone, with neither, or blind.

    It holds no fact of its own. Without a `report`, `reason` says why there is no verdict.
    """

    matrix: Matrix
    report: Report | None
    reason: str
    asked_elsewhere: bool = False
    """Whether a form that is not in this matrix's design, such as another size's, asks about its runs."""

    @classmethod
    def open(cls, path: Path, check: ScenarioCheck | None = None) -> "MatrixView":
        """Reads the matrix at `path`, and refuses it if it is damaged."""
        matrix = with_its_stops(Matrix.open(path)).with_held_results()
        other = size_awaiting_its_runs(matrix) or size_with_an_unrecorded_form(path)
        reason = withheld(matrix)
        matrix.loaded_for_report()  # From here on no file is read, so a refusal is about the figures.
        if reason:
            return cls(matrix, None, reason, asked_elsewhere=bool(other))
        if other:
            reason = f"The form of {other.name} lacks answers for runs that are here, so the verdict waits."
            return cls(matrix, None, reason, asked_elsewhere=True)
        try:
            return cls(matrix, replace(build_report(matrix), scenario_check=check), "")
        except Refusal as error:
            return cls(matrix, None, reworded("There is no verdict: {}", *error.args))

    @property
    def title(self) -> str:
        return (self.matrix.design and self.matrix.design.title) or self.matrix.ledger.scenario

    # What may be shown

    @cached_property
    def blind(self) -> bool:
        """Whether a person has runs to score, or will have. Nothing may then tie a run to its cell."""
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

    @property
    def state(self) -> str:
        if not self.matrix.complete:
            return "incomplete"
        if self.report:
            return "complete"
        return "awaiting a form" if self.blind else "no verdict"

    @cached_property
    def notices(self) -> list[Notice]:
        return notices(self.report) if self.report else list(matrix_notices(self.matrix))

    @property
    def warnings(self) -> list[Notice]:
        """The notices but the one on simulation, which pages show apart."""
        return [notice for notice in self.notices if notice.kind != "simulated"]

    @cached_property
    def rows(self) -> list[Row]:
        """The rows in the order shown. A blind row has its label for an id, and their order tells nothing."""
        rows = self.matrix.rows
        if self.blind:
            labelled = []
            for label, run in sorted(self._runs_by_label.items()):
                labelled.append(rows[run].but(id=label))
            return labelled
        cells, tasks = self._cell_numbers, self._task_numbers
        return sorted(rows.values(), key=lambda row: (cells[row.cell], tasks[row.task], row.repetition))

    def id_of(self, row: Row) -> str:
        """What the archive calls one of `rows`."""
        return self._runs_by_label[row.id] if self.blind else row.id

    @cached_property
    def groups(self) -> dict[str, dict[str | None, list[Row]]]:
        """The rows by cell, then by task."""
        groups: dict[str, dict[str | None, list[Row]]] = {}
        for row in self.rows:
            groups.setdefault(row.cell, {}).setdefault(row.task, []).append(row)
        return groups

    @cached_property
    def kinds(self) -> dict[str, MetricKind]:
        """The metrics that runs are listed with, each with its type. With no design, they are all recorded ones."""
        if not self.scored:
            return {}
        design = self.matrix.design
        valid = [row for row in self.rows if row.state == "valid"]
        if design:
            names = sorted(design.metrics, key=lambda name: name != design.criterion)
        else:
            names = []
            for row in valid:
                names.extend(row.metrics)
        kinds = {}
        for name in dict.fromkeys(names):
            kind = kind_of(name, valid)
            if kind in COMPARABLE:
                kinds[name] = kind
        return kinds

    @property
    def columns(self) -> list[Column]:
        """The figures that runs are listed with."""
        shown = []
        for column in _COLUMNS:
            if all(column.read(row) == column.usual for row in self.rows):
                continue
            if any(column.estimated(row) for row in self.rows):
                column = column._replace(label=column.label + ESTIMATED)
            shown.append(column)
        return shown

    @cached_property
    def counted(self) -> set[str]:
        """The ids of the runs that the verdict rests on."""
        counted: set[str] = set()
        if self.report:
            for cell in self.report.cells:
                for row in cell.counted:
                    counted.add(row.id)
        return counted

    def standing_of(self, row: Row) -> str:
        """Whether the verdict rests on a run, and if not, why. The list of runs is filtered by it."""
        if row.id in self.matrix.beyond:
            return "beyond the stop"
        return "counted" if row.id in self.counted else "not counted"

    @cached_property
    def bare_scores(self) -> Table:
        """The score table of a matrix that has no verdict settings."""
        rates = [name for name, kind in self.kinds.items() if kind is MetricKind.BOOLEAN]
        return table_of_scores(scores_by_cell(self.rows, self.matrix.cells, rates), rates)

    @cached_property
    def progress(self) -> dict[str, dict[str, list[str]]]:
        """The runs of each declared cell in each state, of those that no stop has spared. Blind, they are one group."""
        matrix = self.matrix
        labels = {run: label for label, run in self._runs_by_label.items()} if self.blind else {}
        states: dict[str, dict[str, list[str]]] = {}
        for run, entry in matrix.ledger.declared_runs.items():
            if run not in matrix.beyond:
                row = matrix.rows.get(run)
                state = row.state if row else "missing"
                group, name = ("all cells", labels.get(run, "")) if self.blind else (entry.cell, run)
                states.setdefault(group, {}).setdefault(state, []).append(name)
        for by_state in states.values():
            for runs in by_state.values():
                runs.sort()  # The ledger's order would tell a blind run's cell.
        return states

    @cached_property
    def failures(self) -> dict[tuple[str, str], list[Row]]:
        """The runs that went wrong, by state and cause."""
        failures: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            is_held = self.id_of(row) in self.matrix.awaiting_resume
            if row.state == "valid" or is_held or self.id_of(row) in self.matrix.beyond:
                continue
            cause = row.detail or "; ".join(row.failures.values()) or "no cause was recorded"
            if self.blind:
                cause = self._without_names(cause)
            failures.setdefault((STATES[row.state], both_ends(cause, 1000)), []).append(row)
        return failures

    @cached_property
    def answer(self) -> Answer | None:
        """None if all is measured and there is still no verdict. The cause of a stop may quote a cell's name."""
        if self.matrix.complete:
            return of_report(self.report) if self.report else None
        return of_unfinished(
            self.matrix, self._without_names(self.matrix.why_stopped) if self.blind else None
        )

    @cached_property
    def sessions(self) -> dict[str, list[Path]]:
        """Each run's sessions. They are listed once, so that all pages link the same while a launch adds others.

        A run that awaits its score has none yet, since a launch under way is about to move them.
        """
        if self.blind:
            return {}
        sessions: dict[str, list[Path]] = {run: [] for run in self.matrix.awaiting_resume}
        for run in self.matrix.rows.keys() - self.matrix.awaiting_resume:
            paths = layout.sessions_in(self.matrix.run_path(run))
            sessions[run] = sorted(filter(is_archived, paths))
        return sessions

    @cached_property
    def prompts(self) -> dict[str, list[str]]:
        """Each prompt that the reference was given, with its tasks."""
        design = self.matrix.design
        return reference_prompts(self.matrix, design.reference) if design and not self.blind else {}

    @cached_property
    def prompt_labels(self) -> dict[str | None, PromptLabel]:
        """Each task's label. A flag may quote the fix, so it is kept from a person who scores blind."""
        labels = {}
        for task in self.matrix.tasks:
            label = prompt_label_of(self.matrix.path, task)
            if label:
                labels[task] = PromptLabel(prompt_from=label.prompt_from) if self.blind else label
        return labels

    @cached_property
    def behaviours(self) -> dict[str, Behaviour]:
        return read_behaviours(self.matrix) if self.report else {}

    @cached_property
    def outcomes(self) -> dict[str | None, TaskOutcome]:
        if self.report is None:
            return {}
        return {outcome.task: outcome for outcome in task_outcomes(self.report)}

    def _without_names(self, text: str) -> str:
        return self._names_pattern.sub("…", text)

    @cached_property
    def _names_pattern(self) -> re.Pattern[str]:
        """Matches the cells' names and the runs' ids as whole words: "database" does not name the cell "base"."""
        names = {*self.matrix.cells, *map(slug, self.matrix.cells), *self.matrix.rows}
        longest_first = sorted(names, key=len, reverse=True)
        any_name = "|".join(map(re.escape, longest_first))
        return re.compile(rf"(?<![^\W_])(?:{any_name})(?![^\W_])")

    @cached_property
    def _runs_by_label(self) -> dict[str, str]:
        """Labels are read once, since a launch under way may move the sessions that they are made from."""
        return {self.matrix.label(run): run for run in self.matrix.rows}

    # Links

    @property
    def runs_page(self) -> str:
        return "runs.html" if self.report else "index.html"

    def anchor(self, cell: str, task: str | None = None) -> str:
        """Names a cell and a task by their numbers, since a name can hold anything."""
        anchor = f"cell-{self._cell_numbers[cell]}"
        if task is not None:
            anchor += f"-task-{self._task_numbers[task]}"
        return anchor

    def task_page(self, task: str | None, cell: str | None = None) -> str:
        """The page of that cell's pair of runs, if it has one, or else the task's own, which has its first pair."""
        page = f"task-{self._task_numbers[task]}"
        for pair in self.outcomes[task].pairs[1:]:
            if pair.cell == cell:
                return f"{page}-{self.anchor(pair.cell)}.html"
        return f"{page}.html"

    def runs_on(self, task: str | None) -> str:
        return self.runs_page if task is None else f"{self.runs_page}?{urlencode({'task': printable(task)})}"

    def arm_link(self, base: str) -> Callable[[str, str], str]:
        """Gives the address of the runs behind a cell's figure on a task."""

        def link(cell: str, task: str) -> str:
            assert self.report
            runs = self.report.cell(cell).by_task[task].runs
            return address_of(runs, f"{cell}, on {task}", page=base + self.runs_page)

        return link

    @cached_property
    def _cell_numbers(self) -> dict[str, int]:
        return {cell: number for number, cell in enumerate(self.matrix.cells, 1)}

    @cached_property
    def _task_numbers(self) -> dict[str | None, int]:
        return {task: number for number, task in enumerate(self.matrix.tasks, 1)}


def without_paths(error: Exception, matrix: Path) -> str:
    """An error as a published page may show it: with its matrix's name, and no path of the builder's machine."""
    text = str(error) if isinstance(error, Refusal | OSError) else f"{matrix} could not be shown ({error!r})."
    # A command's relative path, such as `../../srv/results`, may end in the same words, and must stay whole.
    text = re.sub(rf"(?<![\w.]){re.escape(str(matrix))}", lambda _: matrix.name, text)
    if not isinstance(error, Refusal):
        text = Places.here({matrix.parent.parent: PROJECT}).hide(encode(text)).decode()
    if matrix.name not in text:
        text = f"{matrix.name}: {text}"
    return one_line(text, 2000)
