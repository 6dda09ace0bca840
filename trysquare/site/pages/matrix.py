"""The pages about a matrix as a whole, and its data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trysquare.analysis.build import build_report
from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.render import data, markdown
from trysquare.site.pages.templating import Page, render
from trysquare.site.views.changes import Change, changes, prompts
from trysquare.site.views.excerpts import is_archived
from trysquare.site.views.matrix import View
from trysquare.site.views.summary import MatrixSummary
from trysquare.site.views.tables import page_tables
from trysquare.workspace.history import Commit

_SYNTHESIS = ("verdicts.json", "synthesis.md")
_DATA = {
    "verdicts.json": "every figure of the synthesis",
    "synthesis.md": "the synthesis, to paste",
    "runs.csv": "a line for each run",
    layout.MEASURES: "the rows, with reasons",
    layout.LEDGER: "the ledger",
}


@dataclass(frozen=True)
class Surroundings:
    """What a matrix's page shows from outside its folder. `siblings` gives each one's folder on the site."""

    siblings: dict[str, str]
    history: list[Commit]


def matrix_pages(view: View, summary: MatrixSummary, around: Surroundings) -> Iterator[Page]:
    values, offered = {"summary": summary, "around": around}, {name: _DATA[name] for name in _offered(view)}
    if view.report is None:
        design = view.matrix.design
        changed = _changes(view, design.reference) if design and not view.blind else {}
        asked = prompts(view.matrix, design.reference) if design and not view.blind else {}
        body = render("progress.html", view=view, changes=changed, prompts=asked, data=offered, **values)
        yield Page("index.html", view.title, body, menu(view))
        return
    others = [cell for cell in view.matrix.other_references if cell != view.report.reference]
    references = {view.report.reference: "index.html"} | {c: f"against-{view.anchor(c)}.html" for c in others}
    for reference, name in references.items():
        report = view.report if name == "index.html" else build_report(view.matrix, reference)
        body = render(
            "matrix.html",
            view=replace(view, report=report),
            report=report,
            tables=page_tables(report),
            changes=_changes(view, reference),
            prompts=prompts(view.matrix, reference),
            references=references,
            # The synthesis's files hold the scenario's own reference, and would pass for this one's.
            data={k: v for k, v in offered.items() if name == "index.html" or k not in _SYNTHESIS},
            **values,
        )
        yield Page(name, view.title, body, menu(view, name))
    yield Page("runs.html", f"Runs of {view.matrix.name}", render("runs.html", view=view), menu(view))


def damaged_page(name: str, why: str) -> Page:
    return Page("index.html", name, render("damaged.html", name=name, why=why), {})


def menu(view: View, page: str = "index.html") -> dict[str, str]:
    report = view.report
    sections = {
        "Scores": view.scored,
        "Gaps": report and report.gaps,
        "Tasks": report and report.tasks,
        "Costs": report,
        "Failures": not report and view.failures,
        "Cells": not view.blind,
        "Provenance": True,
    }
    links = {name: f"{page}#{name.lower()}" for name, shown in sections.items() if shown}
    return {"Finding" if report else "State": page, **links, "Runs": f"{view.runs_page}#runs"}


def downloads(view: View) -> Iterator[tuple[str, bytes]]:
    """Figures are rendered afresh, since the archive's own synthesis may be absent or older."""
    if view.report:
        yield "verdicts.json", to_json(data.verdicts(view.report))
        yield "synthesis.md", encode(markdown.synthesis(view.report))
    for name in _offered(view):
        if name == "runs.csv":
            yield name, encode(data.runs_csv(view.matrix.contents))
        elif name in (layout.MEASURES, layout.LEDGER):
            yield name, (view.matrix.path / name).read_bytes()


def _offered(view: View) -> list[str]:
    """Each of these gives scores by cell, or ties runs to cells."""
    if not view.scored:
        return []
    archived = [name for name in (layout.MEASURES, layout.LEDGER) if is_archived(view.matrix.path / name)]
    return [*(_SYNTHESIS if view.report else ()), "runs.csv", *archived]


def _changes(view: View, reference: str) -> dict[str, list[Change]]:
    return {cell: changes(view.matrix, cell, reference) for cell in view.matrix.cells if cell != reference}
