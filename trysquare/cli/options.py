"""The arguments that several commands share."""

from pathlib import Path

import click

from trysquare import limits

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
REPETITIONS = click.IntRange(1, limits.REPETITIONS)

scenario = click.argument("scenario", type=FILE)
output = click.option(
    "-o", "--output", type=FOLDER, required=True, help="The folder that holds the matrices."
)
config = click.option("--config", type=FILE, help="The config. By default, the nearest trysquare.toml above.")
size = click.option("--repetitions", type=REPETITIONS, help="Which matrix, if not the scenario's own size.")
