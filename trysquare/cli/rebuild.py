"""`rebuild`: making a matrix whole again from its runs."""

from pathlib import Path

import click

from trysquare.cli import options


@click.command()
@click.argument("directory", metavar="DIR", type=options.FOLDER)
@click.option(
    "--scenario", type=options.FILE, help="The scenario that was measured, if it is not beside the matrix."
)
@options.config
def rebuild(directory: Path, scenario: Path | None, config: Path | None) -> None:
    """Repair a matrix after a git merge or a lost file.

    It writes state.json, measures.json and the tables again from the runs' own folders. It costs no token.

    \b
    Example:
      trysquare rebuild experiments/rule_v1_openai_gpt-5_n10
    """
    from trysquare.archive.locate import scenario_of
    from trysquare.experiment.rebuild import rebuild

    rebuild.rebuild(directory, scenario_of(directory, scenario, config))
