"""What a terminal shows once a synthesis is published. It ends with what the reader came for."""

from pathlib import Path

from trysquare.analysis.report import Report
from trysquare.render import decision, headline, markdown, tables
from trysquare.render.notices import notices

_MARKS = "* established: the 95% interval excludes zero. o inconclusive, which does not mean no effect."


def last_screen(report: Report, synthesis: Path) -> str:
    table, finding = _table(report), headline.finding(report)
    warnings = [*(f"! {notice.text}" for notice in notices(report)), f"synthesis: {synthesis}"]
    if decisions := decision.of_report(report):  # They give each cell's gap, so no question is left to list.
        blocks = [table, [finding], warnings, decisions]
    else:
        blocks = [table, warnings, [*headline.open_questions(report), finding]]
    return "\n".join(line for block in blocks for line in ["", *block])


def _table(report: Report) -> list[str]:
    if not report.gaps:
        return [markdown.layout(tables.criterion_first(report, tables.score_table(report)), str)]
    gaps = tables.criterion_first(report, tables.gap_table(report))
    return [markdown.layout(gaps, str), f"Each cell minus {report.reference}. {_MARKS}"]
