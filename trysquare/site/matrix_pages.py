"""The pages about a matrix as a whole, and the files of data that they offer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trysquare.analysis.behaviour import Act
from trysquare.analysis.build import build_report
from trysquare.analysis.explanation import explain
from trysquare.analysis.gate import decide
from trysquare.analysis.report import Report
from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.render import answer, data, figures, synthesis
from trysquare.render.notices import notices
from trysquare.render.tables import Table, criterion_first, gate_table, tables
from trysquare.site.changes import CellChange, changes, reference_prompts
from trysquare.site.excerpts import is_archived
from trysquare.site.overview import MatrixSummary
from trysquare.site.templating import Page, render
from trysquare.site.view import MatrixView
from trysquare.text import printable
from trysquare.workspace.repository import Commit

_SYNTHESIS_FILES = ("verdicts.json", "synthesis.md")
_DOWNLOADS = {
    "verdicts.json": "every figure of the synthesis",
    "synthesis.md": "the synthesis, to paste",
    "runs.csv": "a line for each run",
    layout.MEASURES: "the rows, with reasons",
    layout.LEDGER: "how it was measured, and each run's state",
}


@dataclass(frozen=True)
class Surroundings:
    """What a matrix's page shows from outside its folder."""

    siblings: dict[str, str]
    """The other matrices of its scenario, each with its folder on the site."""
    history_page: str
    """Its scenario's page, which exists if there are siblings."""
    commits: list[Commit]
    """Those that changed its measures."""
    newer: str = ""
    """The folder of its scenario's newest matrix, if that is another."""


def matrix_pages(view: MatrixView, summary: MatrixSummary, around: Surroundings) -> Iterator[Page]:
    """A page against each reference and the list of runs, or one page of progress if there is no verdict."""
    if view.report is None:
        yield _progress_page(view, summary, around)
        # A count on the front page, written while the matrix had a verdict, may still lead here.
        yield Page("runs.html", f"Runs of {view.matrix.name}", render("runs.html", view=view), menu(view))
        return
    references = {view.report.reference: "index.html"}
    for cell in view.matrix.other_references:
        references.setdefault(cell, f"against-{view.anchor(cell)}.html")
    named_acts: set[Act] = set()
    for reference, name in references.items():
        report, offered = view.report, _offered_files(view)
        if reference != report.reference:
            report = replace(build_report(view.matrix, reference), scenario_check=report.scenario_check)
            for (
                file
            ) in _SYNTHESIS_FILES:  # They hold the scenario's own reference, and would pass for this one's.
                del offered[file]
        explanations = explain(report, view.behaviours)
        for explanation in explanations:
            for difference in explanation.differences:
                named_acts.add(difference.act)
        body = render(
            "matrix.html",
            view=view,
            summary=summary,
            around=around,
            report=report,
            answer=view.answer if report is view.report else answer.of_report(report),
            notices=view.notices if report is view.report else notices(report),
            explanations=explanations,
            tables=page_tables(report),
            changes=_changes_by_cell(view, reference),
            prompts=reference_prompts(view.matrix, reference),
            references=references,
            facts=_facts(view, summary),
            data=offered,
        )
        yield Page(name, view.title, body, menu(view, name))
    body = render("runs.html", view=view, acts=_acts_by_run(view, named_acts))
    yield Page("runs.html", f"Runs of {view.matrix.name}", body, menu(view))


def _progress_page(view: MatrixView, summary: MatrixSummary, around: Surroundings) -> Page:
    design = view.matrix.design
    body = render(
        "progress.html",
        view=view,
        summary=summary,
        around=around,
        changes=_changes_by_cell(view, design.reference) if design and not view.blind else {},
        prompts=view.prompts,
        facts=_facts(view, summary),
        data=_offered_files(view),
    )
    return Page("index.html", view.title, body, menu(view))


def _facts(view: MatrixView, summary: MatrixSummary) -> dict[str, str]:
    facts = figures.facts(view.matrix)
    return facts | {"dates": summary.dated_cells} if summary.cell_days else facts


def damaged_page(name: str, why: str) -> Page:
    return Page("index.html", name, render("damaged.html", name=name, why=why), {})


def _changes_by_cell(view: MatrixView, reference: str) -> dict[str, list[CellChange]]:
    return {cell: changes(view.matrix, cell, reference) for cell in view.matrix.cells if cell != reference}


def _acts_by_run(view: MatrixView, acts: set[Act]) -> dict[str, list[str]]:
    """What the list of runs is filtered by, when a count of the explanation leads there."""
    ordered = sorted(acts, key=lambda act: act.order)
    by_run: dict[str, list[str]] = {}
    for run, behaviour in view.behaviours.items():
        for act in ordered:
            if behaviour.did(act):
                by_run.setdefault(run, []).append(printable(act.label))
    return by_run


def page_tables(report: Report) -> dict[str, Table]:
    """The report's tables by name, as a page lays them out: the criterion first, and each cost with its unit."""
    by_name = {}
    for table in tables(report):
        if table.name in ("scores", "gaps", "intervals"):
            table = criterion_first(report, table)
        if table.name in ("costs", "gaps", "intervals"):
            table = synthesis.with_units(table)
        if table.name == "claims":
            table = replace(gate_table(report, decide(report).rulings), title=_claims_title(report))
        by_name[table.name] = table
    return by_name


def _claims_title(report: Report | None) -> str:
    """The margin's table is not the gate's decision beside pass marks, nor against another reference."""
    return "Margin" if report and (report.marks or not report.is_gated) else "Gate"


def menu(view: MatrixView, page: str = "index.html") -> dict[str, str]:
    """The sidebar's links, by label."""
    report = view.report
    sections = [
        ("Failures", "failures", not report and view.failures),
        ("Rules", "rules", report and (report.rules or report.design.rules)),
        ("What changed", "cells", not view.blind),
        ("What was asked", "prompt", view.prompts),
        ("Scores", "scores", view.scored),
        ("Rules by section", "sections", report and report.rules and report.rules.sections),
        (_claims_title(report), "claims", report and report.margin and report.gaps),
        ("Pass marks", "marks", report and report.marks),
        ("Looks", "looks", report and report.stops),
        ("Triggers", "triggers", report and report.triggers),
        ("Ablation", "ablation", report and report.ablation),
        ("One axis at a time", "contrasts", report and report.contrasts),
        ("Gaps", "gaps", report and report.gaps),
        ("By task", "tasks", report and report.tasks),
        ("Why", "why", report and report.gaps),
        ("Side by side", "side-by-side", report),
        ("Costs", "costs", report),
        ("Provenance", "provenance", True),
    ]
    links = {"Answer" if report else "State": page}
    for label, anchor, is_shown in sections:
        if is_shown:
            links[label] = f"{page}#{anchor}"
    links["Runs"] = f"{view.runs_page}#runs"
    return links


def downloads(view: MatrixView) -> Iterator[tuple[str, bytes]]:
    """The offered files. Figures are rendered afresh, since the archive's own synthesis may be absent or older."""
    if view.report:
        yield "verdicts.json", to_json(data.verdicts(view.report))
        yield "synthesis.md", encode(synthesis.as_markdown(view.report))
    for name in _offered_files(view):
        if name == "runs.csv":
            yield name, encode(data.runs_csv(view.matrix))
        elif name in (layout.MEASURES, layout.LEDGER):
            yield name, (view.matrix.path / name).read_bytes()


def _offered_files(view: MatrixView) -> dict[str, str]:
    """The files that the pages link, each with what it holds."""
    if not view.scored:  # Each of them gives scores by cell, or ties runs to cells.
        return {}
    offered = dict(_DOWNLOADS)
    if not view.report:
        for name in _SYNTHESIS_FILES:
            del offered[name]
    for name in (layout.MEASURES, layout.LEDGER):
        if not is_archived(view.matrix.path / name):
            del offered[name]
    return offered
