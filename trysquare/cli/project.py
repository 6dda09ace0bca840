"""The commands for a project as a whole: `init`, `doit`, `ci`, `site`, `export` and `schema`."""

import gc
import json
import sys
from pathlib import Path
from typing import Any

import click

from trysquare.cli import options
from trysquare.render.terminal import say


@click.command()
@click.argument("directory", metavar="[DIR]", type=options.FOLDER, default=".")
@click.option("--demo", is_flag=True, help="Write the demo, which needs no key.")
@click.option("--from-history", is_flag=True, help="Write a scenario whose tasks come from past commits.")
@click.option(
    "--from-rules",
    metavar="[FILE]",
    is_flag=False,
    flag_value="",
    help="Write a scenario with a check for each rule of FILE. By default, AGENTS.md or CLAUDE.md.",
)
@click.option(
    "--describe",
    is_flag=True,
    help="With --from-rules: have that scenario's model draft the missing checks. It spends tokens.",
)
@click.option(
    "--from-skill",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Write a scenario from the trigger queries or the tasks in a skill's evals/.",
)
def init(
    directory: Path,
    demo: bool,
    from_history: bool,
    from_rules: str | None,
    describe: bool,
    from_skill: Path | None,
) -> None:
    """Start a project: a scenario, a config, doit tasks and a site.

    It overwrites nothing. The project starts on a scripted model, so it runs with no key.

    \b
    Example:
      trysquare init
    """
    from trysquare.project.init import write_demo, write_from_history, write_starter

    kinds = {
        "--demo": demo,
        "--from-history": from_history,
        "--from-rules": from_rules is not None,
        "--from-skill": from_skill is not None,
    }
    given = [option for option, is_given in kinds.items() if is_given]
    if len(given) > 1:
        raise click.UsageError(f"Give one of {' and '.join(given)}.")
    if describe and from_rules is None:
        raise click.UsageError("--describe drafts checks for rules. Give --from-rules too.")
    if demo:
        write_demo(directory)
    elif from_history:
        write_from_history(directory)
    elif from_rules is not None:
        from trysquare.project.from_rules import write_from_rules

        write_from_rules(directory, Path(from_rules) if from_rules else None, describe)
    elif from_skill is not None:
        from trysquare.project.from_skill import write_from_skill

        write_from_skill(directory, from_skill)
    else:
        write_starter(directory)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
def doit(words: tuple[str, ...]) -> None:
    """Run doit, the task runner, with trysquare's own Python.

    Use it when `doit` is not on PATH, as after an install with pipx.

    \b
    Example:
      trysquare doit run
    """
    from doit.doit_cmd import DoitMain

    sys.exit(DoitMain().run(list(words)))


@click.command()
@click.argument("step", metavar="STEP", type=click.Choice(["preview", "measure", "report"]))
@click.option(
    "--experiments",
    metavar="FOLDER",
    envvar="EXPERIMENTS",
    default="experiments",
    help="What is taken from the base branch. By default, experiments.",
)
@click.option(
    "--scenario",
    metavar="FILE",
    envvar="SCENARIO",
    default="gate/pull-request.toml",
    help="The scenario, in that folder. By default, gate/pull-request.toml.",
)
@click.option(
    "--cell", metavar="CELL", envvar="CELL", default="pr", help="The pull request's cell. By default, pr."
)
@click.option(
    "--label",
    metavar="LABEL",
    envvar="LABEL",
    default="measure-agent",
    help="The label that has a draft measured. By default, measure-agent.",
)
@click.option(
    "--allow",
    type=click.Choice(["undecided", "simulated"]),
    envvar="ALLOW",
    multiple=True,
    help="As for `gate`. Repeatable.",
)
@click.option(
    "--reuse-reference/--no-reuse-reference",
    envvar="REUSE_REFERENCE",
    default=True,
    help="With no baseline: whether the reference's runs are kept when the pull request's cell changes.",
)
def ci(step: str, **settings: Any) -> None:
    """Take one step of the GitHub workflow that gates pull requests.

    `preview` takes the experiment from the base branch, fetches earlier runs, and posts the free preview.
    `measure` pays for the runs that are missing, and exits as `gate` does. Outside a pull request it measures the
    baseline. `report` updates the comment, builds the site, and asks for a baseline if none stands.

    Each option may be a variable instead, such as REUSE_REFERENCE.

    \b
    Example:
      trysquare ci preview
    """
    from trysquare.project.github import Job
    from trysquare.project.workflow import Workflow

    workflow = Workflow(Job.from_environment(), **settings)
    if step == "preview":
        workflow.preview()
    elif step == "measure":
        sys.exit(workflow.measure())
    else:
        workflow.report()
        if workflow.has_a_comparison:
            from trysquare.site.build import build_site

            build_site(workflow.runs, workflow.artifact / "site", None)


@click.command()
@click.argument("directory", metavar="DIR", type=options.FOLDER)
@click.option("--out", metavar="FOLDER", type=options.FOLDER, required=True, help="Where the pages go.")
@click.option("--source", type=options.FOLDER, help="Your own Sphinx project. By default, a packaged one.")
def site(directory: Path, out: Path, source: Path | None) -> None:
    """Build the website of every matrix under DIR.

    \b
    Example:
      trysquare site experiments --out public --source site
    """
    gc.set_threshold(200_000)  # Most of what a build allocates stays, so frequent collections find nothing.
    from trysquare.site.build import build_site

    build_site(directory, out, source)


@click.command()
@click.argument("matrix", type=options.FOLDER)
@click.option(
    "--format",
    type=click.Choice(["atif"]),
    default="atif",
    expose_value=False,
    help="`atif` is the Agent Trajectory Interchange Format.",
)
@click.option("--out", metavar="DIR", type=options.FOLDER, required=True, help="Where the files go.")
def export(matrix: Path, out: Path) -> None:
    """Write each run's session as a trajectory, for other tools.

    Each result gives `<run id>.json`, with its messages, its tool calls and its total of tokens. Keys, accounts and
    the machine's paths are masked. It costs no token.

    \b
    Example:
      trysquare export experiments/rule_v1_openai_gpt-5_n10 --format atif --out trajectories
    """
    from trysquare.site.export import export_trajectories

    export_trajectories(matrix, out)


@click.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for editors.

    \b
    Example:
      trysquare schema > experiments/scenarios/scenario.schema.json
    """
    from trysquare.agents.registry import AGENTS
    from trysquare.scenario.schema import ScenarioFile, json_schema

    say(json.dumps(json_schema(ScenarioFile, AGENTS), indent=2))
