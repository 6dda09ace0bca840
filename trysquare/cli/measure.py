"""The commands that prepare, start and follow a measurement: `mine`, `validate`, `preview`, `run`, `watch`."""

import os
import re
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trysquare import limits
from trysquare.cli import options
from trysquare.errors import Refusal
from trysquare.render.terminal import say

if TYPE_CHECKING:
    from trysquare.experiment.request import LaunchRequest
    from trysquare.scenario.load import Scenario

_EVERY_CELL = "\0"


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click takes the cell in `--overwrite=-rule` for an option, so a mark goes before the name."""
        marked = [re.sub("^--overwrite=-", "--overwrite=\0-", word) for word in args]
        left = super().parse_args(ctx, marked)
        ctx.params["overwrite"] = tuple(name.replace("\0-", "-") for name in ctx.params["overwrite"] or ())
        return left


@click.command()
@options.scenario
@options.config
@click.option("--ping", is_flag=True, help="Also send each model one tiny request.")
def validate(scenario: Path, config: Path | None, ping: bool) -> None:
    """Check a scenario as `run` would, without measuring it.

    It spends nothing, except with --ping.

    \b
    Example:
      trysquare validate experiments/scenarios/rule.toml --ping
    """
    from trysquare.experiment import launch
    from trysquare.experiment.request import LaunchRequest
    from trysquare.scenario.load import load_scenario

    with tempfile.TemporaryDirectory() as nowhere:
        launch.validate(load_scenario(scenario, config), LaunchRequest(Path(nowhere)), ping)


@click.command(cls=_Run)
@options.scenario
@options.output
@options.config
@click.option(
    "--repetitions",
    type=options.REPETITIONS,
    help="Use this many repetitions. Each number has a matrix of its own.",
)
@click.option(
    "--concurrency", type=click.IntRange(1, limits.CONCURRENCY), help="How many runs go on at once."
)
@click.option(
    "--timeout", type=click.IntRange(1, limits.TIMEOUT), help="Stop the agent after this many seconds."
)
@click.option("--only", metavar="CELL", multiple=True, help="Measure this cell only. Repeatable.")
@click.option("--group-by-cell/--no-group-by-cell", default=None, help="Whether runs/ has a folder per cell.")
@click.option("--resume", is_flag=True, help="Keep the results, and measure only the runs that have none.")
@click.option(
    "--extend",
    is_flag=True,
    help="Reuse the results of a matrix with fewer repetitions, and measure the rest.",
)
@click.option(
    "--overwrite",
    metavar="[CELL]",
    multiple=True,
    is_flag=False,
    flag_value=_EVERY_CELL,
    help="Replace the results of every cell but a baseline, or of this one. Repeatable.",
)
@click.option(
    "--until-complete",
    "passes",
    metavar="[N]",
    type=click.IntRange(1, limits.ATTEMPTS),
    is_flag=False,
    flag_value=3,
    help="Resume until every run has a result, for at most N passes. By default, 3.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Print what would be measured and what it would cost. It writes nothing and uses no network.",
)
@click.option("--progress/--no-progress", default=True, help="Whether a terminal gets a progress bar.")
def run(
    scenario: Path,
    config: Path | None,
    resume: bool,
    extend: bool,
    overwrite: tuple[str, ...],
    passes: int | None,
    dry_run: bool,
    **asked: Any,
) -> None:
    """Run the agent as a scenario says, score the runs, and report.

    It writes the synthesis once the matrix is complete. If the matrix already has results and no option says
    what to do with them, it asks on a terminal, and overwrites them anywhere else. Give scripts --resume.

    \b
    Example:
      trysquare run experiments/scenarios/rule.toml -o experiments --resume
    """
    from trysquare.experiment import launch
    from trysquare.experiment.request import LaunchRequest, Mode
    from trysquare.scenario.load import load_scenario

    if resume + extend + bool(overwrite) > 1:
        raise click.UsageError("Give one of --resume, --extend and --overwrite.")
    loaded = load_scenario(scenario, config)
    request = LaunchRequest(passes=passes or 1, **asked)
    if overwrite:
        cells = () if _EVERY_CELL in overwrite else overwrite
        request = replace(request, mode=Mode.OVERWRITE, overwrite=cells)
    elif extend:
        request = replace(request, mode=Mode.EXTEND)
    elif not (resume or passes):
        on_a_terminal = not dry_run and sys.stdin.isatty() and sys.stdout.isatty()
        request = _choose_mode(loaded, request, ask=on_a_terminal)
    if dry_run:
        launch.show_plan(loaded, request)
    else:
        launch.launch(loaded, request)


def _choose_mode(scenario: "Scenario", request: "LaunchRequest", ask: bool) -> "LaunchRequest":
    """With results present and no flag, a terminal is asked. Elsewhere the plan announces an overwrite."""
    from trysquare.archive import layout
    from trysquare.archive.matrix import Matrix
    from trysquare.experiment.request import Mode, price_of_extending
    from trysquare.text import count, printable

    path = layout.matrix_path(request.output, scenario, request.repetitions)
    matrix = Matrix.find(path)
    results = 0
    if matrix:
        for row in (matrix.rows | matrix.held).values():
            is_reused = row.baseline and scenario.protocol.reference_repetitions
            if row.is_result and not is_reused and (not request.only or row.cell in request.only):
                results += 1
    smaller = layout.smaller_than(request.output, scenario, request.repetitions)
    if results:
        question, choices = f"{path} holds {count(results, 'result')}.", ["resume", "overwrite", "quit"]
    elif ask and smaller and not matrix:
        question = f"{smaller[-1]} holds runs of this experiment.{price_of_extending(scenario.protocol)}"
        choices = ["extend", "afresh", "quit"]
    else:
        return request
    if not ask:
        return replace(request, mode=Mode.OVERWRITE)
    try:
        answer = click.prompt(printable(question), type=click.Choice(choices))
    except click.Abort as abort:
        if isinstance(abort.__context__, KeyboardInterrupt):
            raise abort.__context__ from None
        raise Refusal("No answer.") from None
    if answer == "quit":
        raise Refusal("Nothing was measured.")
    return replace(request, mode=Mode.RESUME if answer == "afresh" else Mode(answer))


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
    from trysquare.experiment import preview
    from trysquare.scenario.load import load_scenario

    preview.preview(load_scenario(scenario, config), task, whole=full)


@click.command()
@click.argument("matrix", type=options.FOLDER)
def watch(matrix: Path) -> None:
    """Follow a measurement from another terminal.

    It shows the progress, the spend, the failures and what each agent last did, and no score. It takes no lock,
    and ends when the matrix is finished or nothing is measuring it.

    \b
    Example:
      trysquare watch experiments/rule_v1_openai_gpt-5_n10
    """
    from trysquare.experiment.watch import follow
    from trysquare.render.terminal import show_launch

    try:
        show_launch(follow(matrix))
    except KeyboardInterrupt:
        say("Stopped watching. Measuring is not affected.", error=True)
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
    from trysquare.mining.mine import mine
    from trysquare.mining.target import MiningRequest

    mine(MiningRequest(**asked))
