"""`trysquare init --from-rules` writes a scenario that measures each rule of an agent's instructions."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trysquare.agents.registry import AGENTS
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.experiment.planning.guards import PLACEHOLDER
from trysquare.project.drafts import Draft, draft_checks
from trysquare.project.init import Project
from trysquare.project.model_drafts import add_model_drafts
from trysquare.project.proposals import FoundSetUp, find_set_ups, propose
from trysquare.project.rules import Rule, read_rules
from trysquare.project.spelling import as_toml, check_table, free_name, key_lines
from trysquare.project.wording import terms
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.load import read_suite, suite_path
from trysquare.scenario.schema import ScenarioFile
from trysquare.scenario.tables import read_table
from trysquare.text import count, first_few, one_line, printable, read_text
from trysquare.workspace.repository import Repository, tree_of_folder

_NAME = "rules"
_USUAL_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.override.md", "AGENTS.md")
_RUNS_A_CELL = 20
_USD_A_RUN = 0.5
_WITH_NO_DRAFT = "changed_something"
_PROMPT = "rules/first.md"
_SET_UP_KEYS = {"setup", "setup_once", "services", "path", "artefacts"}
_YOUR_TASKS = f"""
# Write a task that gives your rules a chance to apply.
# Several are better: add a table for each, and lower `repetitions`.
[tasks.first]
prompt = "{_PROMPT}"\
"""
_GUESSES = """
# These are guesses, so they are off. Each rule may have a condition that its check lacks, or may only list a command.
# To turn one on, remove the # at the start of its lines, and correct it.
"""
_MOST_LISTED = 10


def write_from_rules(folder: Path, file: Path | None, describe: bool) -> None:
    """With `describe`, a scenario that exists is kept, and gains a model's drafts."""
    project = Project.around(folder)
    if not (describe and project.scenario(_NAME).exists()):
        _write_scenario(project, file)
    if describe:
        add_model_drafts(project.scenario(_NAME), project.commit)


def _write_scenario(project: Project, file: Path | None) -> None:
    tree = tree_of_folder(project.root)
    set_up, name = _find_instructions(project, tree, file)
    read_text(project.root / name)  # It refuses a file that is not text.
    rules = read_rules(tree, name, set_up.files)
    if not rules:
        raise Refusal(
            f"{project.root / name} has no list item and no paragraph, so it holds no rule to measure."
        )
    if all(rule.file != name for rule in rules):  # Such as a CLAUDE.md that only imports AGENTS.md.
        name = rules[0].file

    drafted, guessed, unchecked = _draft(rules, tree)
    tasks = _find_tasks(project)
    repetitions = max(1, round(_RUNS_A_CELL / tasks.number))
    runs = 2 * tasks.number * repetitions
    max_cost = max(runs, 2 * _RUNS_A_CELL) * _USD_A_RUN
    scenario = project.scenario(_NAME)
    values = {
        "TITLE": as_toml(f"Which rules of {printable(name)} does the agent follow?"),
        "TASKS": tasks.tables,
        "AGENT": set_up.agent,
        "AGENT_VERSION": str(AGENTS[set_up.agent].default_version),
        "REPETITIONS": str(repetitions),
        "MAX_COST": str(max_cost),
        "ROOT": as_toml(os.path.relpath(project.root, scenario.resolve().parent)),
        "CRITERION": _criterion(drafted),
        "UNCHECKED": "".join(f"  {as_toml(rule.text)},  # {rule.place}\n" for rule in unchecked),
        "CHECKS": "".join(each.table for each in drafted),
        "GUESSES": _commented_out(guessed),
    }
    project.add_scenario(_NAME, values, tasks.files)

    _list_rules(name, len(rules), drafted, guessed, unchecked)
    if unchecked:
        again = command_line("trysquare", "init", project.folder, "--from-rules", "--describe")
        note(
            f"Write checks for those that matter, or name your model in [agent] and have it draft them:\n  {again}"
        )
    on_commit = [
        each.name for each in drafted if each.draft.conditions.get("when", {}).get("ran") == "git commit"
    ]
    if on_commit:
        note(
            f"Only a run that commits is judged by {first_few(on_commit)}, so have your tasks ask for a commit."
        )
    note(f"{tasks.summary} It makes {runs} runs on {set_up.agent}, and starts none past ${max_cost:.0f}.")
    project.invite_to_rehearse(_NAME)


@dataclass(frozen=True)
class _Named:
    """A draft, with its name in the scenario."""

    name: str
    draft: Draft
    rule: Rule

    @property
    def table(self) -> str:
        return check_table(self.name, self.draft.conditions, self.rule.text, self.rule.place)


def _draft(rules: Sequence[Rule], tree: FileTree) -> tuple[list[_Named], list[_Named], list[Rule]]:
    """Returns the sure drafts, the guesses that repeat no other draft, and the rules with no sure draft."""
    drafts, unchecked = [], []
    for rule in rules:
        found = draft_checks(rule, tree.names)
        drafts += [(draft, rule) for draft in found]
        if not any(draft.is_sure for draft in found):
            unchecked.append(rule)
    sure: list[_Named] = []
    guesses: list[_Named] = []
    for draft, rule in sorted(drafts, key=lambda each: not each[0].is_sure):
        named = _Named(free_name(draft.name, [each.name for each in sure + guesses]), draft, rule)
        if draft.is_sure:
            sure.append(named)
        elif all(draft.conditions != each.draft.conditions for each in sure + guesses):
            guesses.append(named)
    return sure, guesses, unchecked


def _commented_out(guesses: Sequence[_Named]) -> str:
    if not guesses:
        return ""
    tables = "".join(each.table for each in guesses)
    return _GUESSES + re.sub(r"(?m)^(?=.)", "# ", tables)


def _find_instructions(project: Project, tree: FileTree, file: Path | None) -> tuple[FoundSetUp, str]:
    """Returns the file's path in the repository, and the set-up of the agent that loads it and the most besides."""
    set_ups = find_set_ups(tree, project.scenario(_NAME))
    set_ups.sort(key=lambda each: -len(set(each.files) - tree.links))
    names: Sequence[str] = _USUAL_FILES
    if file:
        if not file.is_file():
            raise Refusal(
                f"{file} is not a file. Name your instructions, or leave the name out for AGENTS.md."
            )
        # Its own name is kept, since an agent may load a link and not its target.
        place = file.parent.resolve() / file.name
        if not place.is_relative_to(project.root.resolve()):
            raise Refusal(
                f"{file} is outside {project.root}. Name a file of the repository that is measured."
            )
        names = [place.relative_to(project.root.resolve()).as_posix()]
    for set_up in set_ups:
        for name in names:
            if name in set_up.files:
                return set_up, name
    for name in names:
        if os.path.lexists(project.root / name):
            raise Refusal(
                f"No agent would be given {project.root / name}, so its rules cannot be measured. They must be in an "
                "AGENTS.md or a CLAUDE.md that git does not ignore, or in a file of the repository that one imports."
            )
    raise Refusal(
        f"{project.root} has no AGENTS.md and no CLAUDE.md. Write your rules in one, and try again."
    )


@dataclass(frozen=True)
class _Tasks:
    tables: str
    number: int
    summary: str
    files: dict[str, str]


def _find_tasks(project: Project) -> _Tasks:
    """Takes the suite of another scenario on this repository, or else only its way to set a tree up."""
    keys: dict[str, Any] = {}
    for path in sorted(project.scenario(_NAME).parent.glob("*.toml")):
        with suppress(Refusal):  # Not every such file is a scenario.
            other = read_table(path, ScenarioFile)
            if other.task.repo != project.repo:
                continue
            suite = suite_path(path, other)
            number = len(read_suite(suite)) if suite else 0
            if number:
                keys = other.task.model_dump(exclude_unset=True, exclude={"agent_files"})
                tables = f"[task]  # As in {printable(path.name)}.\n{key_lines(keys)}".rstrip()
                return _Tasks(
                    tables, number, f"The scenario takes the {count(number, 'task')} of {suite}.", {}
                )
            keys = keys or other.task.model_dump(exclude_unset=True, include=_SET_UP_KEYS)

    beside = project.scenario(_NAME).parent
    in_project = beside.relative_to(project.folder).as_posix()
    files = {f"{in_project}/{_PROMPT}": f"{PLACEHOLDER}\n"}
    if not keys:
        proposal = propose(Repository(project.root), project.commit)
        files[f"{in_project}/rules/setup.sh"] = proposal.script
        keys = {
            "setup": "rules/setup.sh",
            "setup_once": True,
            "path": list(proposal.path),
            "artefacts": ["__pycache__", "*.pyc", ".pytest_cache", "node_modules"],
        }
    keys = {"repo": project.repo, "etalon": project.commit, **keys}
    tables = f"[task]  # Check that `setup` installs the programs that your rules name.\n{key_lines(keys)}{_YOUR_TASKS}"
    return _Tasks(tables, 1, f"Write a task for the scenario in {beside / _PROMPT}.", files)


def _criterion(drafted: Sequence[_Named]) -> str:
    """Prefers a check that every run answers."""
    for each in drafted:
        if each.draft.conditions.get("when", {"changed": "*"}) == {"changed": "*"}:
            return each.name
    return _WITH_NO_DRAFT


def _list_rules(
    file: str, total: int, drafted: Sequence[_Named], guessed: Sequence[_Named], unchecked: Sequence[Rule]
) -> None:
    lines = [f"{file} has {count(total, 'rule')}: {total - len(unchecked)} with a draft check."]
    for each in drafted:
        lines.append(f"{each.name}: {one_line(each.rule.text, 90)}")
    note("\n  ".join(lines))
    if guessed:
        lines = [f"{each.name}: {one_line(each.rule.text, 90)}" for each in guessed]
        _list_some(
            f"Guessed, and off until you turn them on at the scenario's end: {count(len(lines), 'check')}.",
            lines,
        )
    with_a_guess = {each.rule for each in guessed}
    others = [rule for rule in unchecked if rule not in with_a_guess]
    if others:
        # Much of a file only describes the project, so the rules that ask for something come first.
        others.sort(key=lambda rule: not re.search(r"\b(always|never|must) ", terms(rule.text.lower())))
        lines = [f"{rule.place}: {one_line(rule.text, 90)}" for rule in others]
        _list_some(f"No check, and so not measured: {count(len(others), 'rule')}.", lines)


def _list_some(title: str, lines: list[str]) -> None:
    if len(lines) > _MOST_LISTED:
        lines = [*lines[:_MOST_LISTED], f"and {len(lines) - _MOST_LISTED} more in the scenario"]
    note("\n  ".join([title, *lines]))
