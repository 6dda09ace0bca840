"""`explain`: what a cell's runs did that the reference's did not."""

from pathlib import Path

import click

from trysquare.cli import options
from trysquare.render.terminal import say


@click.command()
@click.argument("path", metavar="MATRIX", type=options.FOLDER)
@click.option("--reference", metavar="CELL", help="Compare with this cell, not the scenario's reference.")
def explain(path: Path, reference: str | None) -> None:
    """Show what each cell's runs did differently.

    It counts what they ran, read and changed, against the reference. It costs no token, and gives no verdict.

    \b
    Example:
      trysquare explain experiments/rule_v1_openai_gpt-5_n10
    """
    from trysquare.analysis.build import build_report
    from trysquare.analysis.why.behaviour import read_behaviours
    from trysquare.analysis.why.explanation import explain
    from trysquare.archive.matrix import Matrix
    from trysquare.render.why import as_lines

    matrix = Matrix.open(path)
    report = build_report(matrix, reference)
    say("\n".join(as_lines(report, explain(report, read_behaviours(matrix)))))
