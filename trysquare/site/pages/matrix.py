"""The pages about a matrix as a whole, and its data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trysquare.analysis.behaviour import Act
from trysquare.analysis.build import build_report
from trysquare.analysis.explanation import explain
from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.render import data, synthesis
from trysquare.site.pages.templating import Page, render
from trysquare.site.views.changes import CellChange, changes, prompts
from trysquare.site.views.matrix import View
from trysquare.site.views.run import is_archived
from trysquare.site.views.summary import MatrixSummary, page_tables
from trysquare.text import printable
from trysquare.workspace.repository import Commit

_SYNTHESIS = ("verdicts.json", "synthesis.md")
_DATA = {
    "verdicts.json": "every figure of the synthesis",
    "synthesis.md": "the synthesis, to paste",
    "runs.csv": "a line for each run",
    layout.MEASURES: "the rows, with reasons",
    layout.LEDGER: "how it was measured, and each run's state",
}


@dataclass(frozen=True)
class Surroundings:
    """What a matrix's page shows from outside its folder. `siblings` gives each one's folder on the site."""

    siblings: dict[str, str]
    history_page: str
    """That of its scenario, which has one if there are siblings."""
    history: list[Commit]


def matrix_pages(view: View, summary: MatrixSummary, around: Surroundings) -> Iterator[Page]:
    values, offered = {"summary": summary, "around": around}, {name: _DATA[name] for name in _offered(view)}
    if view.report is None:
        design = view.matrix.design
        changed = _changes(view, design.reference) if design and not view.blind else {}
        body = render(
            "progress.html", view=view, changes=changed, prompts=view.prompts, data=offered, **values
        )
        yield Page("index.html", view.title, body, menu(view))
        return
    others = [cell for cell in view.matrix.other_references if cell != view.report.reference]
    references = {view.report.reference: "index.html"} | {c: f"against-{view.anchor(c)}.html" for c in others}
    named_acts: set[Act] = set()
    for reference, name in references.items():
        report = view.report
        if reference != report.reference:
            report = replace(build_report(view.matrix, reference), scenario_check=report.scenario_check)
        explanations = explain(report, view.behaviours)
        named_acts.update(difference.act for each in explanations for difference in each.differences)
        body = render(
            "matrix.html",
            view=view,
            explanations=explanations,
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
    body = render("runs.html", view=view, acts=_acts_by_run(view, named_acts))
    yield Page("runs.html", f"Runs of {view.matrix.name}", body, menu(view))


def _acts_by_run(view: View, acts: set[Act]) -> dict[str, list[str]]:
    """What the list of runs is filtered by, when a count of the explanation leads there."""
    ordered = sorted(acts, key=lambda act: act.order)
    did = {
        run: [printable(act.label) for act in ordered if each.did(act)]
        for run, each in view.behaviours.items()
    }
    return {run: labels for run, labels in did.items() if labels}


def damaged_page(name: str, why: str) -> Page:
    return Page("index.html", name, render("damaged.html", name=name, why=why), {})


def menu(view: View, page: str = "index.html") -> dict[str, str]:
    report = view.report
    sections = [
        ("Failures", "failures", not report and view.failures),
        ("Gate", "claims", report and report.margin and report.gaps),
        ("Ablation", "ablation", report and report.ablation),
        ("One axis at a time", "contrasts", report and report.contrasts),
        ("What was asked", "prompt", view.prompts),
        ("What changed", "cells", not view.blind),
        ("Scores", "scores", view.scored),
        ("Gaps", "gaps", report and report.gaps),
        ("By task", "tasks", report and report.tasks),
        ("Why", "why", report and report.gaps),
        ("Side by side", "side-by-side", report),
        ("Costs", "costs", report),
        ("Provenance", "provenance", True),
    ]
    links = {label: f"{page}#{anchor}" for label, anchor, is_shown in sections if is_shown}
    return {"Finding" if report else "State": page, **links, "Runs": f"{view.runs_page}#runs"}


def downloads(view: View) -> Iterator[tuple[str, bytes]]:
    """Figures are rendered afresh, since the archive's own synthesis may be absent or older."""
    if view.report:
        yield "verdicts.json", to_json(data.verdicts(view.report))
        yield "synthesis.md", encode(synthesis.synthesis(view.report))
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


def _changes(view: View, reference: str) -> dict[str, list[CellChange]]:
    return {cell: changes(view.matrix, cell, reference) for cell in view.matrix.cells if cell != reference}
