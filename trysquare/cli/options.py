"""What the commands share: arguments, and the definitions at the end of their `--help`."""

import re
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


# The project's own words. Each `--help` defines those that it uses.
TERMS = {
    "scenario": "The TOML file that states an experiment.",
    "cell": "One of the set-ups of the agent that are compared.",
    "reference": "The set-up that the others are compared with.",
    "matrix": "All the runs of an experiment, and the folder that holds them.",
    "synthesis": "The report of a finished experiment.",
    "validator": "What scores a run: a script, tests, a model or a person.",
    "judge": "A model that scores the runs.",
    "gap": "The difference between the scores of two set-ups.",
    "established": f"Said of a difference whose {limits.CONFIDENCE_LEVEL:.0%} interval excludes zero.",
    "verdict": "Whether a difference is larger than chance would give.",
    "margin": "The loss that you would accept.",
    "pass mark": "The least share of the runs in which something must hold.",
    "pilot": "A small first measurement.",
    "suite": "A file of tasks.",
}


def definitions(command: click.Command) -> str | None:
    """Makes the epilog that defines the terms in a command's help, or in a group's summaries of its commands."""
    texts = []
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            texts.append((subcommand.help or "").splitlines()[0])
    else:
        texts.append((command.help or "").partition("Example:")[0])
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                texts.append(parameter.help or "")
            else:
                texts.append(parameter.human_readable_name)
    text = " ".join(texts).lower().replace("matrices", "matrix")

    lines = []
    for term, meaning in TERMS.items():
        if re.search(rf"\b{term}s?\b", text):
            lines.append(f"  {term:<12} {meaning}")
    if not lines:
        return None
    return "\n".join(["\b", "Terms:", *lines])  # `\b` keeps click from wrapping the lines.
