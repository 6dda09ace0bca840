"""What the agent lacked in its runs: commands that were not found, and MCP servers that did not start."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from trysquare.analysis.report import Report
from trysquare.archive.records import Row
from trysquare.text import count, first_few


def environment_cautions(report: Report) -> Iterator[str]:
    """These are said even where every cell lacked the same, since that can hide a gap."""
    rows = report.matrix.valid
    if commands := _runs_that_lacked(rows, lambda row: row.missing_commands):
        yield f"Commands were not found: {commands}."
    if servers := _runs_that_lacked(rows, lambda row: row.failed_servers):
        yield f"MCP servers did not start: {servers}."


def _runs_that_lacked(rows: Sequence[Row], lacked: Callable[[Row], Sequence[str]]) -> str:
    """Reads `pnpm, uv in 3 of 4 runs of base; pnpm in 1 of 4 runs of rule`. The commonest name is first."""
    clauses = []
    for cell, runs in Counter(row.cell for row in rows).items():
        concerned = [row for row in rows if row.cell == cell and lacked(row)]
        if concerned:
            names = Counter(name for row in concerned for name in lacked(row))
            commonest = first_few([name for name, _ in names.most_common()])
            clauses.append(f"{commonest} in {len(concerned)} of {count(runs, 'run')} of {cell}")
    return "; ".join(clauses)
