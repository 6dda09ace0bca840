"""`compare`, `parity` and `power`: reading archives."""

from pathlib import Path

import click

from trysquare.cli import options
from trysquare.render.terminal import say


@click.command()
@click.argument("a", type=options.FOLDER)
@click.argument("b", type=options.FOLDER)
def compare(a: Path, b: Path) -> None:
    """Show two matrices side by side, with every difference of set-up and no verdict.

    \b
    Example:
      trysquare compare experiments/rule_v1_openai_gpt-5_n10 experiments/rule_v1_openai_gpt-5-mini_n10
    """
    from trysquare.archive.matrix import Matrix
    from trysquare.experiment.audit.compare import compare

    say("\n".join(compare(Matrix.open(a), Matrix.open(b))))


@click.command()
@click.argument("directory", metavar="DIR", type=options.FOLDER)
@click.option("--scenario", type=options.FILE, help="Also score every patch again with its validators.")
@options.config
@click.option("--smoke", is_flag=True, help="Also check that files are whole and that what ran was declared.")
@click.option(
    "--workdir", type=options.FOLDER, help="Where --smoke looks for sessions that were not archived."
)
def parity(
    directory: Path, scenario: Path | None, config: Path | None, smoke: bool, workdir: Path | None
) -> None:
    """Audit a matrix, or a folder of them, for free.

    \b
    Example:
      trysquare parity experiments --smoke
    """
    from trysquare.experiment.audit.parity import audit
    from trysquare.scenario.load import load_scenario

    audit(directory, [load_scenario(scenario, config)] if scenario else [], smoke, workdir)


@click.command()
@click.option(
    "--baseline", metavar="RATE", type=click.FloatRange(0, 1), help="The reference's rate, such as 0.3."
)
@click.option("--effect", metavar="GAP", type=float, help="The gap to establish: 0.5 takes 30% to 80%.")
@click.option("--repetitions", type=options.REPETITIONS, help="The size to give the chance for.")
@click.option(
    "--from", "pilot", metavar="MATRIX", type=options.FOLDER, help="Take rates and prices from a pilot."
)
def power(baseline: float | None, effect: float | None, repetitions: int | None, pilot: Path | None) -> None:
    """Give the chance of establishing an effect, and the repetitions that it takes.

    \b
    Example:
      trysquare power --baseline 0.3 --effect 0.5 --repetitions 10
    """
    from trysquare.archive.matrix import Matrix
    from trysquare.experiment.audit import sizing

    if pilot and baseline is None:
        lines = sizing.from_pilot(Matrix.open(pilot), effect, repetitions)
    elif not pilot and baseline is not None and effect is not None:
        lines = sizing.from_rates(baseline, effect, repetitions)
    else:
        raise click.UsageError("Give --baseline and --effect, or else --from.")
    for line in lines:
        say(line)
