"""`gate`: a decision for a pull request."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from trysquare.cli import options


@click.command()
@click.argument("matrix", type=options.FOLDER)
@click.option("--cell", "cells", metavar="CELL", multiple=True, help="Decide on this cell only. Repeatable.")
@click.option(
    "--allow",
    type=click.Choice(["undecided", "simulated"]),
    multiple=True,
    help="Exit 0 when undecided, or accept simulated results. Repeatable.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    help="`markdown` fits a pull request.",
)
@click.option(
    "--scenario", type=options.FILE, help="The scenario that was measured, if it is not beside the matrix."
)
@options.config
def gate(
    matrix: Path,
    cells: tuple[str, ...],
    allow: tuple[str, ...],
    output_format: str,
    scenario: Path | None,
    config: Path | None,
) -> None:
    """Decide whether each cell is no worse than the reference.

    A cell is no worse if the runs show that it loses less than the scenario's margin. It costs no token.

    It exits 0 when every cell is no worse, 3 when one is worse, 4 when one is undecided, and 1 when it
    refuses to decide, as on an incomplete or stale matrix.

    \b
    Example:
      trysquare gate experiments/rule_v1_openai_gpt-5_n40 --format markdown
    """
    from trysquare.archive.locate import Origin
    from trysquare.experiment.gate import gate
    from trysquare.render.gate import show

    with redirect_stdout(sys.stderr):  # A note must not end up in the Markdown or the JSON.
        decided = gate(
            matrix,
            Origin(scenario, config),
            cells,
            allow_undecided="undecided" in allow,
            allow_simulated="simulated" in allow,
        )
    show(decided, matrix, output_format)
    sys.exit(decided.status)
