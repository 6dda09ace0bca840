"""`init --from-skill` turns the evals that come with a skill into scenarios.

Trigger queries and judged tasks get a scenario each, since the turn cap of the first would cut the second short,
and the judge of the second would be paid for every query.
"""

import json
import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trysquare import limits
from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.globs import literally
from trysquare.project.init import SCENARIOS, TEMPLATES, Project, head_around
from trysquare.project.spelling import as_toml
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load_arms import front_matter
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import DEFAULT_AGENT
from trysquare.scenario.tables import at
from trysquare.text import count, one_line, read_text

_AGENT_BY_FOLDER = {".claude": "claude-code", ".codex": "codex"}
_SKILLS_IN_A_TREE = {"pi": ".pi/skills", "claude-code": ".claude/skills", "codex": ".agents/skills"}
_OF_A_PROJECT = (
    "experiments",
    "site",
    "dodo.py",
    FILE_NAME,
    ".doit.db*",
    ".venv",
    ".github",
    ".gitignore",
    ".gitattributes",
)


@dataclass(frozen=True)
class Eval:
    """A task for a judge. `files` gives the source of each input file, by its path in the agent's tree."""

    prompt: str
    expectations: list[str]
    files: dict[str, Path]


@dataclass
class Evals:
    """All that a skill's `evals/` folder holds."""

    queries: dict[str, bool] = field(default_factory=dict)
    """Whether each should trigger the skill."""
    tasks: dict[str, Eval] = field(default_factory=dict)


def write_from_skill(folder: Path, skill: Path) -> None:
    """Writes `skill.toml`. If the skill has both kinds of evals, the judged tasks go in `skill-evals.toml`."""
    given = Path(os.path.abspath(skill.parent if skill.name == "SKILL.md" else skill))
    skill, agent = given.resolve(), _AGENT_BY_FOLDER.get(given.parent.parent.name, DEFAULT_AGENT)
    names = _names_of(skill)
    evals = read_evals(skill)
    templates = {}
    if evals.queries:
        templates["skill"] = "skill-triggers.toml"
    if evals.tasks:
        templates["skill-evals" if evals.queries else "skill"] = "skill-evals.toml"

    project, values, files = _starting_point(folder, skill)
    home = project.scenario("skill").parent
    # A set-up that was written for another skill would leave this one's evals in the agent's tree.
    for path in (*map(project.scenario, templates), home / "skill"):
        if os.path.lexists(path):
            raise Refusal(f"{path} exists, and was not overwritten. To start again, rename or remove it.")
    for name, template in templates.items():
        files[f"{SCENARIOS}/{name}.toml"] = (TEMPLATES / template).read_text("utf-8")
    values |= _skill_values(skill, names, agent, folder.resolve())
    values["TRIGGERS"] = _trigger_tables(evals.queries, values["SKILL_NAMES"])
    values["EVALS"] = _eval_tables(evals.tasks, home.resolve())
    project.add_scenario("skill", values, files)

    for name, template in templates.items():
        if template == "skill-triggers.toml":
            wanted = sum(evals.queries.values())
            unwanted = len(evals.queries) - wanted
            note(
                f"{name}.toml asks {wanted} that should trigger {skill.name}, and {unwanted} that should not."
            )
        else:
            note(
                f"{name}.toml has a judge score {count(len(evals.tasks), 'task')}, with the skill and without."
            )
        project.invite_to_rehearse(name)


# Reading the skill.


def _names_of(skill: Path) -> list[str]:
    """Some agents know a skill by its folder, and others by the name in its header."""
    manifest = skill / "SKILL.md"
    if not manifest.is_file():
        raise Refusal(f"{skill} holds no SKILL.md. Name the folder of a skill.")
    header, _ = front_matter(Materials(skill).text_file(manifest), "description")
    name = header.get("name")
    if isinstance(name, str) and name.strip() and name != skill.name:
        return [skill.name, name]
    return [skill.name]


def read_evals(skill: Path) -> Evals:
    """Reads the JSON files at the top of `evals/`, and tells the two kinds apart by their shape."""
    evals = Evals()
    for path in sorted(skill.glob("evals/*.json")):
        try:
            content = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise Refusal(f"{path} is not valid JSON: {error}. Mend it, or move it out of evals/.") from None
        if isinstance(content, list) and any(map(_looks_like_a_query, content)):
            for number, entry in enumerate(content, 1):
                with at(f"{path}: entry {number}"):
                    _add_query(evals.queries, entry)
        elif isinstance(content, dict) and isinstance(content.get("evals"), list):
            for number, entry in enumerate(content["evals"], 1):
                with at(f"{path}: eval {number}"):
                    _add_task(evals.tasks, entry, number, skill)
        else:
            note(f'Passed over {path}: it is no list of queries, and has no list "evals".')
    if not (evals.queries or evals.tasks):
        raise Refusal(
            f"{skill / 'evals'} holds no evals. Write a JSON file there, such as triggers.json with "
            '[{"query": "...", "should_trigger": true}], or evals.json with '
            '{"evals": [{"id": 1, "prompt": "...", "expectations": ["..."]}]}.'
        )
    if max(len(evals.queries), len(evals.tasks)) > limits.TASKS:
        raise Refusal(
            f"{skill / 'evals'} has over {limits.TASKS} entries, which no scenario takes. Remove some."
        )
    return evals


def _looks_like_a_query(entry: object) -> bool:
    return isinstance(entry, dict) and ("query" in entry or "should_trigger" in entry)


def _add_query(queries: dict[str, bool], entry: object) -> None:
    """A query that is given twice is one task, so that it does not weigh double."""
    if not isinstance(entry, dict):
        raise Refusal('expected {"query": "...", "should_trigger": true}.')
    query, should_trigger = _text(entry.get("query"), "query"), entry.get("should_trigger")
    if not isinstance(should_trigger, bool):
        raise Refusal('"should_trigger" must be true or false, without quotes.')
    if queries.setdefault(query, should_trigger) != should_trigger:
        raise Refusal(f'"{one_line(query, 60)}" both should and should not trigger the skill. Keep one.')


def _add_task(tasks: dict[str, Eval], entry: object, number: int, skill: Path) -> None:
    if not isinstance(entry, dict):
        raise Refusal('expected {"id": 1, "prompt": "...", "expectations": ["..."]}.')
    identity = re.sub(r"\W+", "-", str(entry.get("id", number)).lower(), flags=re.ASCII).strip("-")
    name = f"eval-{identity[:60] or number}"
    if name in tasks:
        raise Refusal(f'another eval is the task "{name}" too. Give this one another "id".')

    expectations = []
    if entry.get("expected_output"):
        expectations.append(f"The outcome is: {_text(entry['expected_output'], 'expected_output')}")
    for key in ("expectations", "assertions"):
        for item in _listed(entry, key):
            words = item.get("text") or item.get("description") if isinstance(item, dict) else item
            expectations.append(_text(words, key))
    if not expectations:
        raise Refusal('a judge has nothing to go by. Add "expectations", a list of sentences.')

    prompt = _text(entry.get("prompt"), "prompt")
    files = dict(_input_file(_text(item, "files"), skill) for item in _listed(entry, "files"))
    unnamed = [path for path in files if path not in prompt]
    if unnamed:
        prompt += f"\n\nInput files: {', '.join(unnamed)}"
    tasks[name] = Eval(prompt, list(dict.fromkeys(expectations)), files)


def _input_file(name: str, skill: Path) -> tuple[str, Path]:
    """Authors write its path from the skill's folder, or from `evals/`. It keeps that path in the tree."""
    path = posixpath.normpath(name.replace("\\", "/"))
    if path.startswith("/") or {".", "..", ".git"} & set(path.split("/")):
        raise Refusal(f'"{name}" is not a file inside the skill. Put it under evals/files/.')
    for source in (skill / path, skill / "evals" / path):
        if os.path.exists(source):
            return path, source
    raise Refusal(f'{skill / path} does not exist. Write each of "files" from the folder of the skill.')


def _listed(entry: dict[str, Any], key: str) -> list[Any]:
    items = entry.get(key) or []
    if not isinstance(items, list):
        raise Refusal(f'"{key}" must be a list. Put it in [ ].')
    return items


def _text(value: object, key: str) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise Refusal(f'"{key}" must hold some text.')
    if re.search("[\0\ud800-\udfff]", value):
        raise Refusal(f'"{key}" holds a NUL or half a character. Remove it.')
    return value.replace("\r\n", "\n").strip()


# Writing the scenarios.


def _starting_point(folder: Path, skill: Path) -> tuple[Project, dict[str, str], dict[str, str]]:
    """Returns the project, with the values and files that say which tree the runs start from."""
    if not (folder / FILE_NAME).exists() and not head_around(folder):
        note("No git repository is around this folder, so the agent starts in a bare one.")
        start = f"{SCENARIOS}/skill/repo"
        values = {"REPOSITORY": f'project = {{ folder = "{start}" }}', "REMOVAL": ""}
        project = Project(folder, folder, "start")
        files = {f"{start}/README.md": "# Workspace\n"}
    else:
        project, values, files = Project.around(folder), {"REMOVAL": ""}, {}
        root = project.root.resolve()
        if skill.is_relative_to(root):
            inside = shlex.quote(skill.relative_to(root).as_posix())
            values["REMOVAL"] = (
                "\n# The repository's own copy of the skill holds the answers, and would reach every cell.\n"
                f"git --literal-pathspecs rm -rqf --ignore-unmatch -- {inside}"
            )
    return project, values | {"REPO": as_toml(project.repo), "ETALON": as_toml(project.commit)}, files


def _skill_values(skill: Path, names: list[str], agent: str, folder: Path) -> dict[str, str]:
    excluded = ["/evals"]
    if folder == skill:
        excluded += [f"/{name}" for name in _OF_A_PROJECT]
    elif folder.is_relative_to(skill):
        excluded.append(literally(folder.relative_to(skill).as_posix()))
    manifest = f"{_SKILLS_IN_A_TREE[agent]}/{skill.name}/SKILL.md"
    values = {
        "TRIGGERS_TITLE": f"Does the agent load {skill.name} when it should, and only then?",
        "EVALS_TITLE": f"Does {skill.name} help the agent do what is expected?",
        "AGENT": agent,
        "AGENT_VERSION": AGENTS[agent].default_version,
        "SKILL_PATH": os.path.relpath(skill, folder / SCENARIOS),
        "SKILL_NAMES": names if len(names) > 1 else names[0],
        "EXCLUDE": excluded,
        "LOAD_SKILL": shlex.join(["cat", manifest]),
    }
    return {name: as_toml(value) for name, value in values.items()}


def _trigger_tables(queries: dict[str, bool], names: str) -> str:
    """`names` are the skill's, already as TOML."""
    tables, numbers = [], {True: 0, False: 0}
    for query, should_trigger in queries.items():
        numbers[should_trigger] += 1
        name = f"{'should' if should_trigger else 'should-not'}-{numbers[should_trigger]}"
        table = f"[tasks.{name}]\nprompt = {{ text = {as_toml(query)} }}"
        if not should_trigger:
            table += f"\nchecks.trigger = {{ never_used_skill = {names} }}"
        tables.append(table)
    return "\n\n".join(tables)


def _eval_tables(tasks: dict[str, Eval], home: Path) -> str:
    tables = []
    for name, task in tasks.items():
        lines = [f"[tasks.{name}]", f"prompt = {{ text = {as_toml(task.prompt)} }}"]
        for path, source in task.files.items():
            lines.append(f"files.{as_toml(path)} = {as_toml(os.path.relpath(source, home))}")
        lines.append("expectations = [")
        for expectation in task.expectations:
            lines.append(f"  {as_toml(expectation)},")
        tables.append("\n".join([*lines, "]"]))
    return "\n\n".join(tables)
