"""The project's own words, defined at the end of each `--help` that uses them."""

import re

import click

TERMS = {
    "scenario": "The TOML file that states an experiment.",
    "cell": "One of the set-ups of the agent that are compared.",
    "reference": "The set-up that the others are compared with.",
    "matrix": "All the runs of an experiment, and the folder that holds them.",
    "synthesis": "The report of a finished experiment.",
    "validator": "What scores a run: a script, tests, a model or a person.",
    "judge": "A model that scores the runs.",
    "gap": "The difference between the scores of two set-ups.",
    "established": "Said of a difference whose 95% interval excludes zero.",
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
