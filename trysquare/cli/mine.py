"""`mine`."""

from typing import Any

import click

from trysquare import limits
from trysquare.cli import options


@click.command()
@options.scenario
@options.config
@click.option("--ref", metavar="REF", default="HEAD", help="The commit to go back from. By default, HEAD.")
@click.option("--since", metavar="DATE", type=click.DateTime(), help="Stop at this date, such as 2025-01-31.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, limits.TASKS),
    default=20,
    help="Stop once the suite holds this many tasks. By default, 20.",
)
@click.option(
    "--issues",
    is_flag=True,
    help="Start each prompt with the issue that its commit closes, read through `gh`.",
)
@click.option(
    "--describe", is_flag=True, help="Have the scenario's model write each prompt. It spends tokens."
)
@click.option("--progress/--no-progress", default=True, help="Whether a terminal gets a progress bar.")
def mine(**asked: Any) -> None:
    """Find tasks in the repository's history.

    A task is a past commit whose tests fail before it and pass after it. Each is added to the scenario's suite.

    \b
    Example:
      trysquare mine experiments/scenarios/history.toml --limit 30
    """
    from trysquare.experiment.mining.mine import mine
    from trysquare.experiment.mining.target import MiningRequest

    mine(MiningRequest(**asked))
