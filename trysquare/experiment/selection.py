"""Which of a source's files make up an agent's set-up. It reads a `FileTree`, and nothing else."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trysquare import limits
from trysquare.agents.config_files import ConfigFiles, settings_in, texts_at
from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.errors import Refusal
from trysquare.scenario.arm import AgentFiles, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.test_paths import literally, matches_any
from trysquare.text import first_few

_PROSE = (".md", ".mdc", ".txt", ".rst")
_SETTINGS = (".json", ".toml")
_PROJECT_FOLDER = re.compile(r"\$\{?\w+(?::-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\)")


def is_script(name: str) -> bool:
    """Of an agent's files, those that are run and not read."""
    return not name.endswith((*_PROSE, *_SETTINGS))


@dataclass(frozen=True)
class SetUp:
    source: AgentFiles
    """As declared, with what was found there."""
    files: dict[str, Blob]

    def keeping(self, is_kept: Callable[[str], bool], others: set[str]) -> "SetUp":
        """With the etalon's own version of some paths: of its files, or of `others` that it would clear."""
        kept = set(filter(is_kept, {*self.files, *filter(self.source.clears, others)}))
        files = {name: blob for name, blob in self.files.items() if name not in kept}
        withheld = self.source.withheld | {
            name: blob.digest for name, blob in self.files.items() if name in kept
        }
        return SetUp(self.source.but(kept=tuple(sorted(kept)), withheld=withheld), files)


def no_set_up(agent: str) -> SetUp:
    return SetUp(AgentFiles(replaces=AGENTS[agent].config_files.patterns), {})


def select(whole: FileTree, source: AgentFiles, agent: str, scenario: Path) -> SetUp:
    """`scenario` is the path of the scenario's file, which may lie inside the source."""
    config = AGENTS[agent].config_files
    matrices = _matrices(whole)
    left_out = {*_scenarios(whole, scenario), *_personal(whole, source)} - matrices
    tree = whole.without(left_out | matrices)
    patterns = (*config.patterns, *source.also)
    _refuse_submodules(tree, patterns)
    matched = {name for name in tree.names if matches_any(name, patterns)} | _links_above(tree, patterns)
    referred = _Referred.by(config, tree)
    taken = tree.reached_from([*matched, *referred.files, *referred.folders])
    unread = _unread(tree, config, referred, matched, taken)
    _refuse_none_or_too_many(taken, unread, source, agent)
    found = source.but(
        replaces=(*patterns, *_folders_at(tree, [*(taken & tree.links), *referred.folders])),
        absent=tuple(sorted(referred.missing)),
        unread={name: tree.load(name).digest for name in sorted(unread)},
        withheld={
            name: whole.load(name).digest for name in sorted(left_out) if matches_any(name, source.also)
        },
        cautions=tuple(_cautions(tree, source, referred, matched, taken)),
    )
    return SetUp(found, {name: tree.load(name) for name in sorted(taken)})


class _Referred(NamedTuple):
    """What an agent's files import, or name in their settings."""

    files: list[str]
    folders: list[str]
    missing: set[str]

    @classmethod
    def by(cls, config: ConfigFiles, tree: FileTree) -> "_Referred":
        paths = list(config.referred_to(tree))
        ends = {path: tree.follow(path).end for path in paths if not path.endswith("/")}
        return cls(
            files=[path for path, end in ends.items() if end in tree.names],
            folders=[path.rstrip("/") for path in paths if path.endswith("/")],
            missing={end for end in ends.values() if end and end not in tree.names},
        )


def _folders_at(tree: FileTree, paths: list[str]) -> list[str]:
    """Patterns for the folders that these paths lead to. Each is taken whole, so the etalon's goes whole."""
    ends = {tree.follow(path).end for path in paths}
    return sorted(literally(end) for end in ends if end and tree.under(end))


def _scenarios(tree: FileTree, scenario: Path) -> list[str]:
    """A team may keep its scenarios in the repository that it measures. Their folder is no set-up."""
    own = (name for name in tree.names if "/" in name and scenario.as_posix().endswith(f"/{name}"))
    return [name for path in own for name in tree.under(posixpath.dirname(path))]


def _matrices(tree: FileTree) -> set[str]:
    """A team may keep its matrices there too, and they hold copies of agent files."""
    designs = (name for name in tree.names if name.endswith(f"/{layout.DESIGN}"))
    return {name for design in designs for name in tree.under(design.removesuffix(f"/{layout.DESIGN}"))}


def _personal(tree: FileTree, source: AgentFiles) -> list[str]:
    """`also` must spell out such a name: a wildcard does not bring it in."""
    found = []
    for personal in (pattern for agent in AGENTS.values() for pattern in agent.config_files.personal):
        asked = [glob for glob in source.also if posixpath.basename(personal) in glob.split("/")]
        found += [
            name for name in tree.names if matches_any(name, [personal]) and not matches_any(name, asked)
        ]
    return found


def _links_above(tree: FileTree, patterns: tuple[str, ...]) -> set[str]:
    """Such as `.agents`, where the pattern is `.agents/skills`."""
    paths = [pattern.removeprefix("**").removeprefix("./").lstrip("/") for pattern in patterns]
    return {link for link in tree.links if any(path.startswith(f"{link}/") for path in paths)}


def _refuse_submodules(tree: FileTree, patterns: tuple[str, ...]) -> None:
    ends = (tree.follow(link).end for link in tree.links if matches_any(link, patterns))
    linked = [f"{end}/" for end in ends if end]
    for name in sorted(tree.submodules):
        if matches_any(name, patterns) or any(end.startswith(f"{name}/") for end in linked):
            raise Refusal(
                f"{name} is a submodule, whose files a ref does not hold. "
                'Check it out, and name that work tree: { folder = "..." }.'
            )


def _unread(
    tree: FileTree, config: ConfigFiles, referred: _Referred, matched: set[str], taken: set[str]
) -> set[str]:
    """The source's files that are meant for some agent, and that this one does not load."""
    patterns = [pattern for agent in AGENTS.values() for pattern in agent.config_files.patterns]
    own = (name for name in matched if name in tree.links or matches_any(name, config.patterns))
    loaded = tree.reached_from([*own, *referred.files, *referred.folders])
    for_others = {name for name in tree.names - loaded if matches_any(name, patterns)}
    # A script that `also` takes from another agent's folder may be one that a hook runs.
    scripts = set(filter(is_script, taken))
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
    if code := sorted(name for name in set(referred.files) - matched if not name.endswith(_PROSE)):
        yield (
            f"an import puts the source's {first_few(code)} in the place of the starting commit's, "
            "which may change how a task builds or tests"
        )
    for glob in source.also:
        if not any(matches_any(name, [glob]) for name in taken) and not _links_above(tree, (glob,)):
            yield f'"{glob}" in `also` matches nothing in {source.name}'
    for settings in sorted(name for name in taken if name.endswith(_SETTINGS)):
        if scripts := sorted(_scripts_run_by(tree, settings) - taken):
            yield f"{settings} runs {first_few(scripts)}, which is the starting commit's unless `also` names it"


def _scripts_run_by(tree: FileTree, settings: str) -> set[str]:
    """The source's files that the commands of hooks and MCP servers name."""
    commands = " ".join(texts_at(settings_in(tree, settings), "command", "args"))
    words = re.findall(r"[^\s;&|=]+", re.sub("[\"']", "", _PROJECT_FOLDER.sub(".", commands)))
    return {posixpath.normpath(word) for word in words} & tree.names
