"""What a terminal shows once a synthesis is published. It ends with what the reader came for."""

from pathlib import Path

from trysquare.analysis.report import Report
from trysquare.render import headline, markdown, tables
from trysquare.render.notices import notices

_MARKS = "* established: the 95% interval excludes zero. o inconclusive, which does not mean no effect."


def last_screen(report: Report, synthesis: Path) -> str:
    lines = [
        "",
        *_table(report),
        "",
        *(f"! {notice.text}" for notice in notices(report)),
        f"synthesis: {synthesis}",
        "",
        *headline.open_questions(report),
        headline.finding(report),
        *headline.decisions(report),
    ]
    return "\n".join(lines)


def _table(report: Report) -> list[str]:
    if not report.gaps:
        return [markdown.layout(tables.criterion_first(report, tables.score_table(report)), str)]
    gaps = tables.criterion_first(report, tables.gap_table(report))
    return [markdown.layout(gaps, str), f"Each cell less {report.reference}. {_MARKS}"]
