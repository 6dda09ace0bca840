"""A page for each scenario: its matrices by date, and what differed between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from trysquare.analysis.gaps import Measure
from trysquare.analysis.setups import SetupChange, changes_between
from trysquare.render import plots
from trysquare.site.pages.templating import Page, render
from trysquare.site.views.summary import MatrixSummary

HISTORIES = "_history"


class Measured(NamedTuple):
    """A matrix of the scenario. `folder` is its own on the site."""

    name: str
    folder: str
    summary: MatrixSummary


@dataclass(frozen=True)
class HistoryEntry:
    """`changes` are those since the matrix numbered `since`, the last before it that can be read."""

    number: int
    matrix: Measured
    since: int | None
    changes: list[SetupChange]

    @property
    def label(self) -> str:
        summary = self.matrix.summary
        simulated = " (simulated)" if summary.simulated else ""
        return f"{self.number}. {summary.measured_at[:10] or 'no date'}, {summary.model}{simulated}"


def history_page(scenario: str, name: str, oldest_first: Sequence[Measured]) -> Page:
    entries = list(_entries(oldest_first))
    body = render("history.html", scenario=scenario, entries=entries, plotted=list(_plots(entries)))
    menu = {"History": name} | {each.label: f"../{each.matrix.folder}/index.html" for each in entries[::-1]}
    return Page(name, f"History of {scenario}", body, menu, menu_caption="This scenario")


def _entries(matrices: Sequence[Measured]) -> Iterator[HistoryEntry]:
    since, before = None, None
    for number, matrix in enumerate(matrices, 1):
        setup = matrix.summary.setup
        yield HistoryEntry(number, matrix, since, changes_between(before, setup) if before and setup else [])
        if setup:
            since, before = number, setup


def _plots(entries: Sequence[HistoryEntry]) -> Iterator[Markup]:
    """One for each criterion, since a scenario may have changed it."""
    by_criterion: dict[Measure, dict[str, list[plots.DatedLevel]]] = {}
    for entry in entries:
        summary = entry.matrix.summary
        if summary.measure is None:
            continue
        others = {cell: level for cell, level in summary.levels.items() if cell != summary.reference}
        reference = summary.levels.get(summary.reference) if others else None
        for cell, level in (others or summary.levels).items():
            line = plots.DatedLevel(entry.label, level, summary.reference, reference)
            by_criterion.setdefault(summary.measure, {}).setdefault(cell, []).append(line)
    for measure, cells in by_criterion.items():
        yield from plots.over_time(measure, cells)
