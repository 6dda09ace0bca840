"""What a terminal shows once a synthesis is published."""

from pathlib import Path

from trysquare.analysis.report import Report
from trysquare.render import markdown, prose, tables
from trysquare.render.notices import notices


def last_screen(report: Report, synthesis: Path) -> str:
    table = tables.gap_table(report) if report.gaps else tables.score_table(report)
    warnings = [f"! {notice.text}" for notice in notices(report)]
    lines = ["", markdown.layout(table, str), "", prose.finding(report), *warnings, f"synthesis: {synthesis}"]
    return "\n".join(lines)
