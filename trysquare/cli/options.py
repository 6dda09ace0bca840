"""The arguments that several commands share."""

from pathlib import Path

import click

from trysquare import limits

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
REPETITIONS = click.IntRange(1, limits.REPETITIONS)

scenario = click.argument("scenario", type=FILE)
output = click.option(
    "-o",
    "--output",
    type=FOLDER,
    required=True,
    help="The folder for the results, which has a folder for each matrix.",
)
config = click.option(
    "--config",
    type=FILE,
    help="This machine's settings. By default, the nearest trysquare.toml above the scenario.",
)
size = click.option(
    "--repetitions",
    type=REPETITIONS,
    help="Use the matrix with this many repetitions. By default, the scenario's number.",
)
