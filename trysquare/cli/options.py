"""The arguments that several commands share."""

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


# MERGED The project's own words, defined at the end of each `--help` that uses them.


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
    "pilot": "A small first measurement.",
    "suite": "A file of tasks.",
}


def terms_used_by(command: click.Command) -> list[str]:
    """In its own help, or else in the summaries of its subcommands."""
    if isinstance(command, click.Group):
        texts = [(each.help or "").splitlines()[0] for each in command.commands.values()]
    else:
        texts = [(command.help or "").partition("Example:")[0]]
        texts += [each.help or "" for each in command.params if isinstance(each, click.Option)]
        texts += [each.human_readable_name for each in command.params if isinstance(each, click.Argument)]
    text = " ".join(texts).lower().replace("matrices", "matrix")
    return [term for term in TERMS if re.search(rf"\b{term}s?\b", text)]


def definitions(command: click.Command) -> str | None:
    """An epilog, which `\\b` keeps click from wrapping."""
    lines = [f"  {term:<12} {TERMS[term]}" for term in terms_used_by(command)]
    return "\n".join(["\b", "Terms:", *lines]) if lines else None
