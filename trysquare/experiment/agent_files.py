"""Selects which of a source's files make up an agent's set-up. It reads a `FileTree`, and nothing else."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trysquare import limits
from trysquare.agents.config_files import ConfigFiles, settings_in, texts_at
from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.errors import Refusal
from trysquare.globs import literally, matches_any
from trysquare.scenario.arm import AgentFiles, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import Role, role_of
from trysquare.text import first_few

_PROSE = (".md", ".mdc", ".txt", ".rst")
_SETTINGS = (".json", ".toml")
_PROJECT_FOLDER = re.compile(r"\$\{?\w+(?::-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\)")


@dataclass(frozen=True)
class SetUp:
    """The agent files that a source gives to one agent."""

    source: AgentFiles
    """As declared, with what was found there."""
    files: dict[str, Blob]


def no_set_up(agent: str) -> SetUp:
    return SetUp(AgentFiles(replaces=AGENTS[agent].config_files.patterns), {})


def select(whole: FileTree, source: AgentFiles, agent: str, scenario: Path) -> SetUp:
    """Takes an agent's files from a source. `scenario` is the scenario's file, which may lie inside the source."""
    config = AGENTS[agent].config_files
    matrices = _files_of_matrices(whole)
    left_out = (_files_beside(whole, scenario) | _personal_files(whole, source)) - matrices
    tree = whole.without(left_out | matrices)

    patterns = (*config.patterns, *source.also)
    _refuse_submodules(tree, patterns)
    matched = _matching(tree.names, patterns) | _links_above(tree, patterns)
    referred = _Referred.by(config, tree)
    taken = tree.reached_from([*matched, *referred.files, *referred.folders])
    unread = _unread(tree, config, referred, matched, taken)
    _refuse_none_or_too_many(taken, unread, source, agent)

    found = source.but(
        replaces=(*patterns, *_folders_at(tree, [*(taken & tree.links), *referred.folders])),
        absent=tuple(sorted(referred.missing)),
        unread=_digests(tree, unread),
        withheld=_digests(whole, _matching(left_out, source.also)),
        cautions=tuple(_cautions(tree, source, referred, matched, taken)),
    )
    return SetUp(found, {name: tree.load(name) for name in sorted(taken)})


def without_spoilers(set_up: SetUp, config: ConfigFiles, task: Task, changed: set[str]) -> SetUp:
    """Leaves as the etalon has it each file that could give a task's solution or its tests away.

    A set-up is usually newer than the solution. `changed` are the paths that the solution changes.
    """
    patch = task.solution and task.solution.patch

    def spoils(name: str) -> bool:
        if matches_any(name, task.hidden or ()) or (patch and set_up.files.get(name) == patch):
            return True
        serves_tests = role_of(name) is not Role.CODE
        if matches_any(name, config.patterns):
            # Instructions and settings are what is measured, even where the fix edited them.
            return name in changed and (serves_tests or _is_script(name))
        # Any test counts, since a hidden one may have been renamed since.
        return serves_tests or name in changed

    files = {}
    kept = set()
    withheld = dict(set_up.source.withheld)
    for name, blob in set_up.files.items():
        if spoils(name):
            kept.add(name)
            withheld[name] = blob.digest
        else:
            files[name] = blob
    for name in changed:
        if set_up.source.clears(name) and spoils(name):
            kept.add(name)
    return SetUp(set_up.source.but(kept=tuple(sorted(kept)), withheld=withheld), files)


class _Referred(NamedTuple):
    """What an agent's files import, or name in their settings."""

    files: set[str]
    folders: list[str]
    missing: set[str]

    @classmethod
    def by(cls, config: ConfigFiles, tree: FileTree) -> "_Referred":
        referred = cls(files=set(), folders=[], missing=set())
        for path in config.referred_to(tree):
            if path.endswith("/"):
                referred.folders.append(path.rstrip("/"))
                continue
            end = tree.follow(path).end
            if end in tree.names:
                referred.files.add(path)
            elif end:
                referred.missing.add(end)
        return referred


def _is_script(name: str) -> bool:
    """True for those of an agent's files that are run and not read."""
    return not name.endswith((*_PROSE, *_SETTINGS))


def _matching(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    return {name for name in names if matches_any(name, patterns)}


def _digests(tree: FileTree, names: set[str]) -> dict[str, str]:
    return {name: tree.load(name).digest for name in sorted(names)}


def _folders_at(tree: FileTree, paths: list[str]) -> list[str]:
    """Returns patterns for the folders that these paths lead to. Each is taken whole, so the etalon's goes whole."""
    patterns = set()
    for path in paths:
        end = tree.follow(path).end
        if end and tree.under(end):
            patterns.add(literally(end))
    return sorted(patterns)


def _files_beside(tree: FileTree, scenario: Path) -> set[str]:
    """A team may keep its scenarios in the repository that it measures. Their folder is no set-up."""
    found: set[str] = set()
    path = scenario.as_posix()
    for name in tree.names:
        if "/" in name and path.endswith(f"/{name}"):
            found.update(tree.under(posixpath.dirname(name)))
    return found


def _files_of_matrices(tree: FileTree) -> set[str]:
    """A team may keep its matrices there too, and they hold copies of agent files."""
    found: set[str] = set()
    design = f"/{layout.DESIGN}"
    for name in tree.names:
        if name.endswith(design):
            found.update(tree.under(name.removesuffix(design)))
    return found


def _personal_files(tree: FileTree, source: AgentFiles) -> set[str]:
    """Returns the files that any agent keeps for one person, unless `also` spells their name out."""
    found: set[str] = set()
    for agent in AGENTS.values():
        for pattern in agent.config_files.personal:
            personal = _matching(tree.names, [pattern])
            spelt_out = [glob for glob in source.also if posixpath.basename(pattern) in glob.split("/")]
            found |= personal - _matching(personal, spelt_out)
    return found


def _links_above(tree: FileTree, patterns: Iterable[str]) -> set[str]:
    """Returns links such as `.agents`, where the pattern is `.agents/skills`."""
    found = set()
    for pattern in patterns:
        path = pattern.removeprefix("**").removeprefix("./").lstrip("/")
        for link in tree.links:
            if path.startswith(f"{link}/"):
                found.add(link)
    return found


def _refuse_submodules(tree: FileTree, patterns: tuple[str, ...]) -> None:
    targets = [tree.follow(link).end for link in _matching(tree.links, patterns)]
    for name in sorted(tree.submodules):
        is_linked_to = any(end and f"{end}/".startswith(f"{name}/") for end in targets)
        if is_linked_to or matches_any(name, patterns):
            raise Refusal(
                f"{name} is a submodule, whose files a ref does not hold. "
                'Check it out, and name that work tree: { folder = "..." }.'
            )


def _unread(
    tree: FileTree, config: ConfigFiles, referred: _Referred, matched: set[str], taken: set[str]
) -> set[str]:
    """Returns the source's files that are meant for some agent, and that this one does not load."""
    own = (matched & tree.links) | _matching(matched, config.patterns)
    loaded = tree.reached_from([*own, *referred.files, *referred.folders])
    of_any_agent: list[str] = []
    for agent in AGENTS.values():
        of_any_agent += agent.config_files.patterns
    for_others = _matching(tree.names - loaded, of_any_agent)
    # A script that `also` takes from another agent's folder may be one that a hook runs.
    scripts = {name for name in taken if _is_script(name)}
    return ((for_others - scripts) | set(config.passed_over(tree))) - tree.links


def _refuse_none_or_too_many(taken: set[str], unread: set[str], source: AgentFiles, agent: str) -> None:
    if not (taken or source.optional):
        expected = (each.removeprefix("**").lstrip("/") for each in AGENTS[agent].config_files.patterns)
        others = f" It has {first_few(sorted(unread))}, which {agent} does not load." if unread else ""
        raise Refusal(
            f"{source.name} has no file that configures {agent}, such as {', '.join(expected)}.{others} "
            "Name another source, or write `agent_files = false` for a cell with none."
        )
    if len(taken) > limits.AGENT_FILES:
        raise Refusal(
            f"{source.name} has {len(taken)} agent files, over the limit of {limits.AGENT_FILES}. "
            "Narrow `also`, or have git ignore what the agent does not need."
        )


def _cautions(
    tree: FileTree, source: AgentFiles, referred: _Referred, matched: set[str], taken: set[str]
) -> Iterator[str]:
    for link in sorted(matched - taken):
        yield f"the link {link} leads to no file inside {source.name}, and is left out"
    code = sorted(name for name in referred.files - matched if not name.endswith(_PROSE))
    if code:
        yield (
            f"an import puts the source's {first_few(code)} in the place of the starting commit's, "
            "which may change how a task builds or tests"
        )
    for glob in source.also:
        if not _matching(taken, [glob]) and not _links_above(tree, [glob]):
            yield f'"{glob}" in `also` matches nothing in {source.name}'
    for settings in sorted(taken):
        if not settings.endswith(_SETTINGS):
            continue
        scripts = sorted(_scripts_run_by(tree, settings) - taken)
        if scripts:
            yield f"{settings} runs {first_few(scripts)}, which is the starting commit's unless `also` names it"


def _scripts_run_by(tree: FileTree, settings: str) -> set[str]:
    """Returns the source's files that the commands of hooks and MCP servers name."""
    commands = " ".join(texts_at(settings_in(tree, settings), "command", "args"))
    words = re.findall(r"[^\s;&|=]+", re.sub("[\"']", "", _PROJECT_FOLDER.sub(".", commands)))
    return {posixpath.normpath(word) for word in words} & tree.names
