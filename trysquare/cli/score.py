"""The commands that work on runs that are already paid for: `render`, `replay`, `form` and `rebuild`."""

from pathlib import Path

import click

from trysquare.cli import options


@click.command()
@options.scenario
@options.output
@options.config
@options.size
@click.option("--reference", metavar="CELL", help="Also write a synthesis with this cell as the reference.")
@click.option(
    "--html", is_flag=True, help="Also write a page for each session. The matrix may be incomplete."
)
def render(
    scenario: Path,
    output: Path,
    config: Path | None,
    repetitions: int | None,
    reference: str | None,
    html: bool,
) -> None:
    """Write the synthesis again from the recorded scores.

    \b
    Example:
      trysquare render experiments/scenarios/rule.toml -o experiments --reference rule
    """
    from trysquare.archive.layout import matrix_path
    from trysquare.experiment import conclude
    from trysquare.scenario.load import load_scenario

    loaded = load_scenario(scenario, config)
    conclude.render(loaded, matrix_path(output, loaded, repetitions), reference, html)


@click.command()
@click.argument("directory", metavar="DIR", type=options.FOLDER)
@click.option("--scenario", type=options.FILE, required=True, help="The scenario that was measured.")
@options.config
@click.option("--rescore", is_flag=True, help="Run the scripts and the tests again. It costs no token.")
@click.option(
    "--rejudge", is_flag=True, help="Call the judge again, where it failed or has changed. It spends tokens."
)
def replay(directory: Path, scenario: Path, config: Path | None, rescore: bool, rejudge: bool) -> None:
    """Score runs again, or restore their files to debug a validator.

    DIR is a matrix, or the folder of one run. Without --rescore or --rejudge, it restores the repository as each
    run left it, with the context.json that a validator gets, and prints where they are.

    \b
    Example:
      trysquare replay experiments/rule_v1_openai_gpt-5_n10 --scenario experiments/scenarios/rule.toml --rescore
    """
    from trysquare.experiment import rescore as rescoring
    from trysquare.scenario.load import load_scenario

    loaded = load_scenario(scenario, config)
    matrix, runs = rescoring.find_runs(directory, loaded)
    if rescore or rejudge:
        scripts = rescoring.Scripts.ALL if rescore else rescoring.Scripts.NONE
        rescoring.rescore(loaded, matrix, runs, scripts=scripts, judges=rejudge)
    else:
        rescoring.lay_out_runs(loaded, matrix, runs)


@click.command()
@options.scenario
@options.output
@options.config
@options.size
@click.option("--ingest", type=options.FILE, help="Record the answers in this form.")
def form(
    scenario: Path, output: Path, config: Path | None, repetitions: int | None, ingest: Path | None
) -> None:
    """Write the form in which a person scores runs, or read it back.

    The form does not show which cell a run belongs to.

    \b
    Example:
      trysquare form experiments/scenarios/rule.toml -o experiments --ingest filled.toml
    """
    from trysquare.archive.layout import matrix_path
    from trysquare.experiment.conclude import fill_form
    from trysquare.scenario.load import load_scenario

    loaded = load_scenario(scenario, config)
    fill_form(loaded, matrix_path(output, loaded, repetitions), ingest)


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
    from trysquare.archive.commands import scenario_of
    from trysquare.experiment import rebuild

    rebuild.rebuild(directory, scenario_of(directory, scenario, config))
