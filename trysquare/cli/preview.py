"""`preview`."""

from pathlib import Path

import click

from trysquare.cli import options


@click.command()
@options.scenario
@options.config
@click.option("--task", metavar="NAME", help="The task to start the agents on. By default, the first.")
@click.option("--full", is_flag=True, help="Show every changed line, whole.")
def preview(scenario: Path, config: Path | None, task: str | None, full: bool) -> None:
    """Show what each cell changes in what the model is sent.

    It compares each cell's first request with the reference's. It costs no token.

    \b
    Example:
      trysquare preview experiments/scenarios/rule.toml
    """
    from trysquare.experiment.set_up import preview
    from trysquare.scenario.load import load_scenario

    preview.preview(load_scenario(scenario, config), task, whole=full)
