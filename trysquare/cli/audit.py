"""The commands that only read: `compare`, `parity`, `power`, `explain`, `gate` and `observe`."""

import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import click

from trysquare.cli import options
from trysquare.render.terminal import say

_MOST_TASKS = 1000
_DOLLARS = click.FloatRange(1e-6, 1e9)


@click.command()
@click.argument("a", type=options.FOLDER)
@click.argument("b", type=options.FOLDER)
def compare(a: Path, b: Path) -> None:
    """Show two matrices side by side.

    It lists every difference of set-up. It gives no verdict, since they were not measured together.

    \b
    Example:
      trysquare compare experiments/rule_v1_openai_gpt-5_n10 experiments/rule_v1_openai_gpt-5-mini_n10
    """
    from trysquare.archive.matrix import Matrix
    from trysquare.experiment.compare import compare

    say("\n".join(compare(Matrix.open(a), Matrix.open(b))))


@click.command()
@click.argument("directory", metavar="DIR", type=options.FOLDER)
@click.option("--scenario", type=options.FILE, help="Also score every patch again with its validators.")
@options.config
@click.option(
    "--smoke",
    is_flag=True,
    help="Also check that no file is missing, and that the declared model and thinking level ran.",
)
@click.option(
    "--workdir", type=options.FOLDER, help="Where --smoke looks for sessions that were not archived."
)
def parity(
    directory: Path, scenario: Path | None, config: Path | None, smoke: bool, workdir: Path | None
) -> None:
    """Check that the published figures follow from the runs.

    DIR is a matrix, or a folder of them. It also looks for known secrets. It costs no token.

    \b
    Example:
      trysquare parity experiments --smoke
    """
    from trysquare.experiment.parity import audit
    from trysquare.scenario.load import load_scenario

    audit(directory, [load_scenario(scenario, config)] if scenario else [], smoke, workdir)


@click.command()
@click.option(
    "--baseline",
    metavar="RATE",
    type=click.FloatRange(0, 1),
    help="The reference's rate of success, such as 0.3. With --at-least, the rate that you suppose a cell has.",
)
@click.option(
    "--effect", metavar="GAP", type=float, help="The true gap to look for: 0.5 is a rise from 30% to 80%."
)
@click.option("--repetitions", type=options.REPETITIONS, help="Give the chance at this many repetitions.")
@click.option(
    "--from", "pilot", metavar="MATRIX", type=options.FOLDER, help="Take rates and prices from a pilot."
)
@click.option(
    "--margin",
    metavar="GAP",
    type=click.FloatRange(0, math.inf, min_open=True, max_open=True),
    help="Give the chance that a harmless change is found no worse by this much: 0.1 is 10 points.",
)
@click.option(
    "--at-least",
    "mark",
    metavar="RATE",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Give the chance that a cell meets this pass mark: 0.8 is 80%.",
)
@click.option("--tasks", type=click.IntRange(1, _MOST_TASKS), help="The number of tasks.")
@click.option(
    "--over",
    type=click.Choice(["runs", "tasks"]),
    help="With no pilot: whether the claim is about these tasks (runs), or tasks like them (tasks).",
)
@click.option(
    "--price", metavar="USD", type=_DOLLARS, help="What one run costs. By default, as in the pilot."
)
@click.option(
    "--budget",
    metavar="USD",
    type=_DOLLARS,
    help="Say what this much can decide: in a fixed design, with `stop_early`, and with a baseline.",
)
@click.option(
    "--scenario", type=options.FILE, help="Take the cells, tasks, protocol, margin and pass marks from it."
)
@options.config
def power(
    baseline: float | None,
    effect: float | None,
    repetitions: int | None,
    pilot: Path | None,
    margin: float | None,
    mark: float | None,
    tasks: int | None,
    over: Literal["runs", "tasks"] | None,
    price: float | None,
    budget: float | None,
    scenario: Path | None,
    config: Path | None,
) -> None:
    """Work out how many runs an experiment needs, or what a budget can decide.

    It gives the chance that a true gap is established, that a harmless change passes a margin, or that a rate
    meets a pass mark, and the size that makes that chance 80%. It costs no token.

    \b
    Example:
      trysquare power --baseline 0.3 --effect 0.5 --repetitions 10
      trysquare power --price 0.60 --budget 100 --tasks 20
    """
    from trysquare.archive.matrix import Matrix
    from trysquare.experiment.advice import Query, answer, pilot_of
    from trysquare.experiment.resolve import resolve
    from trysquare.scenario.load import load_scenario

    if any(math.isnan(each or 0) for each in (baseline, effect, margin, mark, price, budget)):
        raise click.UsageError("nan is not a rate, a gap or a price.")
    if margin and effect is not None:
        raise click.UsageError("--margin is about a change with no effect. Give it or --effect, not both.")
    if mark and (margin or effect is not None):
        raise click.UsageError("--at-least is about one cell's rate. Give it without --margin and --effect.")
    if pilot and (baseline is not None or over):
        raise click.UsageError(
            "--from takes the baseline and --over from the pilot. Remove --baseline and --over, or remove --from."
        )
    if budget and repetitions:
        raise click.UsageError("--budget chooses the repetitions. Give it or --repetitions, not both.")
    if effect is not None and baseline is None and not pilot:
        raise click.UsageError("--effect is a change from a rate. Give --baseline, or a pilot with --from.")
    if effect is None and not (pilot or margin or mark or budget or scenario):
        raise click.UsageError(
            "Give --baseline and --effect, --price and --budget, or else --from, --scenario, --margin or --at-least."
        )
    declared = load_scenario(scenario, config) if scenario else None
    if declared and declared.ablation:  # Its cells are known only once the agent's files are read.
        declared = resolve(declared, online=False)
    query = Query(
        rate=baseline,
        effect=effect,
        margin=margin,
        mark=mark,
        repetitions=repetitions,
        tasks=tasks,
        over=over,
        price=price,
        budget=budget,
        pilot=pilot_of(Matrix.open(pilot)) if pilot else None,
        scenario=declared,
    )
    for line in answer(query):
        say(line)


@click.command()
@click.argument("path", metavar="MATRIX", type=options.FOLDER)
@click.option("--reference", metavar="CELL", help="Compare with this cell, not the scenario's reference.")
def explain(path: Path, reference: str | None) -> None:
    """Show what each cell's runs did differently.

    It counts what they ran, read and changed, against the reference. It costs no token, and gives no verdict.

    \b
    Example:
      trysquare explain experiments/rule_v1_openai_gpt-5_n10
    """
    from trysquare.analysis.behaviour import read_behaviours
    from trysquare.analysis.build import build_report
    from trysquare.analysis.explanation import explain
    from trysquare.archive.matrix import Matrix
    from trysquare.render.why import as_lines

    matrix = Matrix.open(path)
    report = build_report(matrix, reference)
    say("\n".join(as_lines(report, explain(report, read_behaviours(matrix)))))


@click.command()
@click.argument("matrix", type=options.FOLDER)
@click.option("--cell", "cells", metavar="CELL", multiple=True, help="Decide on this cell only. Repeatable.")
@click.option(
    "--allow",
    type=click.Choice(["undecided", "simulated"]),
    multiple=True,
    help="Exit 0 when undecided, or accept simulated results. Repeatable.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    help="`markdown` fits a pull request.",
)
@click.option(
    "--scenario", type=options.FILE, help="The scenario that was measured, if it is not beside the matrix."
)
@options.config
def gate(
    matrix: Path,
    cells: tuple[str, ...],
    allow: tuple[str, ...],
    output_format: str,
    scenario: Path | None,
    config: Path | None,
) -> None:
    """Decide whether each cell is no worse than the reference, and meets its pass marks.

    A cell is no worse if the runs show that it loses less than the scenario's margin. It meets a pass mark
    if they show that its rate is at least that. It costs no token.

    It exits 0 when every margin and mark is met, 3 when a cell is worse or below a mark, 4 when one is undecided,
    and 1 when it refuses to decide, as on an incomplete or stale matrix.

    \b
    Example:
      trysquare gate experiments/rule_v1_openai_gpt-5_n40 --format markdown
    """
    from trysquare.archive.commands import Origin
    from trysquare.experiment.conclude import gate
    from trysquare.render.gate import show

    with redirect_stdout(sys.stderr):  # A note must not end up in the Markdown or the JSON.
        decided = gate(
            matrix,
            Origin(scenario, config),
            cells,
            allow_undecided="undecided" in allow,
            allow_simulated="simulated" in allow,
        )
    show(decided, matrix, output_format)
    sys.exit(decided.status)


@click.command()
@options.scenario
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, readable=False, path_type=Path),
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="`json` is for programs.",
)
def observe(scenario: Path, paths: tuple[Path, ...], output_format: str) -> None:
    """Apply a scenario's checks to the logs of everyday use.

    PATH is a log that pi, Claude Code or Codex wrote, or a folder with logs at any depth. It prints how many
    sessions pass each check, and where each miss is. It costs no token, writes nothing, and gives no verdict.

    \b
    Example:
      trysquare observe experiments/scenarios/rules.toml ~/.claude/projects ~/.codex/sessions
    """
    from trysquare.experiment import observe as observing

    observation = observing.observe(observing.checks_in(scenario), paths)
    observing.refuse_if_empty(observation)
    is_json = output_format == "json"
    say(observing.as_json(observation) if is_json else "\n".join(observing.as_text(observation)))
